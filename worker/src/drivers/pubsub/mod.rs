//! Google Cloud Pub/Sub. A claim is an acknowledgement deadline.
//!
//! Google's client publishes. Its subscriber is not used, because it pulls ahead of free slots,
//! confirms no acknowledgement and cannot put a retry off; [`rpc`] makes the three calls instead.

mod attributes;
mod rpc;
mod server;
mod sink;
mod source;

use std::sync::Arc;

use google_cloud_gax::error::rpc::Code;
use google_cloud_pubsub::client::Publisher;
use procx_crds::endpoint::GcpPubsub;

use self::{rpc::Connection, server::Server};
use super::{Context, attempts::Attempts, link::Link};
use crate::{
    Error, Result,
    queue::{Abilities, AttemptCount, Inspector, Queue},
};

pub const ABILITIES: &[&Abilities] = &[&Abilities {
    name: "gcp-pubsub",
    attempts: AttemptCount::InMemory,
    durable: true,
    claims: true,
    dead_letters: false,
    counts: false,
    sink: true,
    deduplicates: false,
    default_wait: None,
    tested_against: "Google's Pub/Sub emulator",
}];

struct Pubsub {
    /// Each of these is the reason why it is missing, if it is.
    subscription: Result<String>,
    topic: Result<String>,
    connection: Link<Connection>,
    publisher: Link<Publisher>,
    attempts: Attempts,
    context: Context,
}

pub fn open(settings: &GcpPubsub, context: &Context) -> Result<Arc<dyn Queue>> {
    let project = settings.connection.project_id.as_deref();
    let name = |kind: &str, purpose: &str, name: &Option<String>| match (name, project) {
        (Some(name), _) if name.starts_with("projects/") => Ok(Ok(name.clone())),
        (Some(name), Some(project)) => Ok(Ok(format!("projects/{project}/{kind}s/{name}"))),
        (Some(_), None) => Err(Error::setting("gcp-project-id", "is required")),
        (None, _) => Ok(Err(Error::setting(
            &format!("gcp-pubsub-{kind}"),
            format_args!("is required to {purpose}"),
        ))),
    };
    let subscription = name("subscription", "take jobs", &settings.subscription)?;
    let topic = name("topic", "send messages", &settings.topic)?;
    let server = Arc::new(Server::new(&settings.connection)?);
    let (publishing, published) = (server.clone(), topic.clone());
    Ok(Arc::new(Pubsub {
        subscription,
        topic,
        connection: Link::new(move || Connection::new(server.clone())),
        publisher: Link::new(move || sink::publisher(publishing.clone(), published.clone())),
        attempts: Attempts::default(),
        context: context.clone(),
    }))
}

impl Inspector for Pubsub {}

/// Says what a status means, and whether the call is worth another try.
fn status_error(code: Code, message: &str) -> Error {
    let line = format!("Pub/Sub answered {code}: {message}");
    match code {
        Code::InvalidArgument
        | Code::NotFound
        | Code::PermissionDenied
        | Code::FailedPrecondition
        | Code::Unimplemented
        | Code::Unauthenticated => Error::permanent(line),
        _ => Error::transient(line),
    }
}
