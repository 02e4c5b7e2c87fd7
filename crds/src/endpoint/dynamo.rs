use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AwsConnection, ClaimScope, Duplicates};

/// Items of a DynamoDB table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.claimsTable) || has(self.keyPath)", "message": "claimsTable needs keyPath"}
]))]
pub struct AwsDynamo {
    #[serde(flatten)]
    pub connection: AwsConnection,
    /// Has no effect: the queries name their table.
    pub table: Option<String>,
    /// The PartiQL query that finds jobs.
    #[schemars(length(min = 1))]
    pub retrieve_query: String,
    /// Where an item's key is, such as id.S.
    pub key_path: Option<String>,
    /// Where an item's payload is, such as job.S; the whole item if not given.
    pub data_path: Option<String>,
    /// The statement to run when a job has succeeded. {{key}} is the item's key.
    pub clear_query: Option<String>,
    /// The statement to run when an attempt has failed. {{key}} is the item's key.
    pub fail_query: Option<String>,
    /// A query whose items are the number of jobs, in place of the retrieve query's.
    pub count_query: Option<String>,
    /// The table in which workers claim keys, so that several can share the items. It is made if
    /// missing.
    #[schemars(length(min = 3), extend("x-value" = "NAME"))]
    pub claims_table: Option<String>,
    #[serde(flatten)]
    pub claims: ClaimScope,
    #[serde(flatten)]
    pub duplicates: Duplicates,
}
