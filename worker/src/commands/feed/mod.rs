//! `procx feed`: a crontab's ticks as messages on a sink.

mod feeder;
mod kubernetes_job;
mod origin;
mod outlet;
mod preview;
mod state_file;
mod stats;
mod table;
#[cfg(test)]
mod tests;
mod timetable;

use std::{io, path::PathBuf, process::ExitCode, sync::Arc};

use jiff::{Timestamp, tz::TimeZone};
use procx_crds::{
    crontab::{self, Identity},
    endpoint::AwsConnection,
    settings::{DaemonSettings, FeedSettings, FeederSettings, WireSettings},
};
use tokio::signal::unix::{SignalKind, signal};

use self::{
    feeder::{Feeder, Start},
    kubernetes_job::KubernetesJob,
    origin::Origin,
    outlet::Outlet,
    table::{Loader, Table},
};
use crate::{
    Error, ErrorKind, Result,
    cli::{Command, Invocation, group},
    probes,
    queue::Queue,
    shutdown::Shutdown,
};

pub const COMMAND: Command = Command {
    name: "feed",
    usage: "[flags] CRONTAB",
    summary: "Send a message for each tick of a crontab at a path or a URL.",
    groups: &[
        group::<FeedSettings>,
        group::<FeederSettings>,
        group::<WireSettings>,
        group::<DaemonSettings>,
    ],
    seconds: &[],
    run: |invocation| Box::pin(run(invocation)),
};

async fn run(mut invocation: Invocation) -> Result<ExitCode> {
    let (feed, settings): (FeedSettings, FeederSettings) =
        (invocation.settings()?, invocation.settings()?);
    let mut loader = loader(&invocation, &feed, &settings)?;
    let not_before = time("not-before", &settings.not_before)?;
    if let Some(url) = &settings.queue_url {
        if invocation.flags.entry("driver".into()).or_insert("aws-sqs".into()) != "aws-sqs" {
            return Err(Error::setting(
                "queue-url",
                "names an SQS queue, but -driver names another kind",
            ));
        }
        invocation.flags.entry("aws-sqs-queue-url".into()).or_insert(url.clone());
    }
    let state_file = settings.state_file.as_ref().map(PathBuf::from);
    let sent_through = state_file.as_deref().map(state_file::read).transpose()?.flatten();
    if settings.dry_run {
        if invocation.flags.contains_key("driver") {
            open(&invocation)?;
        }
        return dry_run(&*loader.load().await?, &settings);
    } else if let Some(flag) =
        ["json", "next", "after"].into_iter().find(|flag| invocation.flags.contains_key(*flag))
    {
        return Err(Error::setting(flag, "goes with -dry-run"));
    }

    let table = loader.load().await?;
    let queue = open(&invocation)?;
    let daemon: DaemonSettings = invocation.settings()?;
    let shutdown = Shutdown::on_signals(daemon.grace.map(|grace| grace.0));
    let codec = invocation.settings::<WireSettings>()?.codec;
    let outlet = Outlet { sink: queue.clone(), codec, status: Arc::default() };
    if let Some(name) = &settings.kubernetes_job {
        let uid = settings.kubernetes_job_uid.as_ref().unwrap_or(name);
        KubernetesJob { name, uid, not_before }.send(&outlet, &table, shutdown).await?;
        return Ok(ExitCode::SUCCESS);
    }

    let (stopping, mut hangups) =
        (shutdown.stopping.clone(), signal(SignalKind::hangup()).map_err(Error::permanent)?);
    tokio::spawn(async move {
        hangups.recv().await;
        stopping.cancel();
    });
    stats::serve(&settings, outlet.status.clone()).await?;
    probes::serve(daemon.metrics_addr.as_deref(), outlet.status.clone()).await?;
    let start = Start {
        catch_up: feed.catch_up.0.try_into().expect("a span is short"),
        not_before,
        sent_through,
    };
    let feeder = Feeder::new(table, outlet, &start, Timestamp::now());
    match shutdown.stopping.run_until_cancelled(queue.prepare()).await {
        Some(Err(error)) if !error.is_transient() => return Err(error),
        Some(Err(error)) => {
            tracing::warn!(%error, "the broker is out of reach; ticks will wait for it")
        }
        Some(Ok(())) if !queue.abilities().deduplicates && state_file.is_none() => {
            tracing::warn!(
                "this sink does not deduplicate, so a restart repeats the ticks within -catch-up; see -state-file"
            );
        }
        _ => {}
    }
    feeder.run(loader.watch(feed.check_interval.0), state_file, shutdown).await?;
    Ok(ExitCode::SUCCESS)
}

