//! Adding jobs, many to a statement and all in one transaction.

use std::{collections::HashSet, time::Duration};

use async_trait::async_trait;

use super::{JOBS, Managed};
use crate::{
    Error, Result,
    drivers::database::{
        claims::{Ticket, storable_name},
        sql::{
            Dialect, Value,
            dialect::list,
            pool::{Session, as_permanent},
        },
    },
    job::{DEDUPLICATION_WINDOW, Message},
    queue::Sink,
};

const ROWS_A_STATEMENT: usize = 1000;
const BYTES_A_STATEMENT: usize = 1 << 20;
/// What a MySQL packet holds besides a message's own bytes.
const PACKET_OVERHEAD: usize = 1024;

#[async_trait]
impl Sink for Managed {
    async fn prepare(&self) -> Result<()> {
        self.ready().await
    }

    async fn send(&self, messages: &[Message]) -> Result<()> {
        self.ready().await?;
        self.check(messages).await?;
        let has_keys = messages.iter().any(|message| message.deduplication_id.is_some());
        if has_keys && self.sweeping.is_due() {
            self.pool.run(self.sent_keys.sweeping(Duration::ZERO)).await?;
        }
        self.insert(messages).await.map_err(as_permanent)?;
        self.news.send_replace(());
        Ok(())
    }
}

impl Managed {
    async fn check(&self, messages: &[Message]) -> Result<()> {
        if messages.iter().filter_map(|message| message.id.as_ref()).any(|id| id.contains('\0')) {
            return Err(Error::refused("a job's id cannot hold a NUL"));
        }
        // MySQL answers an oversized packet by hanging up, which would look like an outage.
        let largest = messages.iter().map(size).max().unwrap_or(0);
        if self.pool.dialect == Dialect::Mysql && largest > BYTES_A_STATEMENT {
            let limit: usize = self.pool.one("SELECT @@max_allowed_packet".into()).await?.count();
            if largest + PACKET_OVERHEAD > limit {
                return Err(Error::refused(format_args!(
                    "a message of {largest} bytes is too large for MySQL's max_allowed_packet of {limit}"
                )));
            }
        }
        Ok(())
    }

    async fn insert(&self, mut messages: &[Message]) -> Result<()> {
        let mut session = self.pool.session().await?;
        session.script(self.pool.dialect.begin().into()).await?;
        while !messages.is_empty() {
            let mut bytes = 0;
            let fitting = messages.iter().take(ROWS_A_STATEMENT).take_while(|message| {
                bytes += size(message);
                bytes <= BYTES_A_STATEMENT
            });
            let batch;
            (batch, messages) = messages.split_at(fitting.count().max(1));
            let batch = self.without_duplicates(&mut session, batch).await?;
            if !batch.is_empty() {
                let (statement, values) = self.inserting(&batch);
                session.bound(statement, values).await?;
            }
        }
        session.script("COMMIT".into()).await?;
        session.finish();
        Ok(())
    }

    /// Records the messages' deduplication keys, and leaves out those whose key was sent lately.
    async fn without_duplicates<'a>(
        &self,
        session: &mut Session<'_>,
        messages: &'a [Message],
    ) -> Result<Vec<&'a Message>> {
        let names: HashSet<_> = messages.iter().filter_map(key).collect();
        let tickets: Vec<_> = names.iter().map(|name| Ticket::new(name)).collect();
        let mut new = HashSet::new();
        if !tickets.is_empty() {
            let records =
                session.script(self.sent_keys.taking(&tickets, DEDUPLICATION_WINDOW)).await?;
            let tokens: HashSet<_> =
                records.into_iter().filter_map(|mut record| record.text()).collect();
            new.extend(
                tickets
                    .into_iter()
                    .filter(|ticket| tokens.contains(&ticket.token))
                    .map(|ticket| ticket.name),
            );
        }
        Ok(messages
            .iter()
            .filter(|message| key(message).is_none_or(|name| new.remove(&name)))
            .collect())
    }

    fn inserting(&self, messages: &[&Message]) -> (String, Vec<Value>) {
        let dialect = self.pool.dialect;
        let mut values = Vec::new();
        let mut bind = |value: Option<Value>| {
            value.map_or("NULL".into(), |value| {
                values.push(value);
                dialect.placeholder(values.len())
            })
        };
        let plain = |message: &&Message| {
            message.delay.is_none()
                && message.id.is_none()
                && message.deduplication_id.is_none()
                && message.attributes.is_empty()
        };
        // The server parses two columns much faster than six.
        let plain = messages.iter().all(plain);
        let rows = list(messages.iter().map(|message| {
            let payload = bind(Some(Value::Binary(message.payload.clone())));
            if plain {
                return format!("({},{payload})", self.queue);
            }
            let attributes = (!message.attributes.is_empty()).then(|| {
                serde_json::to_string(&message.attributes).expect("attributes are plain data")
            });
            let [id, key, attributes] = [message.id.clone(), key(message), attributes]
                .map(|text| bind(text.map(Value::Text)));
            let cast = if dialect == Dialect::Postgres { "::json" } else { "" };
            let run_at = dialect.later(message.delay.unwrap_or_default());
            format!("({},{payload},{id},{key},{attributes}{cast},{run_at})", self.queue)
        }));
        let (columns, conflict) = match dialect {
            _ if plain => ("", ""),
            Dialect::Mysql => (OPTIONAL_COLUMNS, "ON DUPLICATE KEY UPDATE seq = seq"),
            _ => (OPTIONAL_COLUMNS, "ON CONFLICT DO NOTHING"),
        };
        (format!("INSERT INTO {JOBS} (queue, payload{columns}) VALUES {rows} {conflict}"), values)
    }
}

const OPTIONAL_COLUMNS: &str = ", job_id, deduplication_key, attributes, run_at";

fn key(message: &Message) -> Option<String> {
    message.deduplication_id.as_deref().map(storable_name)
}

fn size(message: &Message) -> usize {
    let attributes = message.attributes.iter().map(|(name, value)| name.len() + value.len());
    message.payload.len() + attributes.sum::<usize>()
}
