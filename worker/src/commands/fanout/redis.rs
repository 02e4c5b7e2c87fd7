//! Fan-outs within one Redis, whether flags or retask's variables describe them.

use std::{ffi::OsStr, process::ExitCode, sync::Arc, time::Duration};

use procx_crds::{Endpoint, settings::DaemonSettings};

use super::{Destination, check_distinct};
use crate::{
    Error, ErrorKind, Result,
    cli::Invocation,
    drivers::redis::mover::Mover,
    fanout::within_redis::{Ending, Fanout},
    probes::{self, Probes},
    shutdown::Shutdown,
};

/// An atomic mover, if one can reach every target.
pub fn mover(
    invocation: &Invocation,
    source: &Endpoint,
    destinations: &[Destination],
) -> Result<Option<Mover>> {
    let Endpoint::RedisList(source) = source else { return Ok(None) };
    let list = |(endpoint, limit): &Destination| match endpoint {
        Endpoint::RedisList(target) if Mover::reaches(source, target) => {
            Some(((**target).clone(), *limit))
        }
        _ => None,
    };
    let targets: Option<Vec<_>> = destinations.iter().map(list).collect();
    targets.map(|targets| Mover::new(source, targets, &invocation.context()?)).transpose()
}

/// Runs each mover to its ending, one after another.
pub async fn run(
    invocation: &Invocation,
    targets: usize,
    stages: &[(Mover, Ending)],
) -> Result<ExitCode> {
    let fanout =
        Arc::new(Fanout::new(invocation.worker_id(), targets, Shutdown::on_signals(None).stopping));
    probes::serve(invocation.settings::<DaemonSettings>()?.metrics_addr.as_deref(), fanout.clone())
        .await?;
    for (mover, ending) in stages {
        fanout.run(mover, *ending).await?;
    }
    tracing::info!(messages = fanout.status().succeeded, targets, "moved");
    Ok(ExitCode::SUCCESS)
}

pub fn is_retask(invocation: &Invocation) -> bool {
    !invocation.flags.contains_key("driver")
        && ["inq", "busyq", "outqs"].iter().any(|name| variable(invocation, name).is_some())
}

pub async fn run_as_retask(mut invocation: Invocation) -> Result<ExitCode> {
    let invalid = |problem: &str| Error::new(ErrorKind::Settings, problem);
    let [Some(input), Some(busy), Some(outputs)] =
        ["inq", "busyq", "outqs"].map(|name| variable(&invocation, name))
    else {
        return Err(invalid("the variables inq, busyq and outqs go together"));
    };
    let timeout = variable(&invocation, "popTimeout").map_or(Some(10.0), |text| text.parse().ok());
    let timeout = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let timeout =
        timeout.ok_or_else(|| invalid("the variable popTimeout is not a number of seconds"))?;
    for (name, flag) in [("host", "redis-host"), ("port", "redis-port")] {
        if let Some(value) = variable(&invocation, name) {
            invocation.flags.entry(flag.into()).or_insert(value);
        }
    }
    let list = |key: &str| {
        let mut flags = invocation.flags.clone();
        flags.extend(
            [("driver", "redis-list"), ("redis-pop", "right"), ("redis-key", key)]
                .map(|(a, b)| (a.into(), b.into())),
        );
        Endpoint::from_flags(&flags).map_err(Error::from)
    };
    let destinations =
        outputs.split(',').map(|key| Ok((list(key)?, None))).collect::<Result<Vec<_>>>()?;
    let stage = |key: &str, ending| {
        let source = list(key)?;
        check_distinct("to", &source, &destinations).map_err(|error| error.context("outqs"))?;
        let mover = mover(&invocation, &source, &destinations)?;
        Ok::<_, Error>((
            mover.ok_or_else(|| {
                invalid("in a cluster, inq, busyq and outqs must share a hash tag")
            })?,
            ending,
        ))
    };
    let at_exit = Ending { at_item: Some("exit"), ..Ending::default() };
    // What a crashed retask stranded is older than anything still in the input.
    let stages = [
        stage(&busy, Ending { when_drained: true, ..at_exit })?,
        stage(
            &input,
            Ending { when_idle_for: Some(timeout).filter(|timeout| !timeout.is_zero()), ..at_exit },
        )?,
    ];
    if variable(&invocation, "mode").as_deref() != Some("quiet") {
        tracing::info!(
            inq = input,
            busyq = busy,
            outqs = outputs,
            popTimeout = timeout.as_secs_f64(),
            "acting as retask"
        );
    }
    run(&invocation, destinations.len(), &stages).await
}

fn variable(invocation: &Invocation, name: &str) -> Option<String> {
    invocation
        .host_environment
        .get(OsStr::new(name))?
        .to_str()
        .filter(|value| !value.is_empty())
        .map(str::to_owned)
}
