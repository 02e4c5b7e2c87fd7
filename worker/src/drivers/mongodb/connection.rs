//! Reaching MongoDB, and sorting its errors.

use std::{
    fs::File,
    os::{fd::AsRawFd, unix::fs::FileExt},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use mongodb::{
    Client, Database,
    bson::Document,
    error::ErrorKind,
    options::{ClientOptions, ConnectionString, ReadPreference, ServerAddress, Tls, TlsOptions},
};
use procx_crds::endpoint::MongodbConnection;

use crate::{
    Error, Result,
    drivers::{database::url, link::Link},
    tls::{Pems, connection_failure},
};

const PREFIX: &str = "mongo-";
const SCHEMES: &[&str] = &["mongodb", "mongodb+srv"];
const SELECTION_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTIONS: u32 = 5;
/// Network trouble, elections, shutdowns, timeouts and write conflicts.
const PASSING: &[i32] =
    &[6, 7, 50, 64, 89, 91, 112, 133, 189, 262, 9001, 10107, 11600, 11601, 11602, 13435, 13436];

pub struct Server(Link<Database>);

impl Server {
    pub fn new(connection: &MongodbConnection) -> Result<Self> {
        let url = url::given(&connection.server, PREFIX, SCHEMES)?;
        let url = url
            .map(ConnectionString::parse)
            .transpose()
            .map_err(|_| url::unreadable(PREFIX, SCHEMES))?;
        let named =
            connection.server.database.clone().or_else(|| url.as_ref()?.default_database.clone());
        let database = named.ok_or_else(|| Error::setting("mongo-database", "is required"))?;
        let (hosts, pems) = (hosts(connection)?, Pems::read(&connection.tls, PREFIX)?);
        let shared = Arc::new((connection.clone(), url, hosts, pems, database));
        Ok(Self(Link::new(move || {
            let shared = shared.clone();
            async move {
                let (connection, url, hosts, pems, database) = &*shared;
                let options = match url {
                    Some(url) => ClientOptions::parse(url.clone()).await.map_err(failure)?,
                    None => ClientOptions::builder().hosts(hosts.clone()).build(),
                };
                Ok(client(options, connection, pems, database)?.database(database))
            }
        })))
    }

    pub async fn run<T, F>(&self, exchange: impl FnOnce(Database) -> F) -> Result<T>
    where
        F: Future<Output = mongodb::error::Result<T>>,
    {
        self.0.run(|database| async { exchange(database).await.map_err(failure) }).await
    }

    /// Runs a command. MongoDB reports a failed write inside a successful answer.
    pub async fn command(&self, command: Document) -> Result<Document> {
        let answer =
            self.run(|database| async move { database.run_command(command).await }).await?;
        let write_error =
            answer.get_array("writeErrors").ok().and_then(|errors| errors.first()?.as_document());
        match write_error.or(answer.get_document("writeConcernError").ok()) {
            Some(error) => Err(refusal(
                error.get_i32("code").unwrap_or(0),
                error.get_str("errmsg").unwrap_or(""),
            )),
            None => Ok(answer),
        }
    }
}

fn hosts(connection: &MongodbConnection) -> Result<Vec<ServerAddress>> {
    let address = |host: &str| match ServerAddress::parse(host.trim()) {
        Ok(ServerAddress::Tcp { host, port }) => {
            Ok(ServerAddress::Tcp { host, port: port.or(Some(connection.port)) })
        }
        Ok(socket) => Ok(socket),
        Err(_) => {
            Err(Error::setting("mongo-host", "must be HOST or HOST:PORT; a URL goes in -mongo-url"))
        }
    };
    connection.server.host.as_deref().unwrap_or("localhost").split(',').map(address).collect()
}

fn client(
    mut options: ClientOptions,
    connection: &MongodbConnection,
    pems: &Pems,
    database: &str,
) -> Result<Client> {
    let server = &connection.server;
    if server.user.is_some() || options.credential.is_some() {
        let credential = options.credential.get_or_insert_default();
        credential.username = server.user.clone().or(credential.username.take());
        credential.password = server
            .password
            .as_ref()
            .map(|password| password.expose().into())
            .or(credential.password.take());
        let fallback = server.user.as_ref().map(|_| database.to_owned());
        credential.source =
            connection.auth_source.clone().or(credential.source.take()).or(fallback);
    }
    options.app_name.get_or_insert_with(|| "procx".into());
    options.max_pool_size.get_or_insert(CONNECTIONS);
    options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
    // A secondary could still show a document that has been cleared.
    options.selection_criteria = Some(ReadPreference::Primary.into());
    let wants_tls =
        connection.enable_tls || connection.tls_insecure || connection.tls != Default::default();
    let mut tls = match options.tls.take() {
        Some(Tls::Enabled(tls)) => tls,
        _ if wants_tls => TlsOptions::default(),
        _ => return Client::with_options(options).map_err(failure),
    };
    // The client takes only files, with a certificate and its key in one, and reads them at once.
    let mut files = Vec::new();
    if pems.authorities.is_some() || tls.ca_file_path.is_none() {
        tls.ca_file_path = Some(nameless(pems.roots_pem()?.as_bytes(), &mut files)?);
    }
    if let Some((certificate, key)) = &pems.identity {
        tls.cert_key_file_path =
            Some(nameless(&[certificate, &b"\n"[..], key].concat(), &mut files)?);
    }
    if connection.tls_insecure {
        tls.allow_invalid_certificates = Some(true);
    }
    options.tls = Some(Tls::Enabled(tls));
    Client::with_options(options).map_err(failure)
}

/// A path for `contents` that lasts as long as `files`.
fn nameless(contents: &[u8], files: &mut Vec<File>) -> Result<PathBuf> {
    // A container may have no writable folder.
    #[cfg(target_os = "linux")]
    let (folder, file) = {
        use nix::sys::memfd::{MFdFlags, memfd_create};
        ("/proc/self/fd", memfd_create("procx", MFdFlags::MFD_CLOEXEC).map(File::from))
    };
    #[cfg(not(target_os = "linux"))]
    let (folder, file) = ("/dev/fd", tempfile::tempfile());
    let file = file.map_err(Error::permanent)?;
    file.write_all_at(contents, 0).map_err(Error::permanent)?;
    let path = format!("{folder}/{}", file.as_raw_fd());
    files.push(file);
    Ok(path.into())
}

fn refusal(code: i32, message: &str) -> Error {
    const UNAUTHORIZED: i32 = 13;
    let line = format!("MongoDB: {message} [{code}]");
    match code {
        UNAUTHORIZED => Error::permanent(line),
        _ if PASSING.contains(&code) => Error::transient(line),
        _ => Error::refused(line),
    }
}

fn failure(error: mongodb::error::Error) -> Error {
    let line = format!("MongoDB: {}", error.kind);
    match &*error.kind {
        ErrorKind::Command(answer) => refusal(answer.code, &answer.message),
        ErrorKind::Io(_)
        | ErrorKind::ServerSelection { .. }
        | ErrorKind::ConnectionPoolCleared { .. }
        | ErrorKind::DnsResolve { .. }
        | ErrorKind::Shutdown => connection_failure(line),
        _ => Error::permanent(line),
    }
}
