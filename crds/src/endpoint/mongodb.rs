use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::{ClaimScope, DatabaseServer, TlsFiles, sql::url_or_host};

/// How to reach MongoDB.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MongodbConnection {
    #[serde(flatten)]
    pub server: DatabaseServer,
    /// The server's port.
    #[serde_inline_default(27017)]
    #[schemars(range(min = 1), extend("x-server" = true))]
    pub port: u16,
    /// The database that holds the user; the working database if not given.
    pub auth_source: Option<String>,
    /// Connect with TLS. Any of the TLS files implies it.
    #[serde(default)]
    pub enable_tls: bool,
    /// Accept any certificate from the server.
    #[serde(default)]
    pub tls_insecure: bool,
    #[serde(flatten)]
    pub tls: TlsFiles,
}

/// Documents of a MongoDB collection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [url_or_host()]))]
pub struct Mongodb {
    #[serde(flatten)]
    pub connection: MongodbConnection,
    /// The collection.
    #[schemars(length(min = 1))]
    pub collection: String,
    /// The filter that finds jobs, in Extended JSON.
    #[schemars(length(min = 1))]
    pub retrieve_query: String,
    /// The field that is the payload, such as job.input; the whole document if not given.
    pub data_path: Option<String>,
    /// The database command to run when a job has succeeded. {{key}} is the document's _id.
    pub clear_query: Option<String>,
    /// The database command to run when an attempt has failed. {{key}} is the document's _id.
    pub fail_query: Option<String>,
    /// A filter whose matches are the number of jobs, in place of the retrieve query's.
    pub count_query: Option<String>,
    #[serde(flatten)]
    pub claims: ClaimScope,
}
