//! The collection `procx_claims`. Times come from the server's clock, as `$$NOW`.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::TryStreamExt;
use mongodb::bson::{Document, doc};

use super::connection::Server;
use crate::{
    Result,
    drivers::{
        Context,
        database::claims::{Claims, Ending, Hold, REMEMBERED, Ticket},
    },
};

const COLLECTION: &str = "procx_claims";
const VERSION: i32 = 1;

pub struct MongoClaims {
    server: Arc<Server>,
    /// What every `_id` of the scope begins with.
    prefix: String,
    context: Context,
}

impl MongoClaims {
    pub fn new(server: Arc<Server>, scope: &str, context: &Context) -> Self {
        let prefix = format!("{}/", scope.replace('%', "%25").replace('/', "%2F"));
        Self { server, prefix, context: context.clone() }
    }

    fn id(&self, ticket: &Ticket) -> String {
        format!("{}{}", self.prefix, ticket.name)
    }

    /// The claims of the scope whose `dueAt` compares in this way with `time`.
    fn due(&self, comparison: &str, time: Document) -> Document {
        let end = format!("{}0", self.prefix.trim_end_matches('/'));
        doc! {"_id": {"$gte": &self.prefix, "$lt": end}, "$expr": {comparison: ["$dueAt", time]}}
    }

    fn ours(&self, tickets: &[&Ticket]) -> Document {
        let ids: Vec<_> = tickets.iter().map(|ticket| self.id(ticket)).collect();
        let tokens: Vec<_> = tickets.iter().map(|ticket| &ticket.token).collect();
        doc! {"_id": {"$in": ids}, "token": {"$in": tokens}}
    }

    async fn find(&self, filter: Document, projection: Document) -> Result<Vec<Document>> {
        let found = self.server.run(|database| async move {
            database
                .collection(COLLECTION)
                .find(filter)
                .projection(projection)
                .await?
                .try_collect()
                .await
        });
        found.await
    }

    /// The attempts of the claims that are ours, by token.
    async fn attempts(&self, tickets: &[&Ticket]) -> Result<HashMap<String, u32>> {
        let claims = self.find(self.ours(tickets), doc! {"token": 1, "attempts": 1}).await?;
        let entry = |claim: Document| Some((claim.get_str("token").ok()?.into(), attempts(&claim)));
        Ok(claims.into_iter().filter_map(entry).collect())
    }

    /// Returns how many claims the updates found.
    async fn update(&self, updates: Vec<Document>) -> Result<usize> {
        let answer = self.server.command(doc! {"update": COLLECTION, "updates": updates}).await?;
        Ok(answer.get_i32("n").unwrap_or(0) as usize)
    }

    async fn delete(&self, filter: Document) -> Result<()> {
        self.server
            .command(doc! {"delete": COLLECTION, "deletes": [{"q": filter, "limit": 0}]})
            .await
            .map(drop)
    }
}

#[async_trait]
impl Claims for MongoClaims {
    async fn holds(&self) -> Result<Vec<Hold>> {
        let projection = doc! {
            "attempts": 1, "token": 1, "worker": 1,
            "remaining": {"$subtract": ["$dueAt", "$$NOW"]},
            "age": {"$subtract": ["$$NOW", "$claimedAt"]},
        };
        let hold = |claim: Document| {
            let millis = |name| claim.get_i64(name).unwrap_or(0).max(0).unsigned_abs();
            let worker = claim.get_str("token").and(claim.get_str("worker")).ok();
            Some(Hold {
                name: claim.get_str("_id").ok()?.strip_prefix(&self.prefix)?.into(),
                attempts: attempts(&claim),
                runner: worker.map(|worker| (worker.into(), millis("age") / 1000)),
                remaining: Duration::from_millis(millis("remaining")),
            })
        };
        let claims = self.find(self.due("$gt", later(Duration::ZERO)), projection).await?;
        Ok(claims.into_iter().filter_map(hold).collect())
    }

    async fn take(&self, tickets: &[Ticket]) -> Result<HashMap<String, u32>> {
        let upsert = |ticket: &Ticket| {
            let ours = doc! {
                "_id": "$_id",
                "version": VERSION,
                "token": &ticket.token,
                "worker": {"$literal": &self.context.worker_id},
                "attempts": {"$add": [{"$ifNull": ["$attempts", 0]}, 1]},
                "claimedAt": "$$NOW",
                "dueAt": later(self.context.lease),
            };
            // A missing time sorts before every date.
            let claim = doc! {"$cond": [{"$lte": ["$dueAt", "$$NOW"]}, ours, "$$ROOT"]};
            doc! {"q": {"_id": self.id(ticket)}, "u": [{"$replaceWith": claim}], "upsert": true}
        };
        self.update(tickets.iter().map(upsert).collect()).await?;
        self.attempts(&tickets.iter().collect::<Vec<_>>()).await
    }

    async fn renew(&self, tickets: &[&Ticket]) -> Result<HashSet<String>> {
        let extend = doc! {"q": self.ours(tickets), "u": [{"$set": {"dueAt": later(self.context.lease)}}], "multi": true};
        if self.update(vec![extend]).await? == tickets.len() {
            return Ok(tickets.iter().map(|ticket| ticket.token.clone()).collect());
        }
        Ok(self.attempts(tickets).await?.into_keys().collect())
    }

    async fn end(&self, endings: &[(&Ticket, Ending)]) -> Result<()> {
        let (forgotten, resting) = Ending::sort(endings);
        let rest = |(ticket, delay, refund): (&Ticket, Duration, u8)| {
            let attempts = doc! {"$subtract": ["$attempts", i32::from(refund)]};
            let set = doc! {"token": null, "attempts": attempts, "dueAt": later(delay)};
            doc! {"q": self.ours(&[ticket]), "u": [{"$set": set}]}
        };
        if !resting.is_empty() {
            self.update(resting.into_iter().map(rest).collect()).await?;
        }
        if forgotten.is_empty() { Ok(()) } else { self.delete(self.ours(&forgotten)).await }
    }

    async fn sweep(&self) -> Result<()> {
        self.delete(self.due("$lt", doc! {"$subtract": ["$$NOW", REMEMBERED.as_millis() as i64]}))
            .await
    }
}

fn later(delay: Duration) -> Document {
    doc! {"$add": ["$$NOW", delay.as_millis() as i64]}
}

fn attempts(claim: &Document) -> u32 {
    claim.get_i32("attempts").unwrap_or(0).max(0).unsigned_abs()
}
