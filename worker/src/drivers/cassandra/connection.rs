//! A session with the user's queries prepared, and its errors.

use std::{collections::HashMap, ops::ControlFlow, sync::Arc, time::Duration};

use procx_crds::endpoint::{CassandraConnection, Consistency};
use scylla::{
    client::{
        execution_profile::ExecutionProfile, session::Session, session_builder::SessionBuilder,
    },
    errors::{DbError, ExecutionError, NewSessionError, PrepareError, RequestAttemptError},
    response::PagingState,
    statement::{self, prepared::PreparedStatement},
    value::{CqlValue, Row},
};

use super::{PREFIX, value::Parameter};
use crate::{
    Error, Result,
    drivers::{
        database::queries::{Query, QuerySet},
        link::Link,
    },
    error::with_causes,
    tls::{Pems, connection_failure},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub type Columns = Vec<Option<CqlValue>>;

pub struct Cluster {
    session: Session,
    /// By flag.
    prepared: HashMap<String, PreparedStatement>,
}

pub fn link(
    connection: &CassandraConnection,
    queries: Arc<QuerySet>,
) -> Result<Link<Arc<Cluster>>> {
    let hosts = connection.hosts.as_deref().unwrap_or("localhost").split(',').map(str::trim);
    let profile = ExecutionProfile::builder().consistency(level(connection.consistency)).build();
    let mut builder = SessionBuilder::new()
        .known_nodes(hosts.filter(|host| !host.is_empty()))
        .connection_timeout(CONNECT_TIMEOUT)
        .fetch_schema_metadata(false)
        .default_execution_profile_handle(profile.into_handle());
    if let Some(user) = &connection.user {
        builder = builder
            .user(user, connection.password.as_ref().map_or("", |password| password.expose()));
    }
    if let Some(keyspace) = &connection.keyspace {
        builder = builder.use_keyspace(keyspace, true);
    }
    if connection.enable_tls || connection.tls != Default::default() {
        builder = builder
            .tls_context(Some(Arc::new(Pems::read(&connection.tls, PREFIX)?.client_config()?)));
    }
    Ok(Link::new(move || connect(builder.clone(), queries.clone())))
}

async fn connect(builder: SessionBuilder, queries: Arc<QuerySet>) -> Result<Arc<Cluster>> {
    let session = builder.build().await.map_err(no_session)?;
    let mut prepared = HashMap::new();
    for query in [&queries.retrieve].into_iter().chain(queries.others()).collect::<Vec<_>>() {
        let statement = session.prepare(query.statement.to_string()).await;
        let statement = statement.map_err(|error| query.blame(failure(error.into())))?;
        // A parameter of the wrong type should stop the worker before it has run a job.
        values(query, &statement, Some(&Parameter::Typed(CqlValue::Empty)))?;
        prepared.insert(query.flag.clone(), statement);
    }
    let columns = prepared[&queries.retrieve.flag].get_current_result_set_col_specs().get().len();
    queries.check_columns(columns)?;
    Ok(Arc::new(Cluster { session, prepared }))
}

impl Cluster {
    /// Runs a query for one page of rows, and says where the next begins.
    pub async fn page(
        &self,
        query: &Query,
        key: Option<&Parameter>,
        size: usize,
        position: PagingState,
    ) -> Result<(Vec<Columns>, ControlFlow<(), PagingState>)> {
        let mut statement = self.prepared[&query.flag].clone();
        statement.set_page_size(size as i32);
        let page = self
            .session
            .execute_single_page(&statement, values(query, &statement, key)?, position)
            .await;
        let (result, next) = page.map_err(|error| query.blame(failure(error)))?;
        let mut rows = Vec::new();
        if result.is_rows() {
            let result = result.into_rows_result().map_err(Error::permanent)?;
            for row in result.rows::<Row>().map_err(Error::permanent)? {
                rows.push(row.map_err(Error::permanent)?.columns);
            }
        }
        Ok((rows, next.into_paging_control_flow()))
    }
}

fn values(
    query: &Query,
    statement: &PreparedStatement,
    key: Option<&Parameter>,
) -> Result<Vec<CqlValue>> {
    let parameters = query.values(key, |text| Parameter::Text(text.into()));
    let columns = statement.get_variable_col_specs();
    let value = |(parameter, column): (Parameter, &scylla::frame::response::result::ColumnSpec)| {
        parameter.for_column(column.typ()).ok_or_else(|| {
            let problem =
                format_args!("the parameter for {} is not a {:?}", column.name(), column.typ());
            Error::setting(&query.flag, problem)
        })
    };
    parameters.into_iter().zip(columns.iter()).map(value).collect()
}

fn level(consistency: Consistency) -> statement::Consistency {
    match consistency {
        Consistency::One => statement::Consistency::One,
        Consistency::Two => statement::Consistency::Two,
        Consistency::Three => statement::Consistency::Three,
        Consistency::Quorum => statement::Consistency::Quorum,
        Consistency::All => statement::Consistency::All,
        Consistency::LocalQuorum => statement::Consistency::LocalQuorum,
        Consistency::EachQuorum => statement::Consistency::EachQuorum,
        Consistency::LocalOne => statement::Consistency::LocalOne,
    }
}

fn no_session(error: NewSessionError) -> Error {
    let line = format!("Cassandra: {}", with_causes(&error));
    // The client reports these several layers deep, in types that it keeps to itself.
    let is_refusal = line.to_lowercase().contains("authentication");
    match error {
        NewSessionError::EmptyKnownNodesList => Error::setting("cassandra-hosts", "names no host"),
        NewSessionError::UseKeyspaceError(_) if line.contains("does not exist") => {
            Error::setting("cassandra-keyspace", line)
        }
        _ if is_refusal => Error::permanent(line),
        _ => connection_failure(line),
    }
}

fn failure(error: ExecutionError) -> Error {
    let attempt = match &error {
        ExecutionError::LastAttemptError(attempt)
        | ExecutionError::PrepareError(PrepareError::AllAttemptsFailed {
            first_attempt: attempt,
        }) => Some(attempt),
        _ => None,
    };
    let line = format!("Cassandra: {error}");
    match attempt {
        Some(RequestAttemptError::DbError(DbError::SyntaxError | DbError::Invalid, message)) => {
            Error::refused(format_args!("Cassandra: {message}"))
        }
        Some(RequestAttemptError::DbError(
            DbError::Unauthorized | DbError::AuthenticationError,
            _,
        )) => Error::permanent(line),
        _ if matches!(error, ExecutionError::BadQuery(_)) => Error::refused(line),
        _ => Error::transient(line),
    }
}
