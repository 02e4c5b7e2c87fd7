mod queries;
pub mod statement;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

pub use self::queries::*;
use super::TlsFiles;
use crate::Secret;

/// How to reach a database server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseServer {
    /// A connection URL, in place of the host and port. A user, password or database given beside
    /// it wins.
    #[schemars(extend("x-server" = true))]
    pub url: Option<Secret>,
    /// The server; localhost if not given.
    #[schemars(extend("x-server" = true))]
    pub host: Option<String>,
    /// The user name.
    pub user: Option<String>,
    /// The password.
    pub password: Option<Secret>,
    /// The database.
    pub database: Option<String>,
}

/// How to reach PostgreSQL.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PostgresConnection {
    #[serde(flatten)]
    pub server: DatabaseServer,
    /// The server's port.
    #[serde_inline_default(5432)]
    #[schemars(range(min = 1), extend("x-server" = true))]
    pub port: u16,
    /// Whether to use TLS, and how far to check the server. The default is verify-full with any of
    /// the TLS files, else the URL's mode, else disable.
    pub ssl_mode: Option<SslMode>,
    /// A PEM file of authorities to trust besides the system's.
    #[schemars(extend("x-value" = "PATH"))]
    pub tls_root_cert: Option<String>,
    /// A PEM file with the client's certificate.
    #[schemars(extend("x-value" = "PATH"))]
    pub tls_cert: Option<String>,
    /// A PEM file with the client's key.
    #[schemars(extend("x-value" = "PATH"))]
    pub tls_key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// A managed queue in PostgreSQL, or rows that queries find.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = sql_rules()))]
pub struct Postgres {
    #[serde(flatten)]
    pub connection: PostgresConnection,
    /// The name of a queue in the managed table, in place of any queries.
    #[schemars(length(min = 1, max = 200), extend("x-value" = "NAME"))]
    pub queue: Option<String>,
    #[serde(flatten)]
    pub queries: Queries,
    #[serde(flatten)]
    pub claims: ClaimScope,
    #[serde(flatten)]
    pub duplicates: Duplicates,
}

/// How to reach MySQL.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MysqlConnection {
    #[serde(flatten)]
    pub server: DatabaseServer,
    /// The server's port.
    #[serde_inline_default(3306)]
    #[schemars(range(min = 1), extend("x-server" = true))]
    pub port: u16,
    /// Whether to use TLS, and how far to check the server. The default is verify-full with any of
    /// the TLS files, else the URL's mode, else prefer.
    pub ssl_mode: Option<SslMode>,
    #[serde(flatten)]
    pub tls: TlsFiles,
}

/// A managed queue in MySQL, or rows that queries find.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = sql_rules()))]
pub struct Mysql {
    #[serde(flatten)]
    pub connection: MysqlConnection,
    /// The name of a queue in the managed table, in place of any queries.
    #[schemars(length(min = 1, max = 200), extend("x-value" = "NAME"))]
    pub queue: Option<String>,
    #[serde(flatten)]
    pub queries: Queries,
    #[serde(flatten)]
    pub claims: ClaimScope,
    #[serde(flatten)]
    pub duplicates: Duplicates,
}

fn sql_rules() -> serde_json::Value {
    serde_json::json!([
        {
            "rule": "has(self.queue) != has(self.retrieveQuery)",
            "message": "give either queue or retrieveQuery",
        },
        url_or_host(),
    ])
}

pub(super) fn url_or_host() -> serde_json::Value {
    serde_json::json!({
        "rule": "!(has(self.url) && has(self.host))",
        "message": "give either url or host",
    })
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
    #[schemars(length(min = 1, max = 200), extend("x-value" = "NAME"))]
    pub queue: String,
}
