//! Reaching the broker, and judging its errors.

use std::sync::Arc;

use lapin::{
    Connection, ConnectionProperties, ErrorKind,
    protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError},
    tcp::{AMQPUriTcpExt, RustlsConnector},
    uri::{AMQPScheme, AMQPUri},
};
use procx_crds::{
    endpoint::{RabbitmqConnection, TlsFiles},
    topology::Topology,
};
use rustls::ClientConfig;

use crate::{
    Error, Result,
    drivers::{
        Context,
        link::{PATIENCE, within},
    },
    tls::Pems,
};

pub struct Server {
    uri: AMQPUri,
    tls: Option<Arc<ClientConfig>>,
    connection_name: String,
    pub topology: Topology,
}

impl Server {
    pub fn new(settings: &RabbitmqConnection, context: &Context) -> Result<Self> {
        let mut uri = match &settings.url {
            // The parser's message may quote part of the password.
            Some(url) => url.expose().parse::<AMQPUri>().map_err(|_| {
                let problem = "is not of the form amqp://USER:PASSWORD@HOST:PORT/VHOST, with \
                               punctuation in the password percent-encoded";
                Error::setting("rabbitmq-url", problem)
            })?,
            None => AMQPUri::default(),
        };
        // Most clients read a bare closing slash as the default virtual host.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        // The broker takes a silent worker's jobs back after two to three heartbeats.
        uri.query.heartbeat.get_or_insert((context.lease.as_secs() / 3).clamp(1, 3600) as u16);
        let tls = match std::mem::take(&mut uri.scheme) {
            AMQPScheme::AMQPS => {
                Some(Arc::new(Pems::read(&settings.tls, "rabbitmq-")?.client_config()?))
            }
            AMQPScheme::AMQP if settings.tls == TlsFiles::default() => None,
            AMQPScheme::AMQP => {
                let problem = "must begin with amqps:// when TLS files are given";
                return Err(Error::setting("rabbitmq-url", problem));
            }
        };
        let topology = settings.topology.clone().unwrap_or_default();
        topology.check().map_err(|problem| Error::setting("rabbitmq-topology", problem))?;
        Ok(Self { uri, tls, connection_name: format!("procx {}", context.worker_id), topology })
    }

    pub async fn connect(&self) -> Result<Connection> {
        let tls = self.tls.clone().map(RustlsConnector::from);
        let connection = Connection::connector(
            self.uri.clone(),
            lapin::runtime::default_runtime().map_err(judge)?,
            async move |uri: AMQPUri, runtime| {
                let stream = uri.connect_async(&runtime).await?;
                Ok(match &tls {
                    Some(tls) => stream.into_rustls(tls, &uri.authority.host).await?,
                    None => stream,
                })
            },
            ConnectionProperties::default()
                .with_connection_name(self.connection_name.as_str().into()),
        );
        connection.await.map_err(|error| judge(error).context("cannot connect to RabbitMQ"))
    }
}

/// Awaits the broker's answer, for no longer than a stall.
pub async fn call<T>(call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
    within(PATIENCE, async { call.await.map_err(judge) }).await
}

pub fn judge(error: lapin::Error) -> Error {
    use {AMQPErrorKind::*, AMQPHardError::*, AMQPSoftError::*};
    match error.kind() {
        ErrorKind::ProtocolError(refusal) => {
            let text = refusal.get_message().as_str();
            match refusal.kind() {
                Soft(PRECONDITIONFAILED) if text.contains("message size") => {
                    Error::refused(format_args!("{text} (the broker's max_message_size)"))
                }
                Soft(PRECONDITIONFAILED) if text.contains("timed out") => {
                    Error::transient(format_args!(
                        "a job outlasted the broker's consumer_timeout, which must be raised: {text}"
                    ))
                }
                // Limits on connections, and a virtual host that is starting, are refusals too.
                Hard(NOTALLOWED) if text.contains("limit") || text.contains("is down") => {
                    Error::transient(text)
                }
                Hard(INTERNALERROR) if text.contains("deprecated") => Error::permanent(text),
                Soft(ACCESSREFUSED | PRECONDITIONFAILED | RESOURCELOCKED)
                | Hard(NOTALLOWED | NOTIMPLEMENTED | COMMANDINVALID) => Error::permanent(text),
                _ => Error::transient(text),
            }
        }
        ErrorKind::IOError(io) if io.get_ref().is_some_and(|why| why.is::<rustls::Error>()) => {
            Error::permanent(format_args!("TLS: {io}"))
        }
        ErrorKind::IOError(io) => Error::transient(io),
        ErrorKind::SerialisationError(_) => Error::refused(error),
        ErrorKind::InvalidChannelState(..) | ErrorKind::InvalidConnectionState(_) => lost(),
        _ => Error::transient(error),
    }
}

pub fn lost() -> Error {
    Error::transient("the connection to RabbitMQ was lost")
}

/// `None` if the queue or exchange does not exist. The broker gives the same code, in other
/// words, for a queue whose node is down.
pub fn found<T>(answer: lapin::Result<T>) -> lapin::Result<Option<T>> {
    answer.map(Some).or_else(|error| match error.kind() {
        ErrorKind::ProtocolError(refusal)
            if refusal.get_message().as_str().starts_with("NOT_FOUND - no ") =>
        {
            Ok(None)
        }
        _ => Err(error),
    })
}
