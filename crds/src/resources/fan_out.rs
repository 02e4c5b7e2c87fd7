use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{PodSettings, PoolSettings, PoolStatus, Worker, schema::undescribed};
use crate::{
    Endpoint,
    flags::{Variable, fields, object_variables, variables},
    settings::{EngineSettings, LogSettings, TargetSettings, defaults},
};

/// A queue, and the queues that get a copy of each of its messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "procx.dev",
    version = "v1alpha1",
    kind = "FanOut",
    namespaced,
    status = "PoolStatus",
    doc = "Copies every message of a queue to several others.",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct FanOutSpec {
    /// Where messages come from.
    pub source: Endpoint,
    /// Where each message goes. Beside its driver block a target may have maxLength, a number of
    /// waiting messages at which it holds the source back.
    #[schemars(length(min = 1, max = 32), transform = undescribed)]
    pub targets: Vec<Target>,
    /// Where messages go that a target refuses for good, in place of the source's own store.
    #[schemars(transform = undescribed)]
    pub dead_letter: Option<Endpoint>,
    #[serde(flatten)]
    pub engine: EngineSettings,
    #[serde(flatten)]
    pub log: LogSettings,
    #[serde(flatten)]
    pub pool: PoolSettings,
    #[serde(flatten)]
    pub pod: PodSettings,
    /// The procx that runs in the pods.
    #[serde(default = "defaults::<Worker>")]
    pub worker: Worker,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    #[serde(flatten)]
    pub settings: TargetSettings,
}

impl Target {
    fn variables(&self, index: usize) -> Vec<Variable> {
        let role = format!("to-{index}-");
        let settings =
            object_variables(&fields::<TargetSettings>(""), &json!(self.settings), &role);
        [self.endpoint.variables(&role), settings].concat()
    }
}

impl FanOutSpec {
    /// The variables that give `procx fanout` these settings.
    pub fn variables(&self) -> Vec<Variable> {
        let targets = self.targets.iter().enumerate();
        [
            self.source.variables(""),
            targets.flat_map(|(index, to)| to.variables(index)).collect(),
            self.dead_letter.iter().flat_map(|to| to.variables("dead-letter-")).collect(),
            variables(&self.engine),
            variables(&self.log),
        ]
        .concat()
    }
}
