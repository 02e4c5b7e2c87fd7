//! The user's own queries on PostgreSQL and MySQL.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use async_trait::async_trait;
use procx_crds::endpoint::statement::{Statement, Syntax, TokenKind};

use super::{Dialect, Pool, Record, Value, dialect::list, pool::Session};
use crate::{
    Result,
    drivers::database::{
        queries::{Query, QuerySet},
        rows::{Key, Outcome, Row, Table, Width},
    },
};

/// The SQLSTATE of a write in a read-only transaction, as errors end with it.
const WRITE_REFUSED: &str = "[25006]";
const EXPLAINABLE: &[&str] = &["DELETE", "INSERT", "MERGE", "SELECT", "UPDATE", "WITH"];

pub struct SqlTable {
    pool: Arc<Pool>,
    queries: QuerySet,
    /// The retrieve query without the next two.
    body: Statement,
    limit: Option<usize>,
    lock: Statement,
    /// The retrieve query claims by itself, visibly or in a function that it calls.
    writes: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    ReadOnly,
    Full,
}

impl SqlTable {
    pub fn new(pool: Arc<Pool>, queries: QuerySet) -> Self {
        let mut body = queries.retrieve.statement.clone();
        let (limit, lock) = (body.take_limit(), body.take_lock());
        Self { writes: body.writes().into(), pool, queries, body, limit, lock }
    }

    /// Selects from `inner`, whose columns get the names `k` and `v`.
    fn around(&self, inner: &str, columns: &str, rest: &str) -> String {
        let names = if self.queries.keyed { "k, v" } else { "v" };
        match self.pool.dialect {
            Dialect::Mysql => {
                format!(
                    "WITH procx_rows ({names}) AS ({inner}) SELECT {columns} FROM procx_rows {rest}"
                )
            }
            _ => format!("SELECT {columns} FROM ({inner}) AS procx_rows ({names}) {rest}"),
        }
    }

    /// One column of the retrieve query's first rows.
    fn head(&self, column: &str, most: usize) -> String {
        let limit = format!(" LIMIT {most}");
        let has_limit = self.body.find(0, &["LIMIT", "FETCH"]).is_some();
        self.around(
            &format!("{}{}", self.body, if has_limit { "" } else { &limit }),
            column,
            &limit,
        )
    }

    /// Runs `sql`, which is `query` or is made from it.
    async fn run(
        &self,
        query: &Query,
        sql: String,
        values: Vec<Value>,
        access: Access,
    ) -> Result<Vec<Record>> {
        let result = async {
            if self.pool.dialect == Dialect::Postgres {
                let guard =
                    if access == Access::ReadOnly { "SET TRANSACTION READ ONLY;" } else { "" };
                let sql = with_literals(&sql, &values);
                return self
                    .pool
                    .script(format!("{guard} SET LOCAL bytea_output = hex; {sql}"))
                    .await;
            }
            let mut session = self.pool.session().await?;
            if access == Access::ReadOnly {
                session.script("START TRANSACTION READ ONLY".into()).await?;
            }
            let records = session.bound(sql, values).await?;
            if access == Access::ReadOnly {
                session.script("COMMIT".into()).await?;
            }
            session.finish();
            Ok(records)
        };
        result.await.map_err(|error| query.blame(error))
    }

    /// Has the server check `query` without running it, and counts its columns.
    async fn try_out(&self, session: &mut Session<'_>, query: &Query) -> Result<usize> {
        let (sql, blame) = (query.statement.to_string(), |error| query.blame(error));
        let columns = session.columns(sql.clone()).await.map_err(blame)?;
        // PostgreSQL checks privileges and the parameters' values only when it makes a plan.
        if self.pool.dialect == Dialect::Postgres && query.statement.begins_with(EXPLAINABLE) {
            let sql = with_literals(&sql, &values(query, Some(&Value::Null)));
            session.script(format!("EXPLAIN {sql}")).await.map_err(blame)?;
        }
        Ok(columns)
    }

    async fn retrieve(&self, sql: String, more: Vec<Value>, access: Access) -> Result<Vec<Record>> {
        let query = &self.queries.retrieve;
        self.run(query, sql, [values(query, None), more].concat(), access).await
    }

    fn key(&self, value: Value) -> Result<Key<Value>> {
        let bytes = value.clone().into_bytes();
        if !self.queries.keyed {
            return Ok(Key::of_payload(&bytes.unwrap_or_default(), Value::Null));
        }
        Ok(Key::new(&bytes.ok_or_else(|| self.queries.null_key())?, value))
    }

    fn rows(&self, records: Vec<Record>) -> Result<Vec<Row<Value>>> {
        let row = |mut record: Record| {
            self.queries.check_columns(record.columns())?;
            let first = record.value();
            let payload = if self.queries.keyed { record.value() } else { first.clone() };
            Ok(Row::new(self.key(first)?, payload.into_bytes()))
        };
        records.into_iter().map(row).collect()
    }
}

