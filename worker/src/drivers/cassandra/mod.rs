//! Rows that a CQL query finds. Cassandra has no claims, so only this worker knows what it runs.

mod connection;
mod value;

use std::{collections::HashSet, ops::ControlFlow, sync::Arc};

use async_trait::async_trait;
use procx_crds::endpoint::{Cassandra, statement::Syntax};
use scylla::{response::PagingState, value::CqlValue};

use self::{
    connection::{Cluster, Columns},
    value::Parameter,
};
use super::{
    Context,
    database::{
        queries::QuerySet,
        rows::{self, Key, Outcome, Row, Table, Width},
    },
    link::Link,
};
use crate::{
    Result,
    queue::{Abilities, Queue},
};

pub const ABILITIES: &[&Abilities] =
    &[&rows::abilities("cassandra", false, "a stand-in that speaks CQL")];

const PREFIX: &str = "cassandra-";
const LARGEST_PAGE: usize = 1000;

struct CqlTable {
    link: Link<Arc<Cluster>>,
    queries: Arc<QuerySet>,
    limit: Option<usize>,
}

pub fn open(settings: &Cassandra, _: &Context) -> Result<Arc<dyn Queue>> {
    let mut queries = QuerySet::read(&settings.queries, PREFIX, Syntax::Standard)?;
    let retrieve = &mut queries.retrieve.statement;
    // Paging takes the place of a LIMIT, but not of one for each partition.
    let limit =
        if retrieve.find(0, &["PARTITION"]).is_none() { retrieve.take_limit() } else { None };
    let queries = Arc::new(queries);
    let link = connection::link(&settings.connection, queries.clone())?;
    Ok(rows::open(CqlTable { link, queries, limit }, None, ABILITIES[0]))
}

impl CqlTable {
    /// Shows `visit` the retrieve query's first `most` rows, or fewer if it has had enough.
    async fn scan(
        &self,
        most: usize,
        mut visit: impl FnMut(Row<Parameter>) -> bool + Send,
    ) -> Result<()> {
        let query = &self.queries.retrieve;
        let (mut left, mut position) = (most, PagingState::start());
        loop {
            let size = left.min(LARGEST_PAGE);
            let page = self
                .link
                .run(|cluster| async move { cluster.page(query, None, size, position).await });
            let (rows, next) = page.await?;
            for columns in rows {
                left -= 1;
                if visit(self.row(columns)?) || left == 0 {
                    return Ok(());
                }
            }
            match next {
                ControlFlow::Continue(next) => position = next,
                ControlFlow::Break(()) => return Ok(()),
            }
        }
    }

    fn row(&self, mut columns: Columns) -> Result<Row<Parameter>> {
        self.queries.check_columns(columns.len())?;
        let payload = columns.pop().flatten().map(value::bytes);
        let key = match columns.pop() {
            Some(key) => {
                let key = key.ok_or_else(|| self.queries.null_key())?;
                Key::new(&value::bytes(key.clone()), Parameter::Typed(key))
            }
            None => Key::of_payload(
                payload.as_deref().unwrap_or_default(),
                Parameter::Typed(CqlValue::Empty),
            ),
        };
        Ok(Row::new(key, payload))
    }
}

#[async_trait]
impl Table for CqlTable {
    type Value = Parameter;

    // Keys cannot be listed without their payloads.
    const LISTED: usize = 16;
    const COUNTED: usize = 1000;

    fn width(&self) -> Width {
        Width::of(self.queries.keyed, self.limit)
    }

    /// Connecting prepares every query.
    async fn check(&self) -> Result<()> {
        self.link.run(|_| async { Ok(()) }).await
    }

    async fn keys(&self, most: usize) -> Result<Option<Vec<Key<Parameter>>>> {
        let mut keys = Vec::new();
        let collect = |row: Row<_>| {
            keys.push(row.key);
            false
        };
        self.scan(most, collect).await?;
        Ok(Some(keys))
    }

    async fn read(&self, keys: &[&Key<Parameter>], depth: usize) -> Result<Vec<Row<Parameter>>> {
        let mut missing: HashSet<_> = keys.iter().map(|key| key.name.as_str()).collect();
        let mut rows = Vec::new();
        let collect = |row: Row<_>| {
            if missing.remove(row.key.name.as_str()) {
                rows.push(row);
            }
            missing.is_empty()
        };
        self.scan(depth, collect).await?;
        Ok(rows)
    }

    async fn finish(&self, key: &Key<Parameter>, outcome: Outcome) -> Result<()> {
        let Some(query) = self.queries.after(outcome) else { return Ok(()) };
        let page = self.link.run(|cluster| async move {
            cluster.page(query, Some(&key.value), 1, PagingState::start()).await
        });
        page.await.map(drop)
    }

    async fn count(&self) -> Result<Option<u64>> {
        let Some(query) = &self.queries.count else { return Ok(None) };
        let page = self.link.run(|cluster| async move {
            cluster.page(query, None, LARGEST_PAGE, PagingState::start()).await
        });
        let cells: Vec<_> =
            page.await?.0.into_iter().flatten().map(|cell| cell.map(value::bytes)).collect();
        query.whole_number(&cells).map(Some)
    }
}
