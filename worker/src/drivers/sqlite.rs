//! The managed table in a file.

use std::{sync::Arc, time::Duration};

use procx_crds::endpoint::Sqlite;
use sqlx::{
    ConnectOptions, Row, TypeInfo, ValueRef,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteRow},
};

use super::{
    Context,
    database::sql::{
        Backend, Connection, Dialect, Pool, Value, backend,
        managed::{self, Wakeups},
    },
};
use crate::{
    Error, Result,
    queue::{Abilities, Queue},
};

pub const ABILITIES: &[&Abilities] = &[&managed::abilities("sqlite", "the built-in SQLite")];

const POLL: Duration = Duration::from_millis(100);
/// How long a statement waits for another process's write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(25);
const SQLITE_BUSY: i32 = 5;
const SQLITE_LOCKED: i32 = 6;
const SQLITE_FULL: i32 = 13;
const SQLITE_PROTOCOL: i32 = 15;

pub fn open(settings: &Sqlite, context: &Context) -> Result<Arc<dyn Queue>> {
    let path = settings.file.path.clone();
    // SQLite reads these names as requests for a database that vanishes or has options.
    if path == ":memory:" || path.starts_with("file:") {
        return Err(Error::setting("sqlite-path", "must be the path of a file"));
    }
    let pool = Pool::new(Dialect::Sqlite, move || connect(path.clone()));
    managed::open(
        pool,
        ("sqlite-queue", &settings.queue),
        Wakeups::polling(POLL),
        ABILITIES[0],
        context,
    )
}

async fn connect(path: String) -> Result<Box<dyn Connection>> {
    let options = SqliteConnectOptions::new()
        .filename(&path)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .busy_timeout(BUSY_TIMEOUT)
        .statement_cache_capacity(4)
        .row_buffer_size(1024)
        .disable_statement_logging();
    loop {
        match backend::connect::<sqlx::Sqlite>(options.clone()).await {
            Ok(connection) => return Ok(connection),
            // When processes open a new file together, the switch to WAL fails without waiting.
            Err(error) if error.is_transient() => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(5..50))).await;
            }
            Err(error) => {
                return Err(Error::setting(
                    "sqlite-path",
                    format_args!("cannot open {path}: {error}"),
                ));
            }
        }
    }
}

impl Backend for sqlx::Sqlite {
    const TITLE: &str = "SQLite";

    fn value(row: &SqliteRow, index: usize) -> sqlx::Result<Value> {
        let raw = row.try_get_raw(index)?;
        Ok(match raw.type_info().name() {
            _ if raw.is_null() => Value::Null,
            "INTEGER" => Value::Integer(row.try_get_unchecked(index)?),
            _ => Value::Binary(row.try_get_unchecked::<Vec<u8>, _>(index)?.into()),
        })
    }

    fn is_passing(answer: &dyn sqlx::error::DatabaseError) -> bool {
        let code = answer.code().and_then(|code| code.parse::<i32>().ok()).unwrap_or(0);
        matches!(code & 0xff, SQLITE_BUSY | SQLITE_LOCKED | SQLITE_FULL | SQLITE_PROTOCOL)
    }
}