fn open(invocation: &Invocation) -> Result<Arc<dyn Queue>> {
    let queue = invocation.open()?;
    match queue.abilities() {
        abilities if abilities.sink => Ok(queue),
        abilities => {
            Err(Error::setting("driver", format_args!("{} cannot be sent to", abilities.name)))
        }
    }
}

fn loader(
    invocation: &Invocation,
    feed: &FeedSettings,
    settings: &FeederSettings,
) -> Result<Loader> {
    let aws: AwsConnection = invocation.settings()?;
    let urls =
        feed.url.as_deref().into_iter().chain(feed.secret_url.as_ref().map(|url| url.expose()));
    let places = invocation.words.iter().map(|word| match word.to_str() {
        Some(place) => Origin::at(place, &aws),
        None => Ok(Origin::File(word.into())),
    });
    let origins = places
        .chain(urls.map(|url| Origin::remote(url, &aws)))
        .chain(feed.crontab.clone().map(Origin::Text).map(Ok));
    let Ok([crontab]) = <[Origin; 1]>::try_from(origins.collect::<Result<Vec<_>>>()?) else {
        return Err(Error::new(
            ErrorKind::Settings,
            "give one crontab: procx feed [flags] CRONTAB",
        ));
    };
    let template = match (&settings.message_template, &feed.template) {
        (Some(_), Some(_)) => {
            return Err(Error::setting("message-template", "cannot go with -template-text"));
        }
        (Some(path), None) => Some(Origin::File(path.into())),
        (None, text) => text.clone().map(Origin::Text),
    };
    let identity = match (&settings.feed_name, settings.sqsjfr_compat) {
        (Some(_), true) => {
            return Err(Error::setting("sqsjfr-compat", "cannot go with -feed-name"));
        }
        (Some(name), false) => Identity::Named(name.clone()),
        (None, true) => Identity::Sqsjfr,
        (None, false) => Identity::Numbered,
    };
    let zone = match &feed.time_zone {
        Some(name) => {
            crontab::time_zone(name).map_err(|problem| Error::setting("time-zone", problem))?
        }
        None => own_zone()?,
    };
    Ok(Loader::new(crontab, template, zone, identity))
}

fn own_zone() -> Result<TimeZone> {
    match (TimeZone::try_system(), std::env::var_os("TZ")) {
        (Ok(zone), _) if !zone.is_unknown() => Ok(zone),
        (_, None) => Ok(TimeZone::UTC),
        (_, Some(name)) => Err(Error::setting(
            "time-zone",
            format_args!("is required, since TZ={name:?} is no time zone"),
        )),
    }
}

fn time(flag: &str, text: &Option<String>) -> Result<Option<Timestamp>> {
    let bad = |_| Error::setting(flag, "is not a time such as 2030-05-01T09:00:00Z");
    text.as_deref().map(|text| text.parse().map_err(bad)).transpose()
}

fn dry_run(table: &Table, settings: &FeederSettings) -> Result<ExitCode> {
    let after = time("after", &settings.after)?.unwrap_or_else(Timestamp::now);
    match preview::write(io::stdout().lock(), table, after, settings.next as usize, settings.json) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::permanent(error)),
        _ => Ok(ExitCode::SUCCESS),
    }
}
