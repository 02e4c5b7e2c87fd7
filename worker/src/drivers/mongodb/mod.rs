//! Documents that a filter finds in a MongoDB collection.

mod claims;
mod command;
mod connection;
mod payload;

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use mongodb::bson::{Bson, Document, doc};
use procx_crds::endpoint::Mongodb;

use self::{claims::MongoClaims, command::Command, connection::Server};
use super::{
    Context,
    database::{
        claims::{scope, storable_name},
        rows::{self, Key, Outcome, Row, Table, Width, blame},
    },
};
use crate::{
    Result,
    queue::{Abilities, Queue},
};

pub const ABILITIES: &[&Abilities] = &[&rows::abilities("mongodb", true, "MongoDB 8")];

const RETRIEVE: &str = "mongo-retrieve-query";
const COUNT: &str = "mongo-count-query";

struct Documents {
    server: Arc<Server>,
    collection: String,
    filter: Document,
    data_path: Option<String>,
    count: Option<Document>,
    clear: Option<Command>,
    fail: Option<Command>,
}

pub fn open(settings: &Mongodb, context: &Context) -> Result<Arc<dyn Queue>> {
    let command = |flag, text: &Option<String>| {
        text.as_ref().map(|text| Command::read(flag, text)).transpose()
    };
    let documents = Documents {
        server: Arc::new(Server::new(&settings.connection)?),
        collection: settings.collection.clone(),
        data_path: settings.data_path.clone(),
        filter: command::filter(RETRIEVE, &settings.retrieve_query)?,
        count: settings
            .count_query
            .as_ref()
            .map(|text| command::filter(COUNT, text))
            .transpose()?,
        clear: command("mongo-clear-query", &settings.clear_query)?,
        fail: command("mongo-fail-query", &settings.fail_query)?,
    };
    let work = settings.clear_query.as_ref().unwrap_or(&settings.retrieve_query);
    let scope = scope(settings.claims.claim_scope.as_deref(), [settings.collection.as_str(), work]);
    let claims = MongoClaims::new(documents.server.clone(), &scope, context);
    Ok(rows::open(documents, Some(Box::new(claims)), ABILITIES[0]))
}

impl Documents {
    async fn find(
        &self,
        filter: Document,
        projection: Option<Document>,
        most: usize,
    ) -> Result<Vec<Document>> {
        let found = self.server.run(|database| async move {
            let collection = database.collection(&self.collection);
            let find = collection.find(filter).projection(projection.unwrap_or_default());
            find.limit(most as i64).batch_size(most as u32 + 1).await?.try_collect().await
        });
        found.await.map_err(|error| blame(RETRIEVE, error))
    }
}

#[async_trait]
impl Table for Documents {
    type Value = Bson;

    fn width(&self) -> Width {
        Width::Any
    }

    async fn check(&self) -> Result<()> {
        for command in [&self.clear, &self.fail].into_iter().flatten() {
            command.check(&self.server).await?;
        }
        Ok(())
    }

    async fn keys(&self, most: usize) -> Result<Option<Vec<Key<Bson>>>> {
        let documents = self.find(self.filter.clone(), Some(doc! {"_id": 1}), most).await?;
        Ok(Some(documents.iter().map(key).collect()))
    }

    async fn read(&self, keys: &[&Key<Bson>], _: usize) -> Result<Vec<Row<Bson>>> {
        let ids: Vec<_> = keys.iter().map(|key| &key.value).collect();
        let filter = doc! {"$and": [&self.filter, {"_id": {"$in": ids}}]};
        let row = |document: Document| Row {
            key: key(&document),
            payload: payload::of(document, self.data_path.as_deref()),
        };
        Ok(self.find(filter, None, keys.len()).await?.into_iter().map(row).collect())
    }

    async fn finish(&self, key: &Key<Bson>, outcome: Outcome) -> Result<()> {
        let Some(command) = outcome.choose(&self.clear, &self.fail) else { return Ok(()) };
        let answer = self.server.command(command.with_key(&key.value)).await;
        answer.map(drop).map_err(|error| blame(command.flag, error))
    }

    async fn count(&self) -> Result<Option<u64>> {
        let Some(filter) = &self.count else { return Ok(None) };
        let count = self.server.run(|database| async move {
            database.collection::<Document>(&self.collection).count_documents(filter.clone()).await
        });
        count.await.map(Some).map_err(|error| blame(COUNT, error))
    }
}

fn key(document: &Document) -> Key<Bson> {
    let id = document.get("_id").cloned().unwrap_or(Bson::Null);
    let mut key = Key::new(payload::text(&id).as_bytes(), id);
    // The number 1 and the string "1" are different documents.
    if !matches!(key.value, Bson::ObjectId(_)) {
        key.name = storable_name(&format!("{}:{}", key.value.element_type() as u8, key.id));
    }
    key
}
