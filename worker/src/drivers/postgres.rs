//! PostgreSQL: the managed table, or the user's own queries.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use procx_crds::endpoint::{Postgres, PostgresConnection, SslMode};
use sqlx::{
    ConnectOptions, Row,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgRow, PgSslMode, types::Oid},
};
use tokio::{sync::watch, task::JoinSet};

use super::{
    Context,
    database::{
        rows,
        sql::{
            Backend, Dialect, Pool, Value, backend,
            managed::{self, Wakeups},
            server::{self, Modes},
        },
        url,
    },
};
use crate::{
    Error, Result,
    queue::{Abilities, Queue},
    tls::Pems,
};

const TESTED: &str = "PostgreSQL 18, also through PgBouncer";
pub const ABILITIES: &[&Abilities] = &[
    &managed::abilities("postgres (managed table)", TESTED),
    &rows::abilities("postgres (queries with a key)", true, TESTED),
    server::WITHOUT_KEY,
    server::SELF_CLAIMING,
];

const PREFIX: &str = "psql-";
const SCHEMES: &[&str] = &["postgres", "postgresql"];
/// Finds the jobs of which no notification comes, as behind a pooler.
const POLL: Duration = Duration::from_secs(1);
/// How long a listener may be silent before it must prove that it is still connected.
const SILENCE: Duration = Duration::from_secs(30);
const BYTEA: Oid = Oid(17);
const JSON: Oid = Oid(114);

pub fn open(settings: &Postgres, context: &Context) -> Result<Arc<dyn Queue>> {
    let Postgres { connection, queue, queries, claims, .. } = settings;
    let options = options(connection)?;
    let wakeups = notifications(options.clone(), queue.clone().unwrap_or_default());
    let modes = Modes { prefix: PREFIX, abilities: ABILITIES, queue, queries, claims };
    let pool =
        Pool::new(Dialect::Postgres, move || backend::connect::<sqlx::Postgres>(options.clone()));
    server::open(pool, modes, wakeups, context)
}

fn options(connection: &PostgresConnection) -> Result<PgConnectOptions> {
    let server = &connection.server;
    let mut options = match url::given(server, PREFIX, SCHEMES)? {
        Some(url) => url.parse().map_err(|_| url::unreadable(PREFIX, SCHEMES))?,
        None => PgConnectOptions::new_without_pgpass()
            .host(server.host.as_deref().unwrap_or("localhost"))
            .port(connection.port)
            .ssl_mode(PgSslMode::Disable),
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
    if options.get_application_name().is_none() {
        options = options.application_name("procx");
    }
    // PgBouncer refuses the first as a startup parameter, and may not keep prepared statements.
    let options = options.extra_float_digits(None).statement_cache_capacity(0);
    with_tls(options.disable_statement_logging(), connection)
}

fn with_tls(
    mut options: PgConnectOptions,
    connection: &PostgresConnection,
) -> Result<PgConnectOptions> {
    let read = |flag, path: &Option<String>| {
        let read = |path| {
            std::fs::read(path)
                .map_err(|error| Error::setting(flag, format_args!("cannot read {path}: {error}")))
        };
        path.as_ref().map(read).transpose()
    };
    let authority = read("psql-tls-root-cert", &connection.tls_root_cert)?;
    match (read("psql-tls-cert", &connection.tls_cert)?, read("psql-tls-key", &connection.tls_key)?)
    {
        (Some(certificate), Some(key)) => {
            options = options.ssl_client_cert_from_pem(certificate).ssl_client_key_from_pem(key);
        }
        (None, None) => {}
        _ => return Err(Error::setting("psql-tls-cert", "goes together with -psql-tls-key")),
    }
    if let Some(mode) =
        server::ssl_mode(connection.ssl_mode, authority.is_some(), connection.tls_cert.is_some())
    {
        options = options.ssl_mode(match mode {
            SslMode::Disable => PgSslMode::Disable,
            SslMode::Allow => PgSslMode::Allow,
            SslMode::Prefer => PgSslMode::Prefer,
            SslMode::Require => PgSslMode::Require,
            SslMode::VerifyCa => PgSslMode::VerifyCa,
            SslMode::VerifyFull => PgSslMode::VerifyFull,
        });
    }
    let verifies = matches!(options.get_ssl_mode(), PgSslMode::VerifyCa | PgSslMode::VerifyFull);
    Ok(match authority {
        Some(pem) => options.ssl_root_cert_from_pem(pem),
        None if verifies && !server::url_names_authority(&connection.server) => {
            options.ssl_root_cert_from_pem(Pems::default().roots_pem()?.into())
        }
        None => options,
    })
}

/// Starts a listener at the first wait. It ends with the queue.
fn notifications(options: PgConnectOptions, queue: String) -> Wakeups {
    let listener = OnceLock::new();
    let listen = move |news: &watch::Sender<()>| {
        listener.get_or_init(|| {
            let (options, queue, news) = (options.clone(), queue.clone(), news.clone());
            JoinSet::from_iter([async move {
                loop {
                    if let Err(error) = listen(&options, &queue, &news).await {
                        tracing::debug!("polling until notifications work again: {error}");
                    }
                    tokio::time::sleep(POLL).await;
                }
            }])
        });
    };
    Wakeups { poll: POLL, listen: Box::new(listen) }
}

async fn listen(
    options: &PgConnectOptions,
    queue: &str,
    news: &watch::Sender<()>,
) -> sqlx::Result<()> {
    let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
    let mut listener = PgListener::connect_with(&pool.connect_lazy_with(options.clone())).await?;
    listener.eager_reconnect(false);
    listener.listen("procx_jobs").await?;
    // Jobs may have come while nobody listened.
    news.send_replace(());
    loop {
        match tokio::time::timeout(SILENCE, listener.try_recv()).await {
            Ok(received) => match received? {
                Some(notification) if notification.payload() == queue => news.send_replace(()),
                Some(_) => {}
                None => return Ok(()),
            },
            Err(_) => {
                let ping = sqlx::raw_sql("SELECT 1").execute(&mut listener);
                let Ok(answer) = tokio::time::timeout(SILENCE, ping).await else { return Ok(()) };
                answer?;
            }
        }
    }
}

impl Backend for sqlx::Postgres {
    const TITLE: &str = "PostgreSQL";

    /// Rows come only from scripts, and so as text.
    fn value(row: &PgRow, index: usize) -> sqlx::Result<Value> {
        let value = match sqlx::Column::type_info(row.column(index)).oid() {
            Some(BYTEA) => row
                .try_get_unchecked::<Option<Vec<u8>>, _>(index)?
                .map(|bytes| Value::Binary(bytes.into())),
            Some(JSON) => row.try_get_unchecked::<Option<_>, _>(index)?.map(Value::Json),
            _ => row.try_get_unchecked::<Option<_>, _>(index)?.map(Value::Text),
        };
        Ok(value.unwrap_or_default())
    }

    fn is_passing(answer: &dyn sqlx::error::DatabaseError) -> bool {
        let code = answer.code().unwrap_or_default();
        // PgBouncer has one code for everything.
        if code == "08P01" {
            return !["authentication failed", "no such"]
                .iter()
                .any(|text| answer.message().contains(text));
        }
        // 25006 comes from a primary that has become a standby.
        ["08", "25006", "40", "53", "55P03", "57", "58"].iter().any(|class| code.starts_with(class))
    }
}
