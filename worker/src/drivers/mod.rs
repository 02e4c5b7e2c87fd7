//! The brokers and databases, one module and one Cargo feature each.

pub mod attempts;
#[cfg(feature = "aws")]
pub mod aws;
#[cfg(feature = "cassandra")]
pub mod cassandra;
#[cfg(feature = "centauri")]
pub mod centauri;
pub mod database;
#[cfg(feature = "aws-dynamo")]
pub mod dynamo;
pub mod link;
mod local;
#[cfg(feature = "mongodb")]
pub mod mongodb;
#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "nats")]
pub mod nats;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "gcp-pubsub")]
pub mod pubsub;
#[cfg(feature = "rabbitmq")]
pub mod rabbitmq;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "sqlite")]
pub mod sqlite;
#[cfg(feature = "aws-sqs")]
pub mod sqs;
pub mod web;

use std::{sync::Arc, time::Duration};

use procx_crds::Endpoint;

use crate::{
    Result,
    queue::{Abilities, Queue},
};

/// What a driver knows of the process that uses it.
#[derive(Clone, Debug)]
pub struct Context {
    pub worker_id: String,
    pub lease: Duration,
    /// The longest that a job may run, if that is limited.
    pub timeout: Option<Duration>,
}

/// Checks an endpoint's settings and makes its queue. Nothing connects until the queue is used.
pub fn open(endpoint: &Endpoint, context: &Context) -> Result<Arc<dyn Queue>> {
    match endpoint {
        Endpoint::Local(_) => Ok(local::open()),
        #[cfg(feature = "aws-dynamo")]
        Endpoint::AwsDynamo(settings) => dynamo::open(settings, context),
        #[cfg(feature = "aws-sqs")]
        Endpoint::AwsSqs(settings) => sqs::open(settings, context),
        #[cfg(feature = "cassandra")]
        Endpoint::Cassandra(settings) => cassandra::open(settings, context),
        #[cfg(feature = "centauri")]
        Endpoint::Centauri(settings) => centauri::open(settings, context),
        #[cfg(feature = "gcp-pubsub")]
        Endpoint::GcpPubsub(settings) => pubsub::open(settings, context),
        #[cfg(feature = "mongodb")]
        Endpoint::Mongodb(settings) => mongodb::open(settings, context),
        #[cfg(feature = "mysql")]
        Endpoint::Mysql(settings) => mysql::open(settings, context),
        #[cfg(feature = "nats")]
        Endpoint::Nats(settings) => nats::open(settings, context),
        #[cfg(feature = "postgres")]
        Endpoint::Postgres(settings) => postgres::open(settings, context),
        #[cfg(feature = "rabbitmq")]
        Endpoint::Rabbitmq(settings) => rabbitmq::open(settings, context),
        #[cfg(feature = "sqlite")]
        Endpoint::Sqlite(settings) => sqlite::open(settings, context),
        #[cfg(feature = "redis")]
        Endpoint::RedisList(settings) => redis::open_list(settings, context),
        #[cfg(feature = "redis")]
        Endpoint::RedisPubsub(settings) => redis::open_pubsub(settings, context),
        #[cfg(feature = "redis")]
        Endpoint::RedisStream(settings) => redis::open_stream(settings, context),
        #[allow(unreachable_patterns, reason = "reached when a feature is off")]
        _ => Err(crate::Error::setting(
            "driver",
            format_args!("this build has no {} driver", endpoint.driver().name),
        )),
    }
}

/// What every driver in this build promises.
pub fn abilities() -> Vec<&'static Abilities> {
    let mut all: Vec<&Abilities> = [
        local::ABILITIES,
        #[cfg(feature = "redis")]
        redis::ABILITIES,
        #[cfg(feature = "aws-dynamo")]
        dynamo::ABILITIES,
        #[cfg(feature = "aws-sqs")]
        sqs::ABILITIES,
        #[cfg(feature = "cassandra")]
        cassandra::ABILITIES,
        #[cfg(feature = "centauri")]
        centauri::ABILITIES,
        #[cfg(feature = "gcp-pubsub")]
        pubsub::ABILITIES,
        #[cfg(feature = "mongodb")]
        mongodb::ABILITIES,
        #[cfg(feature = "mysql")]
        mysql::ABILITIES,
        #[cfg(feature = "nats")]
        nats::ABILITIES,
        #[cfg(feature = "postgres")]
        postgres::ABILITIES,
        #[cfg(feature = "rabbitmq")]
        rabbitmq::ABILITIES,
        #[cfg(feature = "sqlite")]
        sqlite::ABILITIES,
    ]
    .concat();
    all.sort_by_key(|abilities| abilities.name);
    all.dedup_by_key(|abilities| abilities.name);
    all
}
