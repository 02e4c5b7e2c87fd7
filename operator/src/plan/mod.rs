//! From a resource and what was observed, the children that should exist. Nothing here does I/O.

mod cron_feed;
mod fan_out;
mod marks;
mod pod;
mod pool;
mod procx;
mod scaled_object;
#[cfg(test)]
mod tests;
mod watcher;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use procx_crds::resources::Rollout;
use serde_json::{Value, json};

pub use self::{
    cron_feed::{Feed, cron_feed},
    fan_out::fan_out,
    marks::{MARKS, Marking},
    pod::PORT_NAME,
    pool::{has_watcher, scales_by_watcher},
    procx::procx,
};
use crate::{
    observed::{ChildId, ChildKind},
    owner::{Owner, Role},
};

/// What the chart decides for every resource.
#[derive(Clone, Debug, clap::Args)]
pub struct Installation {
    /// The procx image, for resources that pin none
    #[arg(long)]
    pub worker_image: String,
    /// Its pull policy
    #[arg(long, value_parser = ["Always", "IfNotPresent", "Never"])]
    pub worker_pull_policy: Option<String>,
    /// A Secret for pulling it, which each namespace with resources must hold
    #[arg(long = "worker-pull-secret")]
    pub worker_pull_secrets: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// Applied in this order. Any other child is then deleted.
    pub children: Vec<Child>,
    /// Children that are left as they are for now.
    pub spared: Vec<ChildId>,
    pub markings: Vec<Marking>,
}

#[derive(Debug)]
pub struct Child {
    pub id: ChildId,
    pub role: Role,
    pub spec: Value,
}

impl Child {
    fn new(kind: ChildKind, name: String, role: Role, spec: Value) -> Self {
        Self { id: ChildId { kind, name }, role, spec }
    }
}

/// The longest name of a Service, and of a label's value.
const NAME_LIMIT: usize = 63;

fn deployment(
    owner: &Owner,
    role: Role,
    replicas: i64,
    rollout: Rollout,
    pod: &PodTemplateSpec,
) -> Child {
    let strategy = match rollout {
        Rollout::Recreate => json!({"type": "Recreate"}),
        // These are the defaults. Naming them lets a later apply remove them, as Recreate demands.
        Rollout::RollingUpdate => json!({
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"},
        }),
    };
    let suffix = if role == Role::Watcher { "-watcher" } else { "" };
    let spec = json!({
        "replicas": replicas,
        "revisionHistoryLimit": 2,
        "selector": {"matchLabels": owner.selector(role)},
        "strategy": strategy,
        "template": pod,
    });
    Child::new(ChildKind::Deployment, owner.child_name(suffix, NAME_LIMIT), role, spec)
}
