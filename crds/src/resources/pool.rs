use std::collections::BTreeMap;

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscalerBehavior;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::{
    PodTemplate,
    schema::{Rule, undescribed},
};
use crate::Span;

/// How many workers run, and how they come and go.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolSettings {
    /// A fixed number of pods. With neither this nor scaling there is one.
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// Has KEDA scale the pods with the queue.
    pub scaling: Option<Scaling>,
    /// Finish the running jobs and stop every worker.
    #[serde(default)]
    pub suspend: bool,
    /// The pod that counts the queue.
    pub watcher: Option<Watcher>,
    /// How pods are replaced. Recreate waits for the old ones to finish. The default is
    /// RollingUpdate, but Recreate for a FanOut, for sqlite and where jobs cannot be claimed.
    pub strategy: Option<Rollout>,
    /// Ask node autoscalers to leave a pod alone while it runs a job that is over 10s old.
    #[serde_inline_default(true)]
    pub eviction_shield: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Rollout {
    RollingUpdate,
    Recreate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Watcher {
    /// Run it without scaling too, for the status, the metrics and `procx dead`.
    #[serde(default)]
    pub enabled: bool,
    /// Laid over the watcher's pod, whose container is named watcher.
    #[schemars(transform = undescribed)]
    pub pod_template: Option<PodTemplate>,
}

#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scaling {
    /// The fewest pods.
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub min_replicas: i32,
    /// The most pods.
    #[schemars(range(min = 1))]
    pub max_replicas: i32,
    /// Jobs, waiting or running, for each pod. The default is the jobs that a pod runs at once.
    #[schemars(range(min = 1))]
    pub target: Option<u32>,
    /// How long the queue must be idle before the last pod goes.
    #[serde_inline_default(Span::secs(300))]
    pub cooldown: Span,
    /// How often KEDA asks whether the queue is idle. A watcher reports new work at once.
    #[serde_inline_default(Span::secs(30))]
    pub polling_interval: Span,
    /// The pods to run while the queue cannot be counted. Without it their number holds.
    pub fallback: Option<Fallback>,
    /// Limits on the pace of scaling, as in a HorizontalPodAutoscaler.
    #[schemars(transform = undescribed)]
    pub behavior: Option<HorizontalPodAutoscalerBehavior>,
    /// KEDA triggers to use in place of the watcher.
    #[schemars(length(min = 1, max = 32))]
    pub triggers: Option<Vec<Trigger>>,
    /// KEDA triggers to use beside the queue's own, such as a cron trigger that starts pods early.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), transform = undescribed)]
    pub extra_triggers: Vec<Trigger>,
    /// For gcpPubsub, which KEDA counts itself: KEDA's credentials for Cloud Monitoring.
    #[schemars(transform = undescribed)]
    pub authentication_ref: Option<AuthenticationRef>,
}

#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fallback {
    /// The number of pods.
    #[schemars(range(min = 1))]
    pub replicas: i32,
    /// Failed counts in a row before it applies.
    #[serde_inline_default(3)]
    #[schemars(range(min = 1))]
    pub failure_threshold: i32,
    /// How it combines with the present number. The default never removes a pod.
    #[serde(default)]
    pub behavior: FallbackBehavior,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FallbackBehavior {
    Static,
    CurrentReplicas,
    #[default]
    CurrentReplicasIfHigher,
    CurrentReplicasIfLower,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trigger {
    /// The KEDA scaler.
    #[serde(rename = "type")]
    #[schemars(length(min = 1))]
    pub scaler: String,
    /// The scaler's settings.
    pub metadata: BTreeMap<String, String>,
    /// A name for it in KEDA's metrics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// AverageValue, Value or Utilization.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metric_type: Option<String>,
    /// Ask the scaler only once a polling interval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub use_cached_metrics: Option<bool>,
    /// The name and kind of a TriggerAuthentication.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = undescribed)]
    pub authentication_ref: Option<AuthenticationRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuthenticationRef {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        field: ".replicas",
        holds: "!(has(self.replicas) && has(self.scaling))",
        message: "give replicas or scaling, not both",
    },
    Rule {
        field: ".scaling.minReplicas",
        holds: "!has(self.scaling) || self.scaling.minReplicas <= self.scaling.maxReplicas",
        message: "must not be more than maxReplicas",
    },
    Rule {
        field: ".scaling",
        holds: "!has(self.scaling) || \
                !(has(self.source.sqlite) || has(self.source.redisPubsub) || has(self.source.local))",
        message: "sqlite, redisPubsub and local have no backlog that another pod could count",
    },
    Rule {
        field: ".watcher.enabled",
        holds: "!has(self.watcher) || !self.watcher.enabled || \
                !(has(self.source.gcpPubsub) || has(self.source.sqlite) || \
                has(self.source.redisPubsub) || has(self.source.local))",
        message: "a watcher cannot count gcpPubsub, sqlite, redisPubsub or local",
    },
    // Whether a SQL query claims its own rows takes reading it, which the operator does.
    Rule {
        field: ".source",
        holds: "self.?scaling.maxReplicas.orValue(self.?replicas.orValue(1)) <= 1 || (\
                self.source.?cassandra.acceptDuplicates.orValue(true) && \
                self.source.?centauri.acceptDuplicates.orValue(true) && \
                (self.source.?awsDynamo.acceptDuplicates.orValue(true) || \
                has(self.source.awsDynamo.claimsTable)))",
        message: "its jobs cannot be claimed, so a second replica needs acceptDuplicates",
    },
    Rule {
        field: ".source.rabbitmq.queue",
        holds: "!has(self.source.rabbitmq) || has(self.source.rabbitmq.queue)",
        message: "a source needs a queue",
    },
    Rule {
        field: ".source.gcpPubsub.subscription",
        holds: "!has(self.source.gcpPubsub) || has(self.source.gcpPubsub.subscription)",
        message: "a source needs a subscription",
    },
    Rule {
        field: ".lease",
        holds: "self.lease.contains('d') || duration(self.lease) >= duration('1s')",
        message: "must be at least 1s",
    },
];
