//! The user's SQL or CQL, checked as far as that is possible without a server.

use bytes::Bytes;
use procx_crds::endpoint::{
    Queries,
    statement::{Statement, Syntax},
};

use super::rows::{KEY, Outcome, blame};
use crate::{Error, Result};

/// One query and its parameters.
#[derive(Clone)]
pub struct Query {
    pub flag: String,
    pub statement: Statement,
    parameters: Vec<String>,
}

impl Query {
    /// The parameters, each made by `plain` unless it stands for the key.
    pub fn values<V: Clone>(&self, key: Option<&V>, plain: impl Fn(&str) -> V) -> Vec<V> {
        let value =
            |text: &String| key.filter(|_| text == KEY).cloned().unwrap_or_else(|| plain(text));
        self.parameters.iter().map(value).collect()
    }

    /// Reads all the cells of a count query's result.
    pub fn whole_number(&self, cells: &[Option<Bytes>]) -> Result<u64> {
        let number = match cells {
            [Some(digits)] => str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()),
            _ => None,
        };
        number.ok_or_else(|| Error::setting(&self.flag, "must return one whole number"))
    }

    pub fn blame(&self, error: Error) -> Error {
        blame(&self.flag, error)
    }
}

pub struct QuerySet {
    pub retrieve: Query,
    pub clear: Option<Query>,
    pub fail: Option<Query>,
    pub count: Option<Query>,
    pub keyed: bool,
    prefix: &'static str,
}

impl QuerySet {
    /// `prefix` begins the driver's flags, such as `psql-`.
    pub fn read(queries: &Queries, prefix: &'static str, syntax: Syntax) -> Result<Self> {
        let read = |role: &str, text: &Option<String>, parameters: &[String]| {
            let (flag, list) = (format!("{prefix}{role}-query"), format!("{prefix}{role}-params"));
            let Some(text) = text.as_ref().filter(|text| !text.trim().is_empty()) else {
                return Ok(None);
            };
            let statement = Statement::parse(text, syntax);
            let (wanted, given) = (statement.parameters(), parameters.len());
            let has_key = queries.query_key && matches!(role, "clear" | "fail");
            let problem = if text.contains(KEY) {
                format!("cannot hold {KEY}: write a placeholder, and put {KEY} in -{list}")
            } else if wanted != given {
                let hint = match syntax {
                    Syntax::Postgres if wanted < given => {
                        "; inside double quotes a shell replaces $1, so use single quotes"
                    }
                    _ => "",
                };
                format!("has {wanted} placeholders, but -{list} gives {given} values{hint}")
            } else if !has_key && parameters.iter().any(|text| text == KEY) {
                format!("is given {KEY}, which needs -{prefix}query-key and a clear or fail query")
            } else if parameters.iter().any(|text| text != KEY && text.contains(KEY)) {
                format!("in -{list}, {KEY} must be a whole value, with no space or text around it")
            } else {
                return Ok(Some(Query { flag, statement, parameters: parameters.to_vec() }));
            };
            Err(Error::setting(&flag, problem))
        };
        let retrieve = read("retrieve", &queries.retrieve_query, &queries.retrieve_params)?;
        let missing = || Error::setting(&format!("{prefix}retrieve-query"), "is required");
        Ok(Self {
            retrieve: retrieve.ok_or_else(missing)?,
            clear: read("clear", &queries.clear_query, &queries.clear_params)?,
            fail: read("fail", &queries.fail_query, &queries.fail_params)?,
            count: read("count", &queries.count_query, &queries.count_params)?,
            keyed: queries.query_key,
            prefix,
        })
    }

    pub fn after(&self, outcome: Outcome) -> Option<&Query> {
        outcome.choose(&self.clear, &self.fail)
    }

    /// The queries other than the retrieve query.
    pub fn others(&self) -> impl Iterator<Item = &Query> {
        [&self.clear, &self.fail, &self.count].into_iter().flatten()
    }

    /// Refuses a retrieve query that returns the wrong number of columns.
    pub fn check_columns(&self, columns: usize) -> Result<()> {
        if columns == 1 + usize::from(self.keyed) {
            return Ok(());
        }
        let problem = format!(
            "returns {columns} columns, but must return the payload alone, or with -{}query-key the key and the payload",
            self.prefix
        );
        Err(Error::setting(&self.retrieve.flag, problem))
    }

    pub fn null_key(&self) -> Error {
        Error::setting(&self.retrieve.flag, "returned a row whose key is NULL")
    }

    /// The default claim scope. Workers that clear rows in the same way do the same work, however
    /// they find it, so tuning the retrieve query keeps the claims.
    pub fn scope(&self, named: Option<&str>) -> String {
        let query = self.clear.as_ref().unwrap_or(&self.retrieve);
        let code = query.statement.tokens.iter().map(|token| &token.text);
        super::claims::scope(named, code.chain(&query.parameters).map(String::as_str))
    }
}
