use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::Secret;

/// How to reach PostgreSQL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PostgresConnection {
    /// The server.
    #[schemars(extend("x-server" = true))]
    pub host: Option<String>,
    /// The password.
    pub password: Option<Secret>,
}

/// A managed queue in PostgreSQL, or rows that queries find.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Postgres {
    #[serde(flatten)]
    pub connection: PostgresConnection,
    /// The name of a queue in the managed table.
    pub queue: Option<String>,
    /// The query that finds jobs.
    pub retrieve_query: Option<String>,
}

/// How to reach MySQL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MysqlConnection {
    /// The server.
    #[schemars(extend("x-server" = true))]
    pub host: Option<String>,
    /// The password.
    pub password: Option<Secret>,
}

/// A managed queue in MySQL, or rows that queries find.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mysql {
    #[serde(flatten)]
    pub connection: MysqlConnection,
    /// The name of a queue in the managed table.
    pub queue: Option<String>,
    /// The query that finds jobs.
    pub retrieve_query: Option<String>,
}

/// An SQLite database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SqliteFile {
    /// The database file. It is made if missing.
    #[schemars(extend("x-value" = "PATH", "x-server" = true))]
    pub path: String,
}

/// A queue in an SQLite file, safe between the processes of one machine.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sqlite {
    #[serde(flatten)]
    pub file: SqliteFile,
    /// The queue's name within the file.
    #[serde_inline_default("default".into())]
    pub queue: String,
}
