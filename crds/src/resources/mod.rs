//! The custom resources of `procx.dev/v1alpha1`, built from the same settings as the command line.

mod cron_feed;
mod fan_out;
mod pod;
mod pool;
mod procx;
#[cfg(test)]
mod round_trip;
mod schema;
mod status;

use serde_json::Value;

pub use self::{
    cron_feed::*, fan_out::*, pod::*, pool::*, procx::*, schema::is_endpoint, status::*,
};

/// Every CustomResourceDefinition, as `kubectl apply` takes it.
pub fn definitions() -> Vec<Value> {
    vec![
        schema::definition::<ProcX>(&[pool::RULES, procx::RULES], POOL_COLUMNS),
        schema::definition::<CronFeed>(&[cron_feed::RULES], cron_feed::COLUMNS),
        schema::definition::<FanOut>(&[pool::RULES], POOL_COLUMNS),
    ]
}