#[async_trait]
impl Table for SqlTable {
    type Value = Value;

    fn width(&self) -> Width {
        Width::of(self.queries.keyed, self.limit)
    }

    async fn check(&self) -> Result<()> {
        let retrieve = &self.queries.retrieve;
        let mut session = self.pool.session().await?;
        session.script(self.pool.dialect.begin().into()).await?;
        let columns = self.try_out(&mut session, retrieve).await?;
        // A procedure's columns are known only once it has run.
        if !retrieve.statement.begins_with(&["CALL"]) {
            self.queries.check_columns(columns)?;
        }
        for query in self.queries.others().collect::<Vec<_>>() {
            self.try_out(&mut session, query).await?;
        }
        session.script("ROLLBACK".into()).await?;
        session.finish();
        Ok(())
    }

    async fn keys(&self, most: usize) -> Result<Option<Vec<Key<Value>>>> {
        if self.writes.load(Ordering::Relaxed) {
            return Ok(None);
        }
        // Locking counts as writing, though it claims nothing beyond the statement.
        let access =
            if self.body.locks().next().is_some() { Access::Full } else { Access::ReadOnly };
        let column = if self.queries.keyed { "k" } else { "v" };
        match self.retrieve(self.head(column, most), Vec::new(), access).await {
            Ok(records) => records
                .into_iter()
                .map(|mut record| self.key(record.value()))
                .collect::<Result<_>>()
                .map(Some),
            Err(error) if error.to_string().ends_with(WRITE_REFUSED) => {
                self.writes.store(true, Ordering::Relaxed);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    async fn read(&self, keys: &[&Key<Value>], _: usize) -> Result<Vec<Row<Value>>> {
        if !self.queries.keyed {
            return self.rows(self.retrieve(self.head("v", 1), Vec::new(), Access::Full).await?);
        }
        let dialect = self.pool.dialect;
        let first = self.queries.retrieve.statement.parameters() + 1;
        let marks = list((first..first + keys.len()).map(|number| dialect.placeholder(number)));
        let column = match (&keys[0].value, dialect) {
            (Value::Json(_), Dialect::Mysql) => "CAST(k AS CHAR)",
            (Value::Json(_), _) => "k::text",
            _ => "k",
        };
        let sql = self.around(
            &format!("{}{}", self.body, self.lock),
            "k, v",
            &format!("WHERE {column} IN ({marks})"),
        );
        let keys = keys.iter().map(|key| key.value.clone()).collect();
        self.rows(self.retrieve(sql, keys, Access::Full).await?)
    }

    async fn take(&self) -> Result<Vec<Row<Value>>> {
        let sql = self.queries.retrieve.statement.to_string();
        self.rows(self.retrieve(sql, Vec::new(), Access::Full).await?)
    }

    async fn finish(&self, key: &Key<Value>, outcome: Outcome) -> Result<()> {
        let Some(query) = self.queries.after(outcome) else { return Ok(()) };
        let values = values(query, Some(&key.value));
        self.run(query, query.statement.to_string(), values, Access::Full).await.map(drop)
    }

    async fn count(&self) -> Result<Option<u64>> {
        let Some(query) = &self.queries.count else { return Ok(None) };
        let records = self
            .run(query, query.statement.to_string(), values(query, None), Access::ReadOnly)
            .await?;
        let cells: Vec<_> = records.into_iter().flatten().map(Value::into_bytes).collect();
        query.whole_number(&cells).map(Some)
    }
}

fn values(query: &Query, key: Option<&Value>) -> Vec<Value> {
    query.values(key, |text| Value::Text(text.into()))
}

/// Replaces `$1` and the like with escaped literals. PostgreSQL gives those the type of their
/// column, as it would a text parameter, which sqlx cannot send. It also needs no prepared
/// statement, which a pooler may not keep.
fn with_literals(sql: &str, values: &[Value]) -> String {
    let mut statement = Statement::parse(sql, Syntax::Postgres);
    for token in statement.tokens.iter_mut().filter(|token| token.kind == TokenKind::Parameter) {
        let number = token.text[1..].parse::<usize>().ok();
        let text = match number.and_then(|number| values.get(number.checked_sub(1)?)) {
            None | Some(Value::Null) => {
                token.text = "(NULL)".into();
                continue;
            }
            Some(Value::Integer(number)) => number.to_string(),
            Some(Value::Text(text) | Value::Json(text)) => text.clone(),
            Some(Value::Binary(bytes)) => format!("\\x{}", hex::encode(bytes)),
        };
        token.text = format!("({})", Dialect::Postgres.text(&text));
    }
    statement.to_string()
}
