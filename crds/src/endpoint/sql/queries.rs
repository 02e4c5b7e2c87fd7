use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::statement::{Statement, Syntax};
use crate::Endpoint;

/// The user's own SQL or CQL.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Queries {
    /// The query that finds jobs. It returns one column, the payload, or a key and the payload.
    #[schemars(length(min = 1))]
    pub retrieve_query: Option<String>,
    /// The retrieve query's parameters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern("^[^,]*$")))]
    pub retrieve_params: Vec<String>,
    /// The retrieve query returns a key as its first column and the payload as its second.
    #[serde(default)]
    pub query_key: bool,
    /// The query to run when a job has succeeded.
    pub clear_query: Option<String>,
    /// The clear query's parameters. One that is {{key}} becomes the job's key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern("^[^,]*$")))]
    pub clear_params: Vec<String>,
    /// The query to run when an attempt has failed.
    pub fail_query: Option<String>,
    /// The fail query's parameters. One that is {{key}} becomes the job's key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern("^[^,]*$")))]
    pub fail_params: Vec<String>,
    /// A query that returns the number of jobs, in place of a count of the retrieve query's rows.
    pub count_query: Option<String>,
    /// The count query's parameters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern("^[^,]*$")))]
    pub count_params: Vec<String>,
}

/// Names the set of claims that workers share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimScope {
    /// Workers with the same scope never run one key at once. The default is a hash of the clear
    /// query, or of the retrieve query if there is none.
    #[schemars(length(max = 200), extend("x-value" = "NAME"))]
    pub claim_scope: Option<String>,
}

/// Consent to run several workers where they cannot claim jobs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Duplicates {
    /// Allow a resource more than one replica although jobs cannot be claimed, so that a job may
    /// run on several at once.
    #[serde(default)]
    pub accept_duplicates: bool,
}

impl Queries {
    fn claim_by_themselves(&self, syntax: Syntax) -> bool {
        self.retrieve_query.as_ref().is_some_and(|query| Statement::parse(query, syntax).writes())
    }

    fn can_be_claimed(&self, syntax: Syntax) -> bool {
        self.retrieve_query.is_none() || self.query_key || self.claim_by_themselves(syntax)
    }

    fn can_be_counted(&self, syntax: Syntax) -> bool {
        self.count_query.is_some() || !self.claim_by_themselves(syntax)
    }
}

impl Endpoint {
    /// Whether several replicas may work on it at once. False for a database or a Centauri channel
    /// whose jobs cannot be claimed, unless the user accepts duplicates.
    pub fn can_be_shared(&self) -> bool {
        let (claims, consent) = match self {
            Self::Postgres(block) => {
                (block.queries.can_be_claimed(Syntax::Postgres), &block.duplicates)
            }
            Self::Mysql(block) => (block.queries.can_be_claimed(Syntax::Mysql), &block.duplicates),
            Self::AwsDynamo(block) => (block.claims_table.is_some(), &block.duplicates),
            Self::Cassandra(block) => (false, &block.duplicates),
            Self::Centauri(block) => (false, &block.duplicates),
            _ => return true,
        };
        claims || consent.accept_duplicates
    }

    /// Whether a watcher in a pod of its own can count its jobs.
    pub fn can_be_counted(&self) -> bool {
        match self {
            Self::Postgres(block) => block.queries.can_be_counted(Syntax::Postgres),
            Self::Mysql(block) => block.queries.can_be_counted(Syntax::Mysql),
            Self::GcpPubsub(_) | Self::Local(_) | Self::RedisPubsub(_) | Self::Sqlite(_) => false,
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn knows_what_can_be_shared_and_counted() {
        let select = "SELECT id, work FROM t WHERE state = 'returning' FOR UPDATE SKIP LOCKED";
        let update = "WITH j AS (UPDATE t SET s = 1 RETURNING work) SELECT * FROM j";
        let cases: [(Value, bool, bool); 9] = [
            (json!({"postgres": {"queue": "q"}}), true, true),
            (json!({"postgres": {"retrieveQuery": select, "queryKey": true}}), true, true),
            (json!({"postgres": {"retrieveQuery": select}}), false, true),
            (json!({"mysql": {"retrieveQuery": select, "acceptDuplicates": true}}), true, true),
            (json!({"postgres": {"retrieveQuery": update}}), true, false),
            (json!({"postgres": {"retrieveQuery": update, "countQuery": "SELECT 1"}}), true, true),
            (json!({"mysql": {"retrieveQuery": "-- next\ncall next_job()"}}), true, false),
            (json!({"cassandra": {"retrieveQuery": select, "queryKey": true}}), false, true),
            (json!({"awsDynamo": {"retrieveQuery": select, "claimsTable": "c"}}), true, true),
        ];
        for (block, shared, counted) in cases {
            let endpoint: Endpoint = serde_json::from_value(block.clone()).unwrap();
            assert_eq!(endpoint.can_be_shared(), shared, "{block}");
            assert_eq!(endpoint.can_be_counted(), counted, "{block}");
        }
    }
}
