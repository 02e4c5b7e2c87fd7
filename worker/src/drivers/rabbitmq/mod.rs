//! RabbitMQ, over AMQP 0-9-1.
//!
//! A claim is an unacknowledged delivery. A classic queue counts no deliveries and a quorum queue
//! drops a message after too many, so a job never goes back by a nack: a copy that carries the
//! count is published and confirmed, and then the delivery is acknowledged.

mod claim;
mod client;
mod dead;
mod inspect;
mod letter;
mod place;
mod server;
mod session;
mod sink;
mod source;
mod topology;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak, atomic::AtomicBool},
    time::Instant,
};

use procx_crds::endpoint;

use self::{claim::Claim, client::Client, place::Place, server::Server, session::Session};
use super::{Context, link::Link};
use crate::{
    Error, Result,
    queue::{Abilities, AttemptCount, Queue},
};

pub const ABILITIES: &[&Abilities] = &[&Abilities {
    name: "rabbitmq",
    attempts: AttemptCount::Exact,
    durable: true,
    claims: true,
    dead_letters: true,
    counts: true,
    sink: true,
    deduplicates: false,
    default_wait: None,
    tested_against: "RabbitMQ 4.2, classic and quorum queues",
}];

/// Leaves room in AMQP's 255 bytes for the suffixes of the helper queues.
const LONGEST_QUEUE_NAME: usize = 230;

/// Each role has its own connection, because a broker short of memory stops reading from those
/// that publish, and only acknowledgements can relieve it.
struct Rabbitmq {
    server: Arc<Server>,
    queue: Option<String>,
    /// Where [`crate::queue::Sink::send`] publishes.
    target: Place,
    consumer: Link<Arc<Session>>,
    publisher: Link<Arc<Client>>,
    inspector: Link<Arc<Client>>,
    /// The jobs that the engine holds, to recognise them if they are delivered again.
    claims: Mutex<Vec<Weak<Claim>>>,
    stopped: AtomicBool,
    /// When each helper queue was first and last found missing.
    absent: Mutex<HashMap<Place, (Instant, Instant)>>,
}

pub fn open(settings: &endpoint::Rabbitmq, context: &Context) -> Result<Arc<dyn Queue>> {
    let server = Arc::new(Server::new(&settings.connection, context)?);
    let target = target(settings, &server)?;
    let queue = settings.queue.clone();
    let link = |declares| {
        let server = server.clone();
        Link::new(move || Client::connect(server.clone(), declares))
    };
    let consumer = {
        let (server, queue) = (server.clone(), queue.clone());
        Link::new(move || Session::open(server.clone(), queue.clone()))
    };
    Ok(Arc::new(Rabbitmq {
        consumer,
        publisher: link(true),
        inspector: link(false),
        server,
        queue,
        target,
        claims: Mutex::default(),
        stopped: AtomicBool::default(),
        absent: Mutex::default(),
    }))
}

fn target(settings: &endpoint::Rabbitmq, server: &Server) -> Result<Place> {
    let endpoint::Rabbitmq { queue, exchange, routing_key, .. } = settings;
    for (flag, name, longest) in [
        ("rabbitmq-queue", queue, LONGEST_QUEUE_NAME),
        ("rabbitmq-exchange", exchange, 255),
        ("rabbitmq-routing-key", routing_key, 255),
    ] {
        if name.as_ref().is_some_and(|name| name.len() > longest) {
            return Err(Error::setting(flag, format_args!("is longer than {longest} bytes")));
        }
    }
    if exchange.is_none() && routing_key.is_none() {
        return Ok(Place::Queue(required(queue)?.into()));
    }
    let Some(exchange) = exchange.as_deref().or(server.topology.default_exchange()) else {
        let problem = "needs -rabbitmq-exchange, or a topology with a default exchange";
        return Err(Error::setting("rabbitmq-routing-key", problem));
    };
    let routing_key = routing_key.as_ref().or(queue.as_ref()).cloned().unwrap_or_default();
    Ok(Place::Exchange { name: exchange.into(), routing_key })
}

fn required(queue: &Option<String>) -> Result<&str> {
    let missing = || Error::setting("rabbitmq-queue", "is required (or set PROCX_RABBITMQ_QUEUE)");
    queue.as_deref().ok_or_else(missing)
}
