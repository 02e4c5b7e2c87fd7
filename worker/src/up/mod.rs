//! Runs every job of a configuration in one process, each on an engine of its own.

mod config;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use bytes::Bytes;
use futures::{TryFutureExt, future::join_all};
use procx_crds::{
    Endpoint,
    endpoint::{Rabbitmq, RabbitmqConnection, RedisConnection},
    flags::{self, Flags},
    results::{Destination, Keeping, Results},
    settings::{HandlerKind, HandlerSettings, UpSettings, WireSettings, defaults},
    topology::undeclared,
};
use serde_json::value::RawValue;
use tracing::Instrument;

use self::config::{Config, Job};
use crate::{
    Error, ErrorKind, Result,
    cli::{self, Invocation},
    commands::work,
    drivers,
    engine::{Engine, Mode, Options},
    handler::Handler,
    handlers::{
        Setup,
        exec::Exec,
        function::{self, Function, JobError, Work},
    },
    queue::Queue,
    results::Outlets,
    shutdown::Shutdown,
};

/// Runs the configuration that `invocation` names until the worker is stopped. A name under
/// `workers` wins over one of `functions`.
pub async fn run(
    invocation: &Invocation,
    functions: &BTreeMap<String, Function>,
    shutdown: Option<Shutdown>,
) -> Result<()> {
    let [path] = invocation.words.as_slice() else {
        return Err(Error::new(
            ErrorKind::Settings,
            "procx up takes one file: procx up [flags] FILE",
        ));
    };
    let path = Path::new(path);
    let in_file = |error: Error| error.context(path.display());
    let document = cli::config::load(path).map_err(in_file)?;
    let config = Config::parse(document)
        .map_err(|problem| in_file(Error::new(ErrorKind::Settings, problem)))?;
    let mut functions = functions.clone();
    functions.entry("echo".into()).or_insert_with(|| function::boxed(echo));
    let plan =
        Plan { invocation, rabbitmq: rabbitmq(invocation, &config)?, config: &config, functions };
    let jobs = config.jobs.iter().map(|(name, job)| Ok((name, plan.parts(name, job)?)));
    let blame = |error| in_file(plan.in_the_files_words(error));
    let jobs = jobs.collect::<Result<Vec<_>>>().map_err(blame)?;
    if jobs.is_empty() {
        return plan.declare().await.map_err(blame);
    }

    let (shutdown, monitor) = work::supervise(invocation, shutdown).await?;
    let mut options = Options::new(&invocation.settings()?, Mode::Daemon);
    options.codec = invocation.settings::<WireSettings>()?.codec;
    let work = async |Parts { source, mut handler, outlets }| {
        // The jobs of one file stand or fall together, so that a supervisor restarts them all.
        let _stop_the_rest = shutdown.stopping.drop_guard_ref();
        if let Some(outlets) = outlets {
            handler = outlets.behind(handler, Mode::Daemon).await?;
        }
        let (options, shutdown, monitor) = (options.clone(), shutdown.clone(), monitor.clone());
        Engine { source, handler, dead_letter: None, options, shutdown, monitor }.run().await
    };
    let running = jobs.into_iter().map(|(name, parts)| {
        let blame = move |error: Error| in_file(error.context(format_args!("jobs.{name}")));
        work(parts).map_err(blame).instrument(tracing::error_span!("job", job = name))
    });
    join_all(running).await.into_iter().try_for_each(|ended| ended.map(drop))
}

struct Plan<'a> {
    invocation: &'a Invocation,
    config: &'a Config,
    rabbitmq: RabbitmqConnection,
    functions: BTreeMap<String, Function>,
}

struct Parts {
    source: Arc<dyn Queue>,
    handler: Arc<dyn Handler>,
    outlets: Option<Outlets>,
}

