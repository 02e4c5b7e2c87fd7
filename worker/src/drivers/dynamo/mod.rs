//! Items that a PartiQL query finds in DynamoDB.

mod claims;
mod item;
mod partiql;

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use aws_sdk_dynamodb::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
    operation::execute_statement::ExecuteStatementError,
    types::AttributeValue,
};
use procx_crds::endpoint::AwsDynamo;

use self::{
    claims::DynamoClaims,
    item::{Item, Paths},
    partiql::{Select, Template},
};
use super::{
    Context, aws,
    database::{
        claims::{Claims, scope},
        rows::{self, Key, Outcome, Row, Table, Width},
    },
    link::Link,
};
use crate::{
    Error, ErrorKind, Result,
    queue::{Abilities, Queue},
};

const TESTED: &str = "ministack, a stand-in for AWS";
pub const ABILITIES: &[&Abilities] = &[
    &rows::abilities("aws-dynamo (with a claims table)", true, TESTED),
    &rows::abilities("aws-dynamo (without one)", false, TESTED),
];

const RETRIEVE: &str = "aws-dynamo-retrieve-query";
/// The items that one request looks at, and is billed for.
const PAGE: i32 = 1000;
/// The most partition keys that one `IN` may list.
const KEYS_A_READ: usize = 50;

struct Items {
    link: Arc<Link<Client>>,
    paths: Paths,
    retrieve: Select,
    count: Option<Select>,
    clear: Option<Template>,
    fail: Option<Template>,
}

pub fn open(settings: &AwsDynamo, context: &Context) -> Result<Arc<dyn Queue>> {
    let keyed = settings.key_path.is_some();
    let template = |flag, text: &Option<String>| {
        text.as_ref().map(|text| Template::read(flag, text, keyed)).transpose()
    };
    let count =
        settings.count_query.as_ref().map(|text| Select::read("aws-dynamo-count-query", text));
    let items = Items {
        link: Arc::new(aws::link(&settings.connection, Client::new)?),
        paths: Paths { key: settings.key_path.clone(), data: settings.data_path.clone() },
        retrieve: Select::read(RETRIEVE, &settings.retrieve_query)?,
        count: count.transpose()?,
        clear: template("aws-dynamo-clear-query", &settings.clear_query)?,
        fail: template("aws-dynamo-fail-query", &settings.fail_query)?,
    };
    let Some(table) = &settings.claims_table else {
        return Ok(rows::open(items, None, ABILITIES[1]));
    };
    if !keyed {
        return Err(Error::setting("aws-dynamo-claims-table", "needs -aws-dynamo-key-path"));
    }
    let work = settings.clear_query.as_ref().unwrap_or(&settings.retrieve_query);
    let scope = scope(settings.claims.claim_scope.as_deref(), [work.as_str()]);
    let claims: Box<dyn Claims> =
        Box::new(DynamoClaims::new(items.link.clone(), table, scope, context));
    Ok(rows::open(items, Some(claims), ABILITIES[0]))
}

impl Items {
    /// Passes `take` one page after another, until it has had enough. DynamoDB filters a page after
    /// reading it, so one may be empty although matches follow.
    async fn pages(
        &self,
        select: &Select,
        values: Vec<AttributeValue>,
        mut has_enough: impl FnMut(Vec<Item>) -> Result<bool> + Send,
    ) -> Result<()> {
        let mut token = None;
        loop {
            let page = self.link.run(|client| {
                let request = client.execute_statement().statement(select.to_string()).limit(PAGE);
                let request =
                    request.consistent_read(!select.uses_index()).set_next_token(token.take());
                let request = request.set_parameters((!values.is_empty()).then(|| values.clone()));
                async { request.send().await.map_err(|error| failure(select.flag, error)) }
            });
            let page = page.await?;
            token = page.next_token;
            if has_enough(page.items.unwrap_or_default())? || token.is_none() {
                return Ok(());
            }
        }
    }

    async fn find(
        &self,
        select: &Select,
        values: Vec<AttributeValue>,
        keys: &[&Key<AttributeValue>],
    ) -> Result<Vec<Row<AttributeValue>>> {
        let mut missing: HashSet<_> = keys.iter().map(|key| key.name.as_str()).collect();
        let mut rows = Vec::new();
        let collect = |items: Vec<Item>| {
            for item in &items {
                let row = self.paths.row(item)?;
                if missing.remove(row.key.name.as_str()) {
                    rows.push(row);
                }
            }
            Ok(missing.is_empty())
        };
        self.pages(select, values, collect).await?;
        Ok(rows)
    }
}

#[async_trait]
impl Table for Items {
    type Value = AttributeValue;

    // Every item read is billed, so reading stops at the first page that has enough.
    const LISTED: usize = 1;
    const COUNTED: usize = 1000;

    fn width(&self) -> Width {
        Width::of(self.paths.key.is_some(), None)
    }

    async fn keys(&self, most: usize) -> Result<Option<Vec<Key<AttributeValue>>>> {
        let mut keys = Vec::new();
        let collect = |items: Vec<Item>| {
            for item in &items {
                keys.push(self.paths.row(item)?.key);
            }
            Ok(keys.len() >= most)
        };
        self.pages(&self.retrieve, Vec::new(), collect).await?;
        Ok(Some(keys))
    }

    /// An index lags behind its table, so this asks the table itself.
    async fn read(
        &self,
        keys: &[&Key<AttributeValue>],
        _: usize,
    ) -> Result<Vec<Row<AttributeValue>>> {
        let everything = self.retrieve.on_the_table();
        let Some(attribute) = self.paths.key_attribute() else {
            return self.find(&everything, Vec::new(), keys).await;
        };
        let mut rows = Vec::new();
        for keys in keys.chunks(KEYS_A_READ) {
            let values = keys.iter().map(|key| key.value.clone()).collect();
            rows.extend(
                match self.find(&everything.among(attribute, keys.len()), values, keys).await {
                    // DynamoDB refuses a second condition on a key that the query already constrains.
                    Err(error) if error.kind() == ErrorKind::Settings => {
                        self.find(&everything, Vec::new(), keys).await?
                    }
                    found => found?,
                },
            );
        }
        Ok(rows)
    }

    async fn finish(&self, key: &Key<AttributeValue>, outcome: Outcome) -> Result<()> {
        let Some(template) = outcome.choose(&self.clear, &self.fail) else { return Ok(()) };
        let sent = self.link.run(|client| async move {
            let request = client.execute_statement().statement(template.to_string());
            match request.set_parameters(template.values(&key.value)).send().await {
                // As in SQL, a statement that matches nothing has not failed.
                Err(error) if error.code() != Some(CONDITION_FAILED) => {
                    Err(failure(template.flag, error))
                }
                _ => Ok(()),
            }
        });
        sent.await
    }

    async fn count(&self) -> Result<Option<u64>> {
        let Some(select) = &self.count else { return Ok(None) };
        let mut count = 0;
        let add = |items: Vec<Item>| {
            count += items.len();
            Ok(count >= Self::COUNTED)
        };
        self.pages(select, Vec::new(), add).await?;
        Ok(Some(count.min(Self::COUNTED) as u64))
    }
}

const CONDITION_FAILED: &str = "ConditionalCheckFailedException";
const NOT_FOUND: &str = "ResourceNotFoundException";

fn failure(flag: &str, error: SdkError<ExecuteStatementError>) -> Error {
    let is_the_statement = matches!(error.code(), Some("ValidationException" | NOT_FOUND));
    let error = aws::error(error);
    if is_the_statement { Error::setting(flag, error) } else { error }
}
