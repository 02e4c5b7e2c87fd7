//! The table `procx_claims`. It holds claims on rows, locks and recent deduplication keys.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;

use super::{
    Dialect, Pool, Record,
    dialect::list,
    schema::{Part, Schema},
};
use crate::{
    Result,
    drivers::{
        Context,
        database::claims::{Claims, Ending, Hold, REMEMBERED, Ticket},
    },
};

const TABLE: &str = "procx_claims";

pub struct SqlClaims {
    pool: Arc<Pool>,
    schema: Schema,
    lease: Duration,
    /// These two are literals.
    scope: String,
    worker: String,
}

impl SqlClaims {
    pub fn new(pool: Arc<Pool>, scope: &str, context: &Context) -> Self {
        Self {
            schema: Schema::of(&[Part::Claims]),
            lease: context.lease,
            scope: pool.dialect.text(scope),
            worker: pool.dialect.text(&context.worker_id),
            pool,
        }
    }

    /// Statements that take for `time` each key that is free or has its token already. They return
    /// the token and attempts of those.
    pub fn taking(&self, tickets: &[Ticket], time: Duration) -> String {
        let Self { scope, worker, .. } = self;
        let dialect = self.pool.dialect;
        let (now, due) = (dialect.now(), dialect.later(time));
        // Workers that lock keys in the same order cannot deadlock.
        let mut tickets: Vec<_> = tickets.iter().collect();
        tickets.sort_by_key(|ticket| &ticket.name);
        let rows = list(tickets.iter().map(|Ticket { name, token }| {
            format!(
                "({scope},{},{},{worker},1,{now},{due})",
                dialect.text(name),
                dialect.text(token)
            )
        }));
        let insert = format!(
            "INSERT INTO {TABLE} (scope, name, token, worker, attempts, claimed_at, due_at) VALUES {rows}"
        );
        let token = if dialect == Dialect::Mysql { "VALUES(token)" } else { "excluded.token" };
        let free = format!("{TABLE}.due_at <= {now} OR {TABLE}.token = {token}");
        let attempts = format!("{TABLE}.attempts + 1");
        let changes = [
            ("token", token),
            ("worker", worker),
            ("attempts", &attempts),
            ("claimed_at", now),
            ("due_at", &due),
        ];
        if dialect == Dialect::Mysql {
            let set = list(
                changes.map(|(column, new)| format!("{column} = IF({free}, {new}, {column})")),
            );
            let (table, ours) = (dialect.through(TABLE, "PRIMARY"), self.ours(&tickets));
            format!(
                "{insert} ON DUPLICATE KEY UPDATE {set}; SELECT token, attempts FROM {table} WHERE {ours};"
            )
        } else {
            let set = list(changes.map(|(column, new)| format!("{column} = {new}")));
            format!(
                "{insert} ON CONFLICT (scope, name) DO UPDATE SET {set} WHERE {free} RETURNING token, attempts;"
            )
        }
    }

    /// Statements that delete the claims that are still ours, and return their tokens.
    pub fn forgetting(&self, tickets: &[&Ticket]) -> String {
        self.pool.dialect.delete(TABLE, &self.ours(tickets), "token")
    }

    /// The statement that deletes what has been free for longer than `age`.
    pub fn sweeping(&self, age: Duration) -> String {
        let limit = self.pool.dialect.earlier(age);
        format!("DELETE FROM {TABLE} WHERE scope = {} AND due_at < {limit};", self.scope)
    }

    fn ours(&self, tickets: &[&Ticket]) -> String {
        let dialect = self.pool.dialect;
        let names = list(tickets.iter().map(|ticket| dialect.text(&ticket.name)));
        let tokens = list(tickets.iter().map(|ticket| dialect.text(&ticket.token)));
        format!("scope = {} AND name IN ({names}) AND token IN ({tokens})", self.scope)
    }

    async fn change(&self, script: &str) -> Result<Vec<Record>> {
        self.schema.ensure(&self.pool).await?;
        self.pool.run(self.pool.dialect.atomically(script)).await
    }
}

#[async_trait]
impl Claims for SqlClaims {
    async fn holds(&self) -> Result<Vec<Hold>> {
        if !self.schema.is_current(&self.pool).await? {
            return Ok(Vec::new());
        }
        let dialect = self.pool.dialect;
        let query = format!(
            "SELECT name, attempts, {}, token, worker, {} FROM {TABLE} WHERE scope = {} AND due_at > {}",
            dialect.until("due_at"),
            dialect.until("claimed_at"),
            self.scope,
            dialect.now(),
        );
        let hold = |mut record: Record| Hold {
            name: record.text().unwrap_or_default(),
            attempts: record.count(),
            remaining: Duration::from_micros(record.count()),
            runner: record.text().and(record.text()).map(|worker| (worker, record.seconds_ago())),
        };
        Ok(self.pool.run(query).await?.into_iter().map(hold).collect())
    }

    async fn take(&self, tickets: &[Ticket]) -> Result<HashMap<String, u32>> {
        let records = self.change(&self.taking(tickets, self.lease)).await?;
        Ok(records
            .into_iter()
            .filter_map(|mut record| Some((record.text()?, record.count())))
            .collect())
    }

    async fn renew(&self, tickets: &[&Ticket]) -> Result<HashSet<String>> {
        let dialect = self.pool.dialect;
        let set = format!("due_at = {}", dialect.later(self.lease));
        let records =
            self.change(&dialect.update(TABLE, &set, &self.ours(tickets), "token")).await?;
        Ok(records.into_iter().filter_map(|mut record| record.text()).collect())
    }

    async fn end(&self, endings: &[(&Ticket, Ending)]) -> Result<()> {
        let dialect = self.pool.dialect;
        let (forgotten, resting) = Ending::sort(endings);
        let mut script = String::new();
        for (ticket, delay, refund) in resting {
            let due = dialect.later(delay);
            let set = format!("token = NULL, attempts = attempts - {refund}, due_at = {due}");
            script += &dialect.update(TABLE, &set, &self.ours(&[ticket]), "name");
        }
        if !forgotten.is_empty() {
            script += &self.forgetting(&forgotten);
        }
        self.change(&script).await.map(drop)
    }

    async fn sweep(&self) -> Result<()> {
        self.change(&self.sweeping(REMEMBERED)).await.map(drop)
    }
}
