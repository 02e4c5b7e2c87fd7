//! Our tables, and how they come to be there.

use tokio::sync::OnceCell;

use super::{Dialect, Pool, Record, pool::Session};
use crate::{Error, ErrorKind, Result};

/// Tables that are versioned together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Claims,
    Queue,
}

/// "procx" in ASCII.
const ADVISORY_LOCK: u64 = 0x70_72_6f_63_78;
const VERSIONS: &str = "CREATE TABLE IF NOT EXISTS procx_schema (
    part varchar(32) NOT NULL,
    version integer NOT NULL,
    PRIMARY KEY (part, version)
);";

impl Part {
    fn name(self) -> &'static str {
        match self {
            Self::Claims => "claims",
            Self::Queue => "queue",
        }
    }

    /// One script for each version. A released script never changes.
    fn migrations(self, dialect: Dialect) -> &'static [&'static str] {
        match (self, dialect) {
            (Self::Claims, Dialect::Mysql) => &[include_str!("mysql-claims-1.sql")],
            (Self::Claims, Dialect::Postgres) => &[include_str!("postgres-claims-1.sql")],
            (Self::Claims, Dialect::Sqlite) => &[include_str!("sqlite-claims-1.sql")],
            (Self::Queue, Dialect::Mysql) => &[include_str!("mysql-queue-1.sql")],
            (Self::Queue, Dialect::Postgres) => &[include_str!("postgres-queue-1.sql")],
            (Self::Queue, Dialect::Sqlite) => &[include_str!("sqlite-queue-1.sql")],
        }
    }
}

/// The script that makes all our tables in a database of this driver that has none.
pub fn script(driver: &str) -> Result<String> {
    let dialect = match driver {
        "mysql" => Dialect::Mysql,
        "postgres" => Dialect::Postgres,
        "sqlite" => Dialect::Sqlite,
        _ => return Err(Error::setting("print-schema", "takes postgres, mysql or sqlite")),
    };
    Ok(format!("{VERSIONS}\n{}", upgrades(dialect, &[Part::Claims, Part::Queue], &[])?))
}

fn upgrades(dialect: Dialect, parts: &[Part], installed: &[(String, usize)]) -> Result<String> {
    let mut script = String::new();
    for part in parts {
        let (name, migrations) = (part.name(), part.migrations(dialect));
        let version = installed.iter().find(|(part, _)| part == name).map_or(0, |found| found.1);
        if version > migrations.len() {
            return Err(Error::permanent(format_args!(
                "the {name} tables are at version {version}, which needs a newer procx"
            )));
        }
        for (migration, version) in migrations.iter().zip(1..).skip(version) {
            let record =
                format!("INSERT INTO procx_schema (part, version) VALUES ('{name}', {version});");
            script += &format!("\n{migration}\n{record}\n");
        }
    }
    Ok(script)
}

/// The tables that one queue needs.
pub struct Schema {
    parts: &'static [Part],
    current: OnceCell<()>,
}

impl Schema {
    pub fn of(parts: &'static [Part]) -> Self {
        Self { parts, current: OnceCell::new() }
    }

    /// Brings the tables up to date, once. If they are, it only reads.
    pub async fn ensure(&self, pool: &Pool) -> Result<()> {
        let migrate = || async {
            if self.is_current(pool).await? {
                return Ok(());
            }
            self.migrate(pool).await.map_err(|error| match error.kind() {
                ErrorKind::Refused => Error::permanent(format_args!(
                    "cannot make the procx tables (-print-schema shows them, for a user who can): {error}"
                )),
                _ => error,
            })
        };
        self.current.get_or_try_init(migrate).await.copied()
    }

    /// Whether the tables are there and up to date.
    pub async fn is_current(&self, pool: &Pool) -> Result<bool> {
        if self.current.initialized() {
            return Ok(true);
        }
        let exists = match pool.dialect {
            Dialect::Sqlite => "SELECT 1 FROM sqlite_master WHERE name = 'procx_schema'",
            Dialect::Postgres => "SELECT 1 WHERE to_regclass('procx_schema') IS NOT NULL",
            Dialect::Mysql => "SHOW TABLES LIKE 'procx_schema'",
        };
        if pool.run(exists.into()).await?.is_empty() {
            return Ok(false);
        }
        let current = self.missing(pool.dialect, pool.run(INSTALLED.into()).await?)?.is_empty();
        if current {
            // This fails only while `ensure` is about to do the same.
            self.current.set(()).ok();
        }
        Ok(current)
    }

    fn missing(&self, dialect: Dialect, installed: Vec<Record>) -> Result<String> {
        let version = |mut record: Record| (record.text().unwrap_or_default(), record.count());
        upgrades(dialect, self.parts, &installed.into_iter().map(version).collect::<Vec<_>>())
    }

    async fn migrate(&self, pool: &Pool) -> Result<()> {
        let mut session = pool.session().await?;
        let unlock = lock(&mut session, pool.dialect).await?;
        let installed = session.script(format!("{VERSIONS} {INSTALLED}")).await?;
        session.script(format!("{} {unlock}", self.missing(pool.dialect, installed)?)).await?;
        session.finish();
        Ok(())
    }
}

const INSTALLED: &str = "SELECT part, max(version) FROM procx_schema GROUP BY part";

/// Waits for any other worker's migration, and returns the statement that ends ours.
async fn lock(session: &mut Session<'_>, dialect: Dialect) -> Result<&'static str> {
    let begin = dialect.begin();
    let (lock, unlock) = match dialect {
        Dialect::Sqlite => (format!("{begin} SELECT 1"), "COMMIT"),
        Dialect::Postgres => {
            (format!("{begin} SELECT 1 FROM pg_advisory_xact_lock({ADVISORY_LOCK})"), "COMMIT")
        }
        // MySQL commits each CREATE by itself, so its scripts can be run again after a crash.
        Dialect::Mysql => {
            ("SELECT GET_LOCK('procx_schema', 25)".into(), "DO RELEASE_LOCK('procx_schema')")
        }
    };
    match session.script(lock).await?.pop().and_then(|mut record| record.integer()) {
        Some(1) => Ok(unlock),
        _ => Err(Error::transient("another worker is still making the procx tables")),
    }
}
