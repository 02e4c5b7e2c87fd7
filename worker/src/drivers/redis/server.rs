//! Finds and connects to the server that holds a key.
//!
//! A queue's keys all share a slot, so even in a cluster one plain connection serves it. After a
//! failover or a resharding its commands fail, and the next connection looks for the server again.

use std::{sync::Arc, time::Duration};

use procx_crds::{
    Secret,
    endpoint::{RedisConnection, TlsFiles},
};
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ErrorKind, IntoConnectionInfo,
    RedisConnectionInfo, RedisError, TlsCertificates, aio::MultiplexedConnection,
    io::tcp::TcpSettings,
};

use crate::{Error, Result, drivers::link::Link, error::with_causes, tls::Pems};

pub type Connection = MultiplexedConnection;
type Address = (String, u16);

pub struct Server {
    settings: RedisConnection,
    addresses: Vec<Address>,
    tls: Option<TlsCertificates>,
    key: String,
}

impl Server {
    pub fn new(settings: &RedisConnection, key: &str) -> Result<Arc<Self>> {
        let hosts = settings.host.as_deref().unwrap_or("localhost").split(',');
        let addresses =
            hosts.map(|host| address(host.trim(), settings.port)).collect::<Result<Vec<_>>>()?;
        if settings.cluster && settings.sentinel_master.is_some() {
            return Err(Error::setting("redis-cluster", "does not go with -redis-sentinel-master"));
        } else if addresses.len() > 1 && !settings.cluster && settings.sentinel_master.is_none() {
            return Err(Error::setting(
                "redis-host",
                "names several hosts, which needs -redis-cluster or -redis-sentinel-master",
            ));
        }
        let mut tls = None;
        if settings.enable_tls || settings.tls_skip_verify || settings.tls != TlsFiles::default() {
            let pems = Pems::read(&settings.tls, "redis-")?;
            pems.client_config()?;
            let root_cert = Some(pems.roots_pem()?.into());
            let client_tls = pems
                .identity
                .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
            tls = Some(TlsCertificates { client_tls, root_cert });
        }
        Ok(Arc::new(Self { settings: settings.clone(), addresses, tls, key: key.to_owned() }))
    }

    pub fn link(self: &Arc<Self>) -> Link<Connection> {
        let server = self.clone();
        Link::new(move || {
            let server = server.clone();
            async move { Ok(server.connect().await?.1) }
        })
    }

    /// A connection, and the client that makes more like it.
    pub async fn connect(&self) -> Result<(Client, Connection)> {
        let mut failure: Option<Error> = None;
        for address in &self.addresses {
            match self.connect_through(address).await {
                Ok(found) => return Ok(found),
                // One host that may come back is reason enough to try again.
                Err(error) => failure = failure.filter(Error::is_transient).or(Some(error)),
            }
        }
        Err(failure.expect("splitting gives at least one host"))
    }

    async fn connect_through(&self, address: &Address) -> Result<(Client, Connection)> {
        if let Some(name) = &self.settings.sentinel_master {
            let (_, mut sentinel) =
                self.dial(address, login(None, &self.settings.sentinel_password)).await?;
            let mut query = redis::cmd("SENTINEL");
            let master: Option<Address> = query
                .arg("GET-MASTER-ADDR-BY-NAME")
                .arg(name)
                .query_async(&mut sentinel)
                .await
                .map_err(error)?;
            let master = master.ok_or_else(|| {
                Error::setting("redis-sentinel-master", "the Sentinel knows no such master")
            })?;
            return self.dial_data(&master).await;
        }
        let (client, mut connection) = self.dial_data(address).await?;
        if self.settings.cluster {
            match redis::cmd("EXISTS").arg(&self.key).exec_async(&mut connection).await {
                Err(moved) if moved.code() == Some("MOVED") => {
                    let (node, _) = moved.redirect_node().unwrap_or_default();
                    let (host, port) = node.rsplit_once(':').unwrap_or_default();
                    let host = if host.is_empty() { &address.0 } else { host };
                    return self
                        .dial_data(&(host.to_owned(), port.parse().unwrap_or(address.1)))
                        .await;
                }
                answer => answer.map_err(error)?,
            }
        }
        Ok((client, connection))
    }

    async fn dial_data(&self, address: &Address) -> Result<(Client, Connection)> {
        let login = login(self.settings.user.as_deref(), &self.settings.password);
        self.dial(address, login.set_db(self.settings.db.unwrap_or(0).into())).await
    }

    async fn dial(
        &self,
        (host, port): &Address,
        login: RedisConnectionInfo,
    ) -> Result<(Client, Connection)> {
        let dialled = async {
            let address = match self.tls {
                Some(_) => {
                    let insecure = self.settings.tls_skip_verify;
                    ConnectionAddr::TcpTls {
                        host: host.clone(),
                        port: *port,
                        insecure,
                        tls_params: None,
                    }
                }
                None => ConnectionAddr::Tcp(host.clone(), *port),
            };
            let info = address.into_connection_info()?.set_redis_settings(login);
            let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
            let client = match &self.tls {
                Some(certificates) => Client::build_with_tls(info, certificates.clone())?,
                None => Client::open(info)?,
            };
            // Short enough to try several hosts. `Link` watches over the answers.
            let patience = Some(Duration::from_secs(4));
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(patience)
                .set_response_timeout(None);
            let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
            Ok((client, connection))
        };
        dialled
            .await
            .map_err(|cause| error(cause).context(format_args!("cannot connect to {host}:{port}")))
    }
}

fn login(user: Option<&str>, password: &Option<Secret>) -> RedisConnectionInfo {
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if let Some(user) = user {
        login = login.set_username(user);
    }
    match password {
        Some(password) => login.set_password(password.expose()),
        None if user.is_some() => login.set_password(""),
        None => login,
    }
}

fn address(text: &str, default_port: u16) -> Result<Address> {
    // The text is not quoted, since a URL may hold a password.
    let invalid = || Error::setting("redis-host", "takes HOST or HOST:PORT, and not a URL");
    if text.is_empty() || text.contains(['/', '@']) {
        return Err(invalid());
    }
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            (host, port.parse().map_err(|_| invalid())?)
        }
        _ => (text, default_port),
    };
    Ok((host.trim_matches(['[', ']']).to_owned(), port))
}

pub fn error(cause: RedisError) -> Error {
    let text = format!("Redis: {}", with_causes(&cause));
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    if cause.kind() == ErrorKind::AuthenticationFailed
        || says(&["NOAUTH", "WRONGPASS", "Authentication required"])
    {
        Error::permanent("Redis refused the credentials; check -redis-user and -redis-password")
    } else if cause.code() == Some("MOVED") {
        Error::transient("Redis: the key is on another node of a cluster; is -redis-cluster set?")
    } else if says(&[
        "WRONGTYPE",
        "NOPERM",
        "no permissions",
        "ACL failure",
        "certificate",
        "Certificate",
        "DB index",
        "switch database",
        "unknown command",
        "Unknown Redis command",
    ]) {
        Error::permanent(text.split(" script: ").next().unwrap_or_default())
    } else {
        Error::transient(text)
    }
}
