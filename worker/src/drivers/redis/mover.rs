//! Moves messages from one list to several others of the same Redis, each batch in one step.

use std::sync::LazyLock;

use procx_crds::endpoint::{RedisConnection, RedisList};
use redis::Script;

use super::{
    keys,
    store::{self, BATCH_BYTES, LARGEST_BATCH, LIST_SHAPE, Shape, Store},
};
use crate::{Result, drivers::Context, queue::Queue};

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| store::script(LIST_SHAPE, include_str!("lua/move.lua")));

pub struct Mover {
    source: Store,
    /// With each one's length limit.
    targets: Vec<(RedisList, Option<u32>)>,
}

pub struct Moved {
    pub count: u64,
    /// The batch ended at the last item.
    pub ended: bool,
    /// The positions of the targets that are at their limits.
    pub full: Vec<usize>,
}

impl Mover {
    /// Whether one script, logged in as the source is, can reach both.
    pub fn reaches(source: &RedisList, target: &RedisList) -> bool {
        let login =
            |connection: &RedisConnection| (connection.user.clone(), connection.password.clone());
        source.connection.is_same_database(&target.connection)
            && login(&source.connection) == login(&target.connection)
            && (!source.connection.cluster || keys::slot(&source.key) == keys::slot(&target.key))
    }

    pub fn new(
        source: &RedisList,
        targets: Vec<(RedisList, Option<u32>)>,
        context: &Context,
    ) -> Result<Self> {
        Ok(Self {
            source: Store::new(&source.connection, &source.key, Shape::List(source.pop), context)?,
            targets,
        })
    }

    pub fn source(&self) -> &dyn Queue {
        &self.source
    }

    /// An item equal to `last_item` is removed without being copied, and ends the batch.
    pub async fn step(&self, last_item: Option<&str>) -> Result<Moved> {
        let mut invocation = self.source.invocation(&SCRIPT, "move");
        invocation.arg(2 * LARGEST_BATCH).arg(BATCH_BYTES).arg(last_item.unwrap_or_default());
        for (target, limit) in &self.targets {
            invocation
                .key(&target.key)
                .arg(store::push_command(target.pop))
                .arg(limit.unwrap_or(0));
        }
        let (count, ended, full) = self.source.call(&invocation).await?;
        Ok(Moved { count, ended, full })
    }
}
