use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{EnvFromSource, EnvVar, PodSpec, ResourceRequirements};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::schema::{overlay, undescribed};

/// What every resource says about its pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// Environment variables, as in a container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = undescribed)]
    pub env: Vec<EnvVar>,
    /// Secrets and ConfigMaps to take variables from, as in a container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = undescribed)]
    pub env_from: Vec<EnvFromSource>,
    /// Requests and limits, as in a container.
    #[schemars(transform = undescribed)]
    pub resources: Option<ResourceRequirements>,
    /// The pods' service account. Without one they get no API token.
    pub service_account_name: Option<String>,
    /// Laid over the generated pod. Containers, variables and volumes merge by name; the container
    /// that runs procx is named worker.
    #[schemars(transform = undescribed)]
    pub pod_template: Option<PodTemplate>,
}

/// Changes to a generated pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodTemplate {
    pub metadata: Option<PodMetadata>,
    #[schemars(transform = overlay)]
    pub spec: Option<PodSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodMetadata {
    pub labels: Option<BTreeMap<String, String>>,
    pub annotations: Option<BTreeMap<String, String>>,
}

/// The procx that runs in the pods.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Worker {
    /// Pins the procx image, so that upgrading the operator restarts no pod. The default is the
    /// chart's workerImage.
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// The port of /metrics, /status and the probes. Change it if your program listens there.
    #[serde_inline_default(9747)]
    #[schemars(range(min = 1024))]
    pub metrics_port: u16,
}
