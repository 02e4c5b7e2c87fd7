//! The claims table. DynamoDB has no clock to offer, so times are the workers' own.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use async_trait::async_trait;
use aws_sdk_dynamodb::{
    Client,
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
    types::{
        AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType, ReturnValue,
        ScalarAttributeType, TableStatus,
    },
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{CONDITION_FAILED, NOT_FOUND, item::Item};
use crate::{
    Error, Result,
    drivers::{
        Context, aws,
        database::claims::{Claims, Ending, Hold, REMEMBERED, Ticket},
        link::{Link, within},
    },
};

const FLAG: &str = "aws-dynamo-claims-table";
const VERSION: u8 = 1;
const AT_ONCE: usize = 16;
const CREATION: Duration = Duration::from_secs(120);
const OURS: &str = "claimToken = :token";

pub struct DynamoClaims {
    link: Arc<Link<Client>>,
    table: String,
    scope: String,
    context: Context,
}

/// What came of a conditional write.
enum Written<T> {
    Yes(T),
    ConditionFailed,
    NoTable,
}

type Values = Vec<(&'static str, AttributeValue)>;

impl DynamoClaims {
    pub fn new(link: Arc<Link<Client>>, table: &str, scope: String, context: &Context) -> Self {
        Self { link, table: table.into(), scope, context: context.clone() }
    }

    fn key(&self, name: &str) -> Option<Item> {
        Some(Item::from([("scope".into(), text(&self.scope)), ("name".into(), text(name))]))
    }

    /// Returns the attributes that it set.
    async fn update(
        &self,
        name: &str,
        change: &str,
        condition: &str,
        values: Values,
    ) -> Result<Written<Item>> {
        let written = self.link.run(|client| async move {
            let request = client.update_item().table_name(&self.table).set_key(self.key(name));
            let request = request.update_expression(change).condition_expression(condition);
            let request = request
                .set_expression_attribute_values(named(values))
                .return_values(ReturnValue::UpdatedNew);
            written(request.send().await.map(|output| output.attributes.unwrap_or_default()))
        });
        written.await
    }

    async fn delete(&self, name: &str, condition: &str, values: Values) -> Result<()> {
        let written = self.link.run(|client| async move {
            let request = client.delete_item().table_name(&self.table).set_key(self.key(name));
            let request = request
                .condition_expression(condition)
                .set_expression_attribute_values(named(values));
            written(request.send().await)
        });
        written.await.map(drop)
    }

    /// The claims of the scope that pass `filter`, which compares with `:time`.
    async fn query(&self, filter: &str, time: u64) -> Result<Vec<Item>> {
        let found = self.link.run(|client| async move {
            let request = client.query().table_name(&self.table).consistent_read(true);
            let request = request
                .key_condition_expression("#scope = :scope")
                .expression_attribute_names("#scope", "scope");
            let values = vec![(":scope", text(&self.scope)), (":time", number(time))];
            let request =
                request.filter_expression(filter).set_expression_attribute_values(named(values));
            written(request.into_paginator().items().send().try_collect().await)
        });
        Ok(if let Written::Yes(items) = found.await? { items } else { Vec::new() })
    }

    async fn take_one(&self, ticket: &Ticket) -> Result<Written<Item>> {
        let change = "SET claimToken = :token, worker = :worker, claimedAt = :now, dueAt = :due, \
            formatVersion = :version ADD attempts :one";
        let values = vec![
            (":token", text(&ticket.token)),
            (":worker", text(&self.context.worker_id)),
            (":now", number(later(Duration::ZERO))),
            (":due", number(later(self.context.lease))),
            (":version", number(VERSION)),
            (":one", number(1)),
        ];
        self.update(&ticket.name, change, "attribute_not_exists(dueAt) OR dueAt <= :now", values)
            .await
    }

    async fn renew_one(&self, ticket: &Ticket) -> Result<Option<String>> {
        let values =
            vec![(":token", text(&ticket.token)), (":due", number(later(self.context.lease)))];
        let written = self.update(&ticket.name, "SET dueAt = :due", OURS, values).await?;
        Ok(matches!(written, Written::Yes(_)).then(|| ticket.token.clone()))
    }

    async fn end_one(&self, &(ticket, ending): &(&Ticket, Ending)) -> Result<()> {
        let mut values = vec![(":token", text(&ticket.token))];
        let Ending::Rest { delay, refund } = ending else {
            return self.delete(&ticket.name, OURS, values).await;
        };
        values.extend([(":due", number(later(delay))), (":refund", number(-i8::from(refund)))]);
        let change = "SET dueAt = :due REMOVE claimToken ADD attempts :refund";
        self.update(&ticket.name, change, OURS, values).await.map(drop)
    }

    /// Makes the table, or waits for the worker that is making it.
    async fn create(&self) -> Result<()> {
        let created = self.link.run(|client| async move {
            let mut request = client
                .create_table()
                .table_name(&self.table)
                .billing_mode(BillingMode::PayPerRequest);
            for (name, role) in [("scope", KeyType::Hash), ("name", KeyType::Range)] {
                let attribute = AttributeDefinition::builder()
                    .attribute_name(name)
                    .attribute_type(ScalarAttributeType::S);
                let key = KeySchemaElement::builder().attribute_name(name).key_type(role);
                request =
                    request.attribute_definitions(attribute.build().map_err(Error::permanent)?);
                request = request.key_schema(key.build().map_err(Error::permanent)?);
            }
            match request.send().await {
                Err(error) if error.code() != Some("ResourceInUseException") => {
                    Err(aws::error(error))
                }
                _ => Ok(()),
            }
        });
        created
            .await
            .map_err(|error| error.context(format_args!("-{FLAG}: cannot make {}", self.table)))?;
        loop {
            let description = self.link.run(|client| async move {
                written(client.describe_table().table_name(&self.table).send().await)
            });
            if let Written::Yes(output) = description.await?
                && output.table.and_then(|table| table.table_status) != Some(TableStatus::Creating)
            {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

#[async_trait]
impl Claims for DynamoClaims {
    async fn holds(&self) -> Result<Vec<Hold>> {
        let now = later(Duration::ZERO);
        let hold = |claim: Item| {
            let worker = string(&claim, "claimToken").and(string(&claim, "worker"));
            let seconds = now.saturating_sub(integer(&claim, "claimedAt")) / 1000;
            Some(Hold {
                name: string(&claim, "name")?,
                attempts: integer(&claim, "attempts") as u32,
                runner: worker.map(|worker| (worker, seconds)),
                remaining: Duration::from_millis(integer(&claim, "dueAt").saturating_sub(now)),
            })
        };
        Ok(self.query("dueAt > :time", now).await?.into_iter().filter_map(hold).collect())
    }

    async fn take(&self, tickets: &[Ticket]) -> Result<HashMap<String, u32>> {
        let take_all = || several(tickets.iter().map(|ticket| self.take_one(ticket)).collect());
        let mut answers = take_all().await?;
        if answers.iter().all(|answer| matches!(answer, Written::NoTable)) {
            within(CREATION, self.create()).await?;
            answers = take_all().await?;
        }
        let won = |(ticket, answer): (&Ticket, _)| match answer {
            Written::Yes(claim) => Some((ticket.token.clone(), integer(&claim, "attempts") as u32)),
            Written::ConditionFailed | Written::NoTable => None,
        };
        Ok(tickets.iter().zip(answers).filter_map(won).collect())
    }

    async fn renew(&self, tickets: &[&Ticket]) -> Result<HashSet<String>> {
        let tokens = several(tickets.iter().map(|ticket| self.renew_one(ticket)).collect()).await?;
        Ok(tokens.into_iter().flatten().collect())
    }

    async fn end(&self, endings: &[(&Ticket, Ending)]) -> Result<()> {
        several(endings.iter().map(|ending| self.end_one(ending)).collect()).await.map(drop)
    }

    async fn sweep(&self) -> Result<()> {
        const OLD: &str = "dueAt < :time";
        let limit = later(Duration::ZERO).saturating_sub(REMEMBERED.as_millis() as u64);
        let names: Vec<_> = self
            .query(OLD, limit)
            .await?
            .iter()
            .filter_map(|claim| string(claim, "name"))
            .collect();
        let deletions =
            names.iter().map(|name| self.delete(name, OLD, vec![(":time", number(limit))]));
        several(deletions.collect()).await.map(drop)
    }
}

async fn several<T>(calls: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(calls).buffered(AT_ONCE).try_collect().await
}

fn written<T, E>(result: Result<T, SdkError<E, HttpResponse>>) -> Result<Written<T>>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    result.map(Written::Yes).or_else(|error| match error.code() {
        Some(CONDITION_FAILED) => Ok(Written::ConditionFailed),
        Some(NOT_FOUND) => Ok(Written::NoTable),
        Some("ValidationException") => {
            let problem = "needs the string keys scope (partition) and name (sort)";
            Err(Error::setting(FLAG, format_args!("{problem}: {}", aws::error(error))))
        }
        _ => Err(aws::error(error)),
    })
}

/// Milliseconds since 1970.
fn later(delay: Duration) -> u64 {
    (SystemTime::now() + delay).duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn named(values: Values) -> Option<Item> {
    Some(values.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

fn text(text: &str) -> AttributeValue {
    AttributeValue::S(text.into())
}

fn number(number: impl ToString) -> AttributeValue {
    AttributeValue::N(number.to_string())
}

fn string(claim: &Item, name: &str) -> Option<String> {
    claim.get(name)?.as_s().ok().cloned()
}

fn integer(claim: &Item, name: &str) -> u64 {
    claim.get(name).and_then(|value| value.as_n().ok()?.parse().ok()).unwrap_or(0)
}
