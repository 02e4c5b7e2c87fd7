use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AwsConnection;

/// Items of a DynamoDB table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsDynamo {
    #[serde(flatten)]
    pub connection: AwsConnection,
    /// The query that finds jobs.
    pub retrieve_query: String,
}