impl Plan<'_> {
    fn parts(&self, name: &str, job: &Job) -> Result<Parts> {
        let in_job = |error: Error| error.context(format_args!("jobs.{name}"));
        let context = self.invocation.context()?;
        let queue = self.endpoint(Rabbitmq { queue: Some(job.queue.clone()), ..<_>::default() });
        let source = drivers::open(&queue, &context).map_err(in_job)?;
        let results = self.results(name, job)?;
        let codec = self.invocation.settings::<WireSettings>()?.codec;
        let outlets = results
            .map(|results| Outlets::open(&results, codec, &context))
            .transpose()
            .map_err(in_job)?
            .map(|outlets| outlets.skipping_own(self.config.accidental_loop(job)));

        let mut settings: HandlerSettings = self.invocation.settings()?;
        let given = [job.concurrency, self.config.channel.prefetch_count]
            .into_iter()
            .find(|slots| *slots > 0);
        settings.concurrency = given.map_or(settings.concurrency, u32::from);
        let hostenv = self.invocation.settings::<UpSettings>()?.hostenv;
        let setup = Setup {
            settings,
            command_line: Vec::new(),
            environment: if hostenv {
                self.invocation.host_environment.clone()
            } else {
                <_>::default()
            },
            wants_results: outlets.is_some(),
            source: source.clone(),
            context,
        };
        Ok(Parts { handler: self.handler(name, &job.worker, setup)?, source, outlets })
    }

    fn handler(&self, job: &str, worker: &str, mut setup: Setup) -> Result<Arc<dyn Handler>> {
        if let Some(command_line) = self.config.workers.get(worker) {
            setup.command_line = command_line.words();
            let handler = match setup.settings.handler {
                HandlerKind::Exec => Exec::also_on_stdin(setup).map(|exec| Arc::new(exec) as _),
                _ => crate::handlers::build(setup),
            };
            return handler.map_err(|error| error.context(format_args!("workers.{worker}")));
        }
        let function = self.functions.get(worker).ok_or_else(|| {
            let known = self.config.workers.keys().chain(self.functions.keys());
            let problem = format!("jobs.{job}.worker: {}", undeclared("workers", worker, known));
            Error::new(ErrorKind::Settings, problem)
        })?;
        Ok(function::handler(function.clone(), &setup.settings))
    }

    fn results(&self, name: &str, job: &Job) -> Result<Option<Results>> {
        let to = job.routing_key().map(|key| {
            self.endpoint(Rabbitmq { routing_key: Some(key.clone()), ..<_>::default() })
        });
        let store = (job.destination != Destination::Mq).then(|| self.redis()).transpose()?;
        let expires = job.expires.unwrap_or(defaults::<Keeping>().expires);
        let keeping = Keeping { expires, job_name: name.into() };
        Ok((to.is_some() || store.is_some()).then_some(Results { to, store, keeping }))
    }

    fn endpoint(&self, place: Rabbitmq) -> Endpoint {
        Endpoint::Rabbitmq(Box::new(Rabbitmq { connection: self.rabbitmq.clone(), ..place }))
    }

    fn redis(&self) -> Result<RedisConnection> {
        let mut redis: RedisConnection = connection(&self.invocation.flags, "redis-")?;
        redis.host = redis.host.or_else(|| self.config.redisurl.clone());
        Ok(redis)
    }

    /// Drivers blame flags, for which the file has names of its own.
    fn in_the_files_words(&self, error: Error) -> Error {
        let mut message = error.to_string();
        for (flag, key) in [("rabbitmq-url", "mqurl"), ("redis-host", "redisurl")] {
            if !self.invocation.flags.contains_key(flag) {
                message = message.replace(&format!("-{flag}:"), &format!("{key}:"));
            }
        }
        Error::new(error.kind(), message)
    }

    /// With no job to run, the declarations are all there is to do.
    async fn declare(&self) -> Result<()> {
        let anywhere =
            self.endpoint(Rabbitmq { exchange: Some("amq.direct".into()), ..<_>::default() });
        let sink = drivers::open(&anywhere, &self.invocation.context()?)?;
        sink.prepare().await?;
        sink.close().await;
        Ok(())
    }
}

/// Flags and variables win over the file, which then needs no password.
fn rabbitmq(invocation: &Invocation, config: &Config) -> Result<RabbitmqConnection> {
    let mut rabbitmq: RabbitmqConnection = connection(&invocation.flags, "rabbitmq-")?;
    rabbitmq.url = rabbitmq.url.or_else(|| config.mqurl.clone());
    rabbitmq.topology = Some(config.topology());
    Ok(rabbitmq)
}

fn connection<T: schemars::JsonSchema + serde::de::DeserializeOwned>(
    given: &Flags,
    prefix: &str,
) -> Result<T> {
    Ok(flags::read(&flags::fields::<T>(prefix), given)?)
}

/// Answers with the first JSON value of the payload.
async fn echo(work: Work) -> Result<Bytes, JobError> {
    let payload = work.payload();
    match serde_json::Deserializer::from_slice(payload).into_iter::<&RawValue>().next() {
        Some(Ok(value)) => Ok(payload.slice_ref(value.get().as_bytes())),
        _ => Err(JobError::fatal("the payload is not JSON")),
    }
}
