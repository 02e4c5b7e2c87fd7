//! A few connections, made as they are needed.
//!
//! sqlx's own pool adds a round trip to every use and reports a refused connection as a timeout.

use std::{sync::Mutex, time::Duration};

use futures::future::BoxFuture;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Connection, Dialect, Record, Value};
use crate::{
    Error, ErrorKind, Result,
    drivers::link::{PATIENCE, within},
};

/// How long one statement may take, and a second more for each MiB that it carries.
const SLOWEST: Duration = Duration::from_secs(30);

type Connect = Box<dyn Fn() -> BoxFuture<'static, Result<Box<dyn Connection>>> + Send + Sync>;

pub struct Pool {
    pub dialect: Dialect,
    connect: Connect,
    idle: Mutex<Vec<Box<dyn Connection>>>,
    permits: Semaphore,
}

impl Pool {
    pub fn new<F>(dialect: Dialect, connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Box<dyn Connection>>> + Send + 'static,
    {
        // SQLite has one writer, and its other connections would wait by sleeping.
        let size = if dialect == Dialect::Sqlite { 1 } else { 5 };
        let connect: Connect = Box::new(move || Box::pin(connect()));
        Self { dialect, connect, idle: Mutex::default(), permits: Semaphore::new(size) }
    }

    pub async fn session(&self) -> Result<Session<'_>> {
        let permit = self.permits.acquire().await.expect("the semaphore is never closed");
        let idle = self.idle.lock().unwrap().pop();
        let connection = match idle {
            Some(connection) => connection,
            None => within(PATIENCE, (self.connect)()).await.map_err(as_permanent)?,
        };
        Ok(Session { pool: self, connection, _permit: permit })
    }

    pub async fn script(&self, sql: String) -> Result<Vec<Record>> {
        let mut session = self.session().await?;
        let records = session.script(sql).await?;
        session.finish();
        Ok(records)
    }

    /// Runs statements of ours, whose refusal is no fault of a message or a setting.
    pub async fn run(&self, sql: String) -> Result<Vec<Record>> {
        self.script(sql).await.map_err(as_permanent)
    }

    /// Like [`Self::run`], for a query with one row.
    pub async fn one(&self, sql: String) -> Result<Record> {
        Ok(self.run(sql).await?.pop().unwrap_or_default())
    }

    fn note<T>(&self, result: Result<T>) -> Result<T> {
        // Whatever broke one connection has most likely broken the idle ones too.
        if result.as_ref().is_err_and(Error::is_transient) {
            self.idle.lock().unwrap().clear();
        }
        result
    }
}

/// A connection in use. Unless it is finished it is closed, which rolls back whatever a failed or
/// abandoned call left open.
pub struct Session<'a> {
    pool: &'a Pool,
    connection: Box<dyn Connection>,
    _permit: SemaphorePermit<'a>,
}

impl Session<'_> {
    pub async fn script(&mut self, sql: String) -> Result<Vec<Record>> {
        self.pool.note(within(allowance(sql.len()), self.connection.script(sql)).await)
    }

    pub async fn bound(&mut self, sql: String, values: Vec<Value>) -> Result<Vec<Record>> {
        let size = |value: &Value| if let Value::Binary(bytes) = value { bytes.len() } else { 0 };
        let limit = allowance(values.iter().map(size).sum());
        self.pool.note(within(limit, self.connection.bound(sql, values)).await)
    }

    pub async fn columns(&mut self, sql: String) -> Result<usize> {
        self.pool.note(within(SLOWEST, self.connection.columns(sql)).await)
    }

    pub fn finish(self) {
        self.pool.idle.lock().unwrap().push(self.connection);
    }
}

fn allowance(bytes: usize) -> Duration {
    SLOWEST + Duration::from_secs(bytes as u64 >> 20)
}

/// Turns a refusal into a plain permanent error.
pub fn as_permanent(error: Error) -> Error {
    if error.kind() == ErrorKind::Refused { Error::permanent(error) } else { error }
}
