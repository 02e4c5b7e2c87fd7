//! Results under Redis keys.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use procx_crds::endpoint::RedisConnection;
use redis::{Cmd, FromRedisValue};

use super::Store;
use crate::{
    Error, Result,
    drivers::{
        link::Link,
        redis::server::{self, Connection, Server},
    },
};

pub struct Redis {
    settings: RedisConnection,
    first: Link<Connection>,
    /// The other nodes of a cluster, by address, since result keys fall in every slot.
    nodes: Mutex<HashMap<String, Arc<Link<Connection>>>>,
}

impl Redis {
    pub fn new(settings: &RedisConnection) -> Result<Self> {
        let first = Server::new(settings, "jupiter")?.link();
        Ok(Self { settings: settings.clone(), first, nodes: Mutex::default() })
    }

    async fn query<T: FromRedisValue>(&self, key: &str, command: &Cmd) -> Result<T> {
        let node = match self.ask(&self.first, command).await? {
            Ok(answer) => return Ok(answer),
            Err(node) => node,
        };
        let known = self.nodes.lock().unwrap().get(&node).cloned();
        let link = match known {
            Some(link) => link,
            None => {
                let link = Arc::new(Server::new(&self.settings, key)?.link());
                self.nodes.lock().unwrap().entry(node.clone()).or_insert(link).clone()
            }
        };
        self.ask(&link, command).await?.map_err(|_| {
            self.nodes.lock().unwrap().remove(&node);
            Error::transient("Redis: the cluster is moving the result's key")
        })
    }

    /// The answer, or the address of the node to ask.
    async fn ask<T: FromRedisValue>(
        &self,
        link: &Link<Connection>,
        command: &Cmd,
    ) -> Result<Result<T, String>> {
        link.run(|mut connection| async move {
            match command.query_async(&mut connection).await {
                Err(moved) if self.settings.cluster && moved.code() == Some("MOVED") => {
                    Ok(Err(moved.redirect_node().unwrap_or_default().0.to_owned()))
                }
                answer => answer.map(Ok).map_err(server::error),
            }
        })
        .await
    }
}

#[async_trait]
impl Store for Redis {
    async fn put(&self, key: &str, value: &[u8], expires: Duration) -> Result<()> {
        let millis = expires.as_millis() as u64;
        self.query(key, redis::cmd("SET").arg(key).arg(value).arg("PX").arg(millis)).await
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let value: Option<Vec<u8>> = self.query(key, redis::cmd("GET").arg(key)).await?;
        Ok(value.map(Bytes::from))
    }
}
