use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Secret;

/// How to reach MongoDB.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MongodbConnection {
    /// The server.
    #[schemars(extend("x-server" = true))]
    pub host: Option<String>,
    /// The password.
    pub password: Option<Secret>,
}

/// Documents of a MongoDB collection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mongodb {
    #[serde(flatten)]
    pub connection: MongodbConnection,
    /// The query that finds jobs.
    pub retrieve_query: String,
}
