//! The ScaledObject that hands a pool's replicas to KEDA.

use procx_crds::{
    Endpoint,
    endpoint::GcpPubsub,
    resources::{Scaling, Trigger},
};
use serde_json::json;

use super::{Child, pool::Pool, watcher};
use crate::{
    observed::ChildKind,
    owner::{Owner, Role},
};

/// KEDA puts `keda-hpa-` before it, and the result must fit a label.
const NAME_LIMIT: usize = 54;

pub fn scaled_object(pool: &Pool, scaling: &Scaling, deployment: &str, owner: &Owner) -> Child {
    let own = match (&scaling.triggers, pool.source) {
        (Some(triggers), _) => triggers.clone(),
        (None, Endpoint::GcpPubsub(pubsub)) => vec![pubsub_trigger(pubsub, scaling, pool.target())],
        (None, _) => {
            let address = watcher::scaler_address(owner);
            // With the target here, a change makes KEDA ask for it again.
            let metadata = [("scalerAddress", address), ("target", pool.target().to_string())];
            vec![trigger("external-push", metadata)]
        }
    };
    let cooldown = scaling.cooldown.0.as_secs();
    let triggers = [own, scaling.extra_triggers.clone()].concat();
    let mut spec = json!({
        "scaleTargetRef": {"name": deployment},
        "minReplicaCount": scaling.min_replicas,
        "maxReplicaCount": scaling.max_replicas,
        "pollingInterval": scaling.polling_interval.0.as_secs().max(1),
        "cooldownPeriod": cooldown,
        // Without it KEDA stops every pod that it is handed if the queue is empty at that moment.
        "initialCooldownPeriod": cooldown,
        "triggers": triggers,
    });
    if let Some(fallback) = &scaling.fallback {
        spec["fallback"] = json!(fallback);
    }
    if let Some(behavior) = &scaling.behavior {
        spec["advanced"] = json!({"horizontalPodAutoscalerConfig": {"behavior": behavior}});
    }
    let name = owner.child_name("", NAME_LIMIT);
    Child::new(ChildKind::ScaledObject, name, Role::Worker, spec)
}

/// Only Cloud Monitoring knows a subscription's backlog. Its figure includes running jobs.
fn pubsub_trigger(pubsub: &GcpPubsub, scaling: &Scaling, target: u32) -> Trigger {
    let name = pubsub.subscription.clone().unwrap_or_default();
    let subscription = match &pubsub.connection.project_id {
        Some(project) if !name.contains('/') => format!("projects/{project}/subscriptions/{name}"),
        _ => name,
    };
    let metadata = [
        ("subscriptionName", subscription),
        ("mode", "SubscriptionSize".into()),
        ("value", target.to_string()),
        // A subscription that has long been idle has no data points. A failed query is still an error.
        ("valueIfNull", "0".into()),
    ];
    let authentication_ref = scaling.authentication_ref.clone();
    Trigger { authentication_ref, ..trigger("gcp-pubsub", metadata) }
}

fn trigger<const N: usize>(scaler: &str, metadata: [(&str, String); N]) -> Trigger {
    let metadata = metadata.map(|(key, value)| (key.to_owned(), value)).into();
    Trigger { scaler: scaler.into(), metadata, ..Default::default() }
}
