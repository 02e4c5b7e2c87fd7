//! Every way in which our statements differ between the databases.

use std::{fmt::Display, time::Duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    Mysql,
}

/// A queue's statistics are always out of date, and a plan made for an empty table is ruinous on a
/// full one. These leave the planner nothing but the index.
const POSTGRES_SETTINGS: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
    SET LOCAL enable_sort = off; SET LOCAL jit = off; SET LOCAL bytea_output = hex;";

impl Dialect {
    /// The database's clock. Workers' clocks never matter.
    pub fn now(self) -> &'static str {
        match self {
            Self::Sqlite => "unixepoch('subsec')",
            Self::Postgres => "now()",
            Self::Mysql => "UTC_TIMESTAMP(6)",
        }
    }

    pub fn later(self, delay: Duration) -> String {
        self.shifted('+', delay)
    }

    pub fn earlier(self, age: Duration) -> String {
        self.shifted('-', age)
    }

    fn shifted(self, sign: char, span: Duration) -> String {
        let (now, seconds, micros) = (self.now(), span.as_secs(), span.subsec_micros());
        match self {
            _ if span.is_zero() => now.into(),
            Self::Sqlite => format!("({now} {sign} {seconds}.{micros:06})"),
            Self::Postgres => format!("({now} {sign} interval '{} ms')", span.as_millis()),
            Self::Mysql => format!("({now} {sign} INTERVAL {} MICROSECOND)", span.as_micros()),
        }
    }

    /// A time, as microseconds since 1970.
    pub fn micros(self, time: &str) -> String {
        match self {
            Self::Sqlite => format!("CAST({time} * 1e6 AS INTEGER)"),
            Self::Postgres => format!("(date_part('epoch', {time}) * 1e6)::bigint"),
            Self::Mysql => format!("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {time})"),
        }
    }

    /// Microseconds from now until `time`.
    pub fn until(self, time: &str) -> String {
        format!("{} - {}", self.micros(time), self.micros(self.now()))
    }

    /// A string literal that means the same under every server setting. NUL, which PostgreSQL
    /// cannot store, becomes U+FFFD.
    pub fn text(self, text: &str) -> String {
        let text = text.replace('\0', "\u{fffd}");
        match self {
            Self::Sqlite => format!("'{}'", text.replace('\'', "''")),
            Self::Postgres => format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''")),
            Self::Mysql => format!("X'{}'", hex::encode(text)),
        }
    }

    /// The condition that `column` is one of `numbers`.
    pub fn among(self, column: &str, numbers: impl IntoIterator<Item = i64>) -> String {
        match self {
            // One literal is parsed faster than a thousand.
            Self::Postgres => format!("{column} = ANY ('{{{}}}')", list(numbers)),
            _ => format!("{column} IN ({})", list(numbers)),
        }
    }

    /// The placeholder of the bound value with this number, from 1.
    pub fn placeholder(self, number: usize) -> String {
        if self == Self::Postgres { format!("${number}") } else { "?".into() }
    }

    pub fn begin(self) -> &'static str {
        match self {
            // A deferred transaction that comes to write fails at once instead of waiting.
            Self::Sqlite => "BEGIN IMMEDIATE;",
            Self::Postgres => "BEGIN ISOLATION LEVEL READ COMMITTED;",
            Self::Mysql => "START TRANSACTION;",
        }
    }

    /// `script` as one transaction that keeps to indexes.
    pub fn atomically(self, script: &str) -> String {
        let settings = if self == Self::Postgres { POSTGRES_SETTINGS } else { "" };
        format!("{} {settings} {script} COMMIT;", self.begin())
    }

    /// A query that keeps to indexes.
    pub fn reading(self, query: &str) -> String {
        if self == Self::Postgres { format!("{POSTGRES_SETTINGS} {query}") } else { query.into() }
    }

    /// `table`, to be read through `index`. MySQL scans a small table, and would then wait for
    /// rows that an application has yet to commit.
    pub fn through(self, table: &str, index: &str) -> String {
        if self == Self::Mysql { format!("{table} FORCE INDEX ({index})") } else { table.into() }
    }

    pub fn for_update(self) -> &'static str {
        if self == Self::Sqlite { "" } else { "FOR UPDATE" }
    }

    /// Updates rows that `filter` finds by primary key, and returns their `columns`, which the
    /// update must leave as they are. For use inside a transaction.
    pub fn update(self, table: &str, set: &str, filter: &str, columns: &str) -> String {
        let change = format!("UPDATE {} SET {set}", self.through(table, "PRIMARY"));
        self.returning(&change, table, filter, columns)
    }

    /// Like [`Self::update`], but deletes.
    pub fn delete(self, table: &str, filter: &str, columns: &str) -> String {
        let target = if self == Self::Mysql { table } else { "" };
        let change = format!("DELETE {target} FROM {}", self.through(table, "PRIMARY"));
        self.returning(&change, table, filter, columns)
    }

    fn returning(self, change: &str, table: &str, filter: &str, columns: &str) -> String {
        if self != Self::Mysql {
            return format!("{change} WHERE {filter} RETURNING {columns};");
        }
        let table = self.through(table, "PRIMARY");
        format!("SELECT {columns} FROM {table} WHERE {filter} FOR UPDATE; {change} WHERE {filter};")
    }
}

/// The items, separated by commas.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    use std::fmt::Write;
    let mut list = String::new();
    for item in items {
        let comma = if list.is_empty() { "" } else { "," };
        write!(list, "{comma}{item}").expect("a string takes any text");
    }
    list
}
