//! MySQL: the managed table, or the user's own queries.

use std::{sync::Arc, time::Duration};

use procx_crds::endpoint::{Mysql, MysqlConnection, SslMode};
use sqlx::{
    Column, ConnectOptions, Row, TypeInfo, ValueRef,
    mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlRow, MySqlSslMode},
};

use super::{
    Context,
    database::{
        rows,
        sql::{
            Backend, Connection, Dialect, Pool, Value, backend,
            managed::{self, Wakeups},
            server::{self, Modes},
        },
        url,
    },
};
use crate::{
    Result,
    queue::{Abilities, Queue},
    tls::Pems,
};

const TESTED: &str = "MySQL 9";
pub const ABILITIES: &[&Abilities] = &[
    &managed::abilities("mysql (managed table)", TESTED),
    &rows::abilities("mysql (queries with a key)", true, TESTED),
    server::WITHOUT_KEY,
    server::SELF_CLAIMING,
];

const PREFIX: &str = "mysql-";
const SCHEMES: &[&str] = &["mysql", "mariadb"];
const POLL: Duration = Duration::from_millis(200);
/// Too many connections, a full disk, shutting down, a lock timeout or deadlock, read-only during a
/// failover, and a statement or connection that was ended.
const PASSING: &[u16] =
    &[1021, 1040, 1053, 1114, 1203, 1205, 1213, 1226, 1290, 1317, 1836, 1927, 3024, 4031];

pub fn open(settings: &Mysql, context: &Context) -> Result<Arc<dyn Queue>> {
    let Mysql { connection, queue, queries, claims, .. } = settings;
    let options = options(connection)?;
    let pool = Pool::new(Dialect::Mysql, move || connect(options.clone()));
    let modes = Modes { prefix: PREFIX, abilities: ABILITIES, queue, queries, claims };
    server::open(pool, modes, Wakeups::polling(POLL), context)
}

async fn connect(options: MySqlConnectOptions) -> Result<Box<dyn Connection>> {
    let mut connection = backend::connect::<sqlx::MySql>(options).await?;
    // The default level locks the gaps between rows, which would hold up the application's inserts.
    let setup = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET autocommit = 1";
    connection.script(setup.into()).await?;
    Ok(connection)
}

fn options(connection: &MysqlConnection) -> Result<MySqlConnectOptions> {
    let server = &connection.server;
    let mut options = match url::given(server, PREFIX, SCHEMES)? {
        Some(url) => url.parse().map_err(|_| url::unreadable(PREFIX, SCHEMES))?,
        None => MySqlConnectOptions::new()
            .host(server.host.as_deref().unwrap_or("localhost"))
            .port(connection.port),
    };
    if let Some(user) = &server.user {
        options = options.username(user);
    }
    if let Some(password) = &server.password {
        options = options.password(password.expose());
    }
    if let Some(database) = &server.database {
        options = options.database(database);
    }
    // The user's queries mean what they would in any other client.
    let options = options.pipes_as_concat(false).no_engine_substitution(false).timezone(None);
    with_tls(options.statement_cache_capacity(16).disable_statement_logging(), connection)
}

fn with_tls(
    mut options: MySqlConnectOptions,
    connection: &MysqlConnection,
) -> Result<MySqlConnectOptions> {
    let pems = Pems::read(&connection.tls, PREFIX)?;
    let has_authority = pems.authorities.is_some();
    if let Some(mode) =
        server::ssl_mode(connection.ssl_mode, has_authority, pems.identity.is_some())
    {
        options = options.ssl_mode(match mode {
            SslMode::Disable => MySqlSslMode::Disabled,
            SslMode::Allow | SslMode::Prefer => MySqlSslMode::Preferred,
            SslMode::Require => MySqlSslMode::Required,
            SslMode::VerifyCa => MySqlSslMode::VerifyCa,
            SslMode::VerifyFull => MySqlSslMode::VerifyIdentity,
        });
    }
    let verifies =
        matches!(options.get_ssl_mode(), MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity);
    if has_authority || verifies && !server::url_names_authority(&connection.server) {
        options = options.ssl_ca_from_pem(pems.roots_pem()?.into());
    }
    if let Some((certificate, key)) = pems.identity {
        options = options.ssl_client_cert_from_pem(certificate).ssl_client_key_from_pem(key);
    }
    Ok(options)
}

impl Backend for sqlx::MySql {
    const TITLE: &str = "MySQL";

    fn value(row: &MySqlRow, index: usize) -> sqlx::Result<Value> {
        let kind = row.column(index).type_info().name();
        Ok(match kind {
            _ if row.try_get_raw(index)?.is_null() => Value::Null,
            _ if kind.ends_with("INT") || kind == "BOOLEAN" => {
                Value::Integer(row.try_get_unchecked(index)?)
            }
            _ if kind.ends_with("UNSIGNED") || matches!(kind, "BIT" | "YEAR") => {
                let number: u64 = row.try_get_unchecked(index)?;
                number.try_into().map_or_else(|_| Value::Text(number.to_string()), Value::Integer)
            }
            _ if kind.ends_with("BLOB") || kind.ends_with("BINARY") => {
                Value::Binary(row.try_get_unchecked::<Vec<u8>, _>(index)?.into())
            }
            "FLOAT" | "DOUBLE" | "DATE" | "DATETIME" | "TIME" | "TIMESTAMP" | "GEOMETRY"
            | "VECTOR" => {
                let problem =
                    format!("returns a column of type {kind}; select it as CAST(… AS CHAR)");
                return Err(sqlx::Error::Decode(problem.into()));
            }
            "JSON" => Value::Json(row.try_get_unchecked(index)?),
            _ => Value::Text(row.try_get_unchecked(index)?),
        })
    }

    fn is_passing(answer: &dyn sqlx::error::DatabaseError) -> bool {
        answer
            .try_downcast_ref::<MySqlDatabaseError>()
            .is_some_and(|answer| PASSING.contains(&answer.number()))
    }
}
