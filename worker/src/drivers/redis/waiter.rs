use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use redis::Cmd;
use tokio::sync::Mutex;

use super::server::{self, Connection};
use crate::{Result, drivers::link::Link};

/// How long Redis is asked to block. A connection that has gone silent shows soon after.
pub const BLOCK: Duration = Duration::from_secs(5);

/// Waits for a job to arrive, on a connection of its own, with a command that claims nothing.
pub struct Waiter {
    link: Arc<Link<Connection>>,
    /// A blocked command cannot be called off, so one that was left is taken up by the next wait.
    blocked: Mutex<Option<BoxFuture<'static, Result<()>>>>,
}

impl Waiter {
    pub fn new(link: Link<Connection>) -> Self {
        Self { link: Arc::new(link), blocked: Mutex::default() }
    }

    /// Returns when `command` does, which may be for a job that is gone by now. May be dropped.
    pub async fn wait(&self, command: Cmd) -> Result<()> {
        let mut blocked = self.blocked.lock().await;
        let link = self.link.clone();
        let block = async move |mut connection| {
            command.exec_async(&mut connection).await.map_err(server::error)
        };
        let result = blocked
            .get_or_insert_with(|| Box::pin(async move { link.run_blocking(BLOCK, block).await }))
            .await;
        *blocked = None;
        result
    }
}
