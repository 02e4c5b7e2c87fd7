use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{Column, undescribed};

/// What the status of every resource has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready, and Autoscaling where there is scaling. The reason and message explain a stall.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        transform = undescribed,
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"])
    )]
    pub conditions: Vec<Condition>,
}

/// The state of a ProcX or a FanOut. A figure that is not known is absent, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    #[serde(flatten)]
    pub progress: Progress,
    /// The source's driver.
    pub driver: Option<String>,
    /// Jobs that could start now. It needs a watcher.
    pub waiting: Option<u64>,
    /// Jobs that workers hold.
    pub running: Option<u64>,
    /// Dead letters. It needs a watcher.
    pub dead: Option<u64>,
    /// Worker pods, less those that are draining.
    pub replicas: Option<i32>,
    /// Worker pods that are ready.
    pub ready_replicas: Option<i32>,
    /// The label selector of the worker pods.
    pub selector: Option<String>,
}

pub(super) const POOL_COLUMNS: &[Column] = &[
    ("Driver", "string", ".status.driver"),
    ("Waiting", "integer", ".status.waiting"),
    ("Running", "integer", ".status.running"),
    ("Dead", "integer", ".status.dead"),
    ("Replicas", "integer", ".status.replicas"),
];
