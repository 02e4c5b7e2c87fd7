//! `procx fanout`.

#[cfg(feature = "redis")]
mod redis;

use std::{process::ExitCode, sync::Arc};

use procx_crds::{
    Endpoint, flags,
    settings::{DaemonSettings, EngineSettings, FanoutSettings, TargetSettings},
};

use super::work::{self, DEAD_LETTER};
use crate::{
    Error, Result,
    cli::{Command, Invocation, Second, group},
    drivers,
    engine::{Engine, Mode, Options},
    fanout::{Copier, Target},
};

const TO: Second = Second {
    flag: "to",
    doc: "A target. May be repeated.",
    repeats: true,
    groups: &[group::<TargetSettings>],
};

pub const COMMAND: Command = Command {
    name: "fanout",
    usage: "[flags] -to TARGET…",
    summary: "Copy every message of a queue to several others.",
    groups: &[group::<FanoutSettings>, group::<EngineSettings>, group::<DaemonSettings>],
    seconds: &[TO, DEAD_LETTER],
    run: |invocation| Box::pin(run(invocation)),
};

/// An endpoint and its length limit.
type Destination = (Endpoint, Option<u32>);

async fn run(invocation: Invocation) -> Result<ExitCode> {
    invocation.expect_no_words()?;
    #[cfg(feature = "redis")]
    if redis::is_retask(&invocation) {
        return redis::run_as_retask(invocation).await;
    }
    let source = invocation.endpoint()?;
    let destination = |(endpoint, own)| {
        Ok((endpoint, flags::read::<TargetSettings>(group::<TargetSettings>(), own)?.max_length))
    };
    let destinations =
        invocation.seconds(TO.flag)?.into_iter().map(destination).collect::<Result<Vec<_>>>()?;
    check_distinct(TO.flag, &source, &destinations)?;
    let settings: EngineSettings = invocation.settings()?;
    let drain = invocation.settings::<FanoutSettings>()?.drain;
    #[cfg(feature = "redis")]
    if settings.rate.is_none()
        && let Some(mover) = redis::mover(&invocation, &source, &destinations)?
    {
        let ending =
            crate::fanout::within_redis::Ending { when_drained: drain, ..Default::default() };
        return redis::run(&invocation, destinations.len(), &[(mover, ending)]).await;
    }

    let (shutdown, monitor) = work::supervise(&invocation, None).await?;
    let mut targets = Vec::new();
    for (position, (endpoint, max_length)) in destinations.into_iter().enumerate() {
        let target = open_target(&invocation, &endpoint, max_length).await;
        targets.push(target.map_err(|error| error.context(format_args!("target {position}")))?);
    }
    let options = Options {
        // However long a target is out, and however often that restarts us, the message is not at fault.
        max_attempts: settings.max_attempts.unwrap_or(u32::MAX),
        reserve: false,
        quiet: true,
        ..Options::new(&settings, if drain { Mode::Drain } else { Mode::Daemon })
    };
    let (handler, dead_letter) =
        (Arc::new(Copier::new(targets)), work::dead_letter(&invocation).await?);
    work::run_to_end(Engine {
        source: invocation.open()?,
        handler,
        dead_letter,
        options,
        shutdown,
        monitor,
    })
    .await
}

async fn open_target(
    invocation: &Invocation,
    endpoint: &Endpoint,
    max_length: Option<u32>,
) -> Result<Target> {
    let queue = drivers::open(endpoint, &invocation.context()?)?;
    if max_length.is_some() && !queue.abilities().counts {
        return Err(Error::setting("max-length", "this driver cannot count its messages"));
    }
    match queue.prepare().await {
        Err(error) if !error.is_transient() => Err(error),
        _ => Ok(Target { queue, max_length }),
    }
}

fn check_distinct(flag: &str, source: &Endpoint, destinations: &[Destination]) -> Result<()> {
    if destinations.is_empty() {
        return Err(Error::setting(flag, "is required, such as -to redis-key=out"));
    }
    for (position, (target, _)) in destinations.iter().enumerate() {
        if target.is_same_queue(source) {
            return Err(Error::setting(
                flag,
                format_args!("target {position} is the source itself"),
            ));
        } else if let Some(first) =
            destinations[..position].iter().position(|(other, _)| other.is_same_queue(target))
        {
            return Err(Error::setting(
                flag,
                format_args!("targets {first} and {position} are the same queue"),
            ));
        }
    }
    Ok(())
}
