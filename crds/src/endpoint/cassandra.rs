use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duplicates, Queries, TlsFiles};
use crate::Secret;

/// How to reach Cassandra.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CassandraConnection {
    /// Nodes as HOST or HOST:PORT, separated by commas; localhost if not given.
    #[schemars(extend("x-server" = true))]
    pub hosts: Option<String>,
    /// The user name.
    pub user: Option<String>,
    /// The password.
    pub password: Option<Secret>,
    /// The keyspace of tables that queries name without one.
    pub keyspace: Option<String>,
    /// The consistency level of every query.
    #[serde(default)]
    pub consistency: Consistency,
    /// Connect with TLS. Any of the TLS files implies it.
    #[serde(default)]
    pub enable_tls: bool,
    #[serde(flatten)]
    pub tls: TlsFiles,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Consistency {
    One,
    Two,
    Three,
    #[default]
    Quorum,
    All,
    LocalQuorum,
    EachQuorum,
    LocalOne,
}

/// Rows of a Cassandra table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.retrieveQuery)", "message": "retrieveQuery is required"}
]))]
pub struct Cassandra {
    #[serde(flatten)]
    pub connection: CassandraConnection,
    #[serde(flatten)]
    pub queries: Queries,
    #[serde(flatten)]
    pub duplicates: Duplicates,
}
