//! Addresses and credentials.

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use procx_crds::endpoint::{NatsConnection, TlsFiles};
use rustls::ClientConfig;

use crate::{Error, Result, drivers::Context, error::with_causes, tls::Pems};

pub struct Server {
    addresses: Vec<ServerAddr>,
    settings: NatsConnection,
    /// A server may ask for TLS unbidden. Without this the client then trusts the system's roots.
    tls: Option<ClientConfig>,
    connection_name: String,
}

impl Server {
    pub fn new(settings: &NatsConnection, context: &Context) -> Result<Self> {
        let urls = settings.url.as_ref().map_or("nats://localhost:4222", |url| url.expose());
        let addresses: Result<Vec<ServerAddr>, _> =
            urls.split(',').map(|url| url.trim().parse()).collect();
        let addresses = addresses.ok().filter(|all| !all.iter().any(ServerAddr::is_websocket));
        let addresses = addresses.ok_or_else(|| {
            Error::setting("nats-url", "is not of the form nats://HOST:PORT or tls://HOST:PORT")
        })?;
        let wants_tls = settings.enable_tls
            || settings.tls != TlsFiles::default()
            || addresses.iter().any(ServerAddr::tls_required);
        let tls = wants_tls.then(|| Pems::read(&settings.tls, "nats-")?.client_config());
        let server = Self {
            addresses,
            settings: settings.clone(),
            tls: tls.transpose()?,
            connection_name: format!("procx {}", context.worker_id),
        };
        server.credentials()?;
        Ok(server)
    }

    pub async fn connect(
        &self,
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Client> {
        let mut options =
            self.credentials()?.name(&self.connection_name).request_timeout(None).event_callback(
                move |event| {
                    on_event(event);
                    std::future::ready(())
                },
            );
        if let Some(tls) = &self.tls {
            options = options.require_tls(true).tls_client_config(tls.clone());
        }
        let connected = options.connect(self.addresses.as_slice()).await;
        connected.map_err(|error| judge(&error).context("cannot connect to NATS"))
    }

    /// Files are read anew for each connection, because they are rotated.
    fn credentials(&self) -> Result<ConnectOptions> {
        let NatsConnection { username, password, token, creds_file, jwt_file, nkey_file, .. } =
            &self.settings;
        let mut options = ConnectOptions::new();
        let in_url = self.addresses.iter().find_map(|address| {
            Some((decoded(address.username()?), address.password().map(decoded)))
        });
        let password = password.as_ref().map(|password| password.expose().to_owned());
        options = match (username.clone().map(|name| (name, password.clone())).or(in_url), password)
        {
            (Some((name, Some(password))), _) | (Some((name, None)), Some(password)) => {
                options.user_and_password(name, password)
            }
            (Some((name, None)), None) if username.is_some() => {
                options.user_and_password(name, String::new())
            }
            (Some((token, None)), None) => options.token(token),
            (None, Some(_)) => return Err(Error::setting("nats-password", "needs -nats-username")),
            (None, None) => options,
        };
        if let Some(token) = token {
            options = options.token(token.expose().into());
        }
        let seed = read("nats-nkey-file", nkey_file)?;
        let (flag, credentials) = match (read("nats-jwt-file", jwt_file)?, seed) {
            (Some(jwt), Some(seed)) => ("nats-nkey-file", Some(decorated(&jwt, &seed))),
            (Some(_), None) => {
                return Err(Error::setting("nats-jwt-file", "needs -nats-nkey-file"));
            }
            (None, Some(seed)) => return Ok(options.nkey(seed)),
            (None, None) => ("nats-creds-file", read("nats-creds-file", creds_file)?),
        };
        let Some(credentials) = credentials else { return Ok(options) };
        options
            .credentials(&format!("{credentials}\n"))
            .map_err(|_| Error::setting(flag, "does not hold a user's credentials"))
    }
}

fn read(flag: &str, path: &Option<String>) -> Result<Option<String>> {
    let read = |path| match std::fs::read_to_string(path) {
        Ok(text) => Ok(text.trim().to_owned()),
        Err(error) => Err(Error::setting(flag, format_args!("cannot read {path}: {error}"))),
    };
    path.as_ref().map(read).transpose()
}

/// A credentials file, which is the one form in which the client signs for a JWT by itself.
fn decorated(jwt: &str, seed: &str) -> String {
    format!(
        "-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------"
    )
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn judge(error: &ConnectError) -> Error {
    use ConnectErrorKind::*;
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    let bad_certificate = causes
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref())
        .any(|cause| cause.is::<rustls::Error>());
    if bad_certificate
        || matches!(error.kind(), Authentication | AuthorizationViolation | Configuration)
    {
        Error::permanent(with_causes(error))
    } else {
        Error::transient(with_causes(error))
    }
}
