//! One interface to the connections of sqlx's three databases.

use async_trait::async_trait;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Database, Encode, Executor, IntoArguments, Row, SqlSafeStr,
    Statement, Type, error::DatabaseError,
};

use super::{Record, Value};
use crate::{Error, ErrorKind, Result};

/// What differs between the databases' clients.
pub trait Backend: Database {
    const TITLE: &str;

    fn value(row: &Self::Row, index: usize) -> sqlx::Result<Value>;

    /// Whether an error from the server only means "not now".
    fn is_passing(answer: &dyn DatabaseError) -> bool;
}

/// A statement that the database refuses gives an [`ErrorKind::Refused`].
#[async_trait]
pub trait Connection: Send {
    /// Runs any number of statements in one round trip, and returns the rows of them all.
    async fn script(&mut self, sql: String) -> Result<Vec<Record>>;

    /// Runs one statement with bound values. Behind a pooler this needs an open transaction.
    async fn bound(&mut self, sql: String, values: Vec<Value>) -> Result<Vec<Record>>;

    /// Has the server check a statement without running it, and counts its columns.
    async fn columns(&mut self, sql: String) -> Result<usize>;
}

pub struct Client<B: Backend>(B::Connection);

pub async fn connect<B: Backend>(
    options: <B::Connection as sqlx::Connection>::Options,
) -> Result<Box<dyn Connection>>
where
    Client<B>: Connection,
{
    Ok(Box::new(Client::<B>(options.connect().await.map_err(failure::<B>)?)))
}

#[async_trait]
impl<B: Backend> Connection for Client<B>
where
    for<'c> &'c mut B::Connection: Executor<'c, Database = B>,
    B::Arguments: IntoArguments<B>,
    for<'q> i64: Encode<'q, B> + Type<B>,
    for<'q> &'q str: Encode<'q, B> + Type<B>,
    for<'q> Option<i64>: Encode<'q, B>,
    for<'q> &'q [u8]: Encode<'q, B> + Type<B>,
{
    async fn script(&mut self, sql: String) -> Result<Vec<Record>> {
        records::<B>(self.0.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql))).await)
    }

    async fn bound(&mut self, sql: String, values: Vec<Value>) -> Result<Vec<Record>> {
        let mut query = sqlx::query::<B>(AssertSqlSafe(sql));
        for value in &values {
            query = match value {
                Value::Null => query.bind(None::<i64>),
                Value::Integer(number) => query.bind(*number),
                Value::Text(text) | Value::Json(text) => query.bind(text.as_str()),
                Value::Binary(bytes) => query.bind(&bytes[..]),
            };
        }
        records::<B>(self.0.fetch_all(query).await)
    }

    async fn columns(&mut self, sql: String) -> Result<usize> {
        let statement = self.0.prepare(AssertSqlSafe(sql).into_sql_str()).await;
        Ok(statement.map_err(failure::<B>)?.columns().len())
    }
}

fn records<B: Backend>(rows: sqlx::Result<Vec<B::Row>>) -> Result<Vec<Record>> {
    let record = |row: B::Row| (0..row.len()).map(|index| B::value(&row, index)).collect();
    rows.and_then(|rows| rows.into_iter().map(record).collect()).map_err(failure::<B>)
}

fn failure<B: Backend>(error: sqlx::Error) -> Error {
    let name = B::TITLE;
    match &error {
        sqlx::Error::Database(answer) => {
            let kind =
                if B::is_passing(&**answer) { ErrorKind::Transient } else { ErrorKind::Refused };
            let code = answer.code().map(|code| format!(" [{code}]")).unwrap_or_default();
            Error::new(kind, format_args!("{name}: {}{code}", answer.message()))
        }
        sqlx::Error::Decode(cause) => Error::refused(cause),
        // This is how rustls reports a certificate that it, or the server, does not accept.
        sqlx::Error::Io(cause) if cause.kind() == std::io::ErrorKind::InvalidData => {
            Error::permanent(format_args!("{name}: {cause}"))
        }
        sqlx::Error::Io(cause) => Error::transient(format_args!("cannot reach {name}: {cause}")),
        sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed => {
            Error::transient(format_args!("{name}: {error}"))
        }
        _ => Error::permanent(format_args!("{name}: {error}")),
    }
}
