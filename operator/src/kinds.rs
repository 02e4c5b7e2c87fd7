//! The three kinds of resource, as the control loop sees them.

use std::time::Duration;

use kube::api::ApiResource;
use procx_crds::resources::{CronFeed, CronFeedSpec, FanOut, FanOutSpec, ProcX, ProcXSpec};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    explain,
    finding::{Finding, Reason},
    observed::Observed,
    owner::Owner,
    plan::{self, Installation, Plan},
};

/// Everything besides its spec that decides what becomes of a resource.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub owner: &'a Owner,
    pub observed: &'a Observed,
    pub installation: &'a Installation,
    pub keda_installed: bool,
    pub now: jiff::Timestamp,
}

/// What a resource's status should say.
pub struct Assessment {
    /// The status, less its conditions and generation.
    pub facts: Value,
    /// By type.
    pub conditions: Vec<(&'static str, Finding)>,
    /// When time alone may change it.
    pub recheck: Option<Duration>,
}

pub trait Spec: Send + Sync {
    fn plan(&self, situation: Situation) -> Result<Plan, Finding>;
    fn assess(&self, situation: Situation) -> Assessment;
}

pub struct Kind {
    pub resource: ApiResource,
    pub read: fn(&Value) -> Result<Box<dyn Spec>, Finding>,
}

pub fn all() -> Vec<Kind> {
    vec![
        Kind { resource: ApiResource::erase::<ProcX>(&()), read: read::<ProcXSpec> },
        Kind { resource: ApiResource::erase::<CronFeed>(&()), read: read::<CronFeedSpec> },
        Kind { resource: ApiResource::erase::<FanOut>(&()), read: read::<FanOutSpec> },
    ]
}

/// Resources are watched untyped and read one by one, so that a malformed one fails alone.
fn read<S: Spec + DeserializeOwned + 'static>(spec: &Value) -> Result<Box<dyn Spec>, Finding> {
    match serde_path_to_error::deserialize::<_, S>(spec) {
        Ok(spec) => Ok(Box::new(spec)),
        Err(error) => Err(Finding::new(Reason::InvalidSpec, format!("spec: {error}"))),
    }
}

impl Spec for ProcXSpec {
    fn plan(&self, situation: Situation) -> Result<Plan, Finding> {
        plan::procx(self, situation)
    }

    fn assess(&self, situation: Situation) -> Assessment {
        explain::pool(&self.source, &self.pool, situation)
    }
}

impl Spec for CronFeedSpec {
    fn plan(&self, situation: Situation) -> Result<Plan, Finding> {
        Ok(plan::cron_feed(self, situation))
    }

    fn assess(&self, situation: Situation) -> Assessment {
        explain::cron_feed(self, situation)
    }
}

impl Spec for FanOutSpec {
    fn plan(&self, situation: Situation) -> Result<Plan, Finding> {
        plan::fan_out(self, situation)
    }

    fn assess(&self, situation: Situation) -> Assessment {
        explain::pool(&self.source, &self.pool, situation)
    }
}
