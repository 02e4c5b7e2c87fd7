//! Redis lists, streams and Pub/Sub channels, on one server, behind Sentinel or in a cluster.

mod dead;
mod keys;
pub mod mover;
mod pubsub;
mod record;
pub mod server;
mod store;
mod waiter;

use std::{sync::Arc, time::Duration};

use procx_crds::endpoint::{RedisList, RedisPubsub, RedisStream};

use self::store::{Shape, Store};
use super::Context;
use crate::{
    Result,
    queue::{Abilities, AttemptCount, Queue},
};

const LIST: Abilities = Abilities {
    name: "redis-list",
    attempts: AttemptCount::Exact,
    durable: true,
    claims: true,
    dead_letters: true,
    counts: true,
    sink: true,
    deduplicates: true,
    default_wait: Some(Duration::ZERO),
    tested_against: "Redis 8, alone, behind Sentinel and as a cluster",
};

const STREAM: Abilities = Abilities { name: "redis-stream", default_wait: None, ..LIST };

const PUBSUB: Abilities = Abilities {
    name: "redis-pubsub",
    attempts: AttemptCount::InMemory,
    durable: false,
    claims: false,
    dead_letters: true,
    counts: false,
    deduplicates: false,
    default_wait: None,
    ..LIST
};

pub const ABILITIES: &[&Abilities] = &[&LIST, &STREAM, &PUBSUB];

pub fn open_list(settings: &RedisList, context: &Context) -> Result<Arc<dyn Queue>> {
    Ok(Arc::new(Store::new(
        &settings.connection,
        &settings.key,
        Shape::List(settings.pop),
        context,
    )?))
}

pub fn open_stream(settings: &RedisStream, context: &Context) -> Result<Arc<dyn Queue>> {
    Ok(Arc::new(Store::new(
        &settings.connection,
        &settings.key,
        Shape::Stream(Box::new(settings.clone())),
        context,
    )?))
}

pub fn open_pubsub(settings: &RedisPubsub, context: &Context) -> Result<Arc<dyn Queue>> {
    Ok(Arc::new(pubsub::Channel::new(settings, context)?))
}
