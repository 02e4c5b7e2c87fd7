//! The worker itself: `procx [flags] [--] PROGRAM…`.

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use procx_crds::settings::{
    DaemonSettings, EngineSettings, HandlerKind, HandlerSettings, RunSettings, WireSettings,
};
use tokio::time::Instant;

use crate::{
    Error, Result,
    cli::{Command, Invocation, Second, group},
    engine::{Engine, Mode, Monitor, Options, Totals},
    handler::Handler,
    handlers::{self, Setup},
    logging,
    probes::{self, Probes},
    queue::{Queue, Sink},
    results::{Outlets, RESULT},
    shutdown::Shutdown,
};

pub const DEAD_LETTER: Second = Second {
    flag: "dead-letter",
    doc: "The queue that holds dead letters, in place of the source's own store.",
    repeats: false,
    groups: &[],
};

pub const COMMAND: Command = Command {
    name: "",
    usage: "[flags] [--] PROGRAM…",
    summary: "Take a job, run the program on it, and acknowledge it if the program succeeds.",
    groups: &[
        group::<RunSettings>,
        group::<HandlerSettings>,
        group::<EngineSettings>,
        group::<WireSettings>,
        group::<DaemonSettings>,
    ],
    seconds: &[DEAD_LETTER, RESULT],
    run: |invocation| Box::pin(run(invocation)),
};

async fn run(invocation: Invocation) -> Result<ExitCode> {
    if invocation.flags.is_empty() && invocation.words.is_empty() {
        return Err(Error::setting("driver", "is required, and so is a program; see procx -help"));
    }
    run_to_end(engine(&invocation, handlers::build, None).await?).await
}

/// The engine that the worker's flags describe. Without a `shutdown` it stops on signals.
pub async fn engine(
    invocation: &Invocation,
    build: impl FnOnce(Setup) -> Result<Arc<dyn Handler>>,
    shutdown: Option<Shutdown>,
) -> Result<Engine> {
    let run: RunSettings = invocation.settings()?;
    let settings: HandlerSettings = invocation.settings()?;
    let source = invocation.open()?;
    let mut options = options(invocation, &*source)?;
    // As with cron, a command that failed waits for its next tick.
    options.retries =
        settings.handler != HandlerKind::Command || invocation.flags.contains_key("max-attempts");
    let outlets = Outlets::given(invocation)?;
    let mut handler = build(Setup {
        settings,
        command_line: invocation.words.clone(),
        environment: if run.hostenv {
            invocation.host_environment.clone()
        } else {
            Default::default()
        },
        wants_results: outlets.is_some(),
        source: source.clone(),
        context: invocation.context()?,
    })?;
    let (shutdown, monitor) = supervise(invocation, shutdown).await?;
    let dead_letter = dead_letter(invocation).await?;
    if let Some(outlets) = outlets {
        handler = outlets.behind(handler, options.mode).await?;
    }
    Ok(Engine { source, handler, dead_letter, options, shutdown, monitor })
}

/// The engine's options, from the worker's flags.
pub fn options(invocation: &Invocation, source: &dyn Queue) -> Result<Options> {
    let run: RunSettings = invocation.settings()?;
    let mode = match (run.drain, run.daemon) {
        // A drain wins, so that it can be run in a pod whose variables say daemon.
        (true, _) => Mode::Drain,
        (false, true) => Mode::Daemon,
        (false, false) => {
            Mode::OneJob(run.wait.map(|wait| wait.0).or(source.abilities().default_wait))
        }
    };
    let mut options = Options::new(&invocation.settings()?, mode);
    options.keep_going = run.keep_going && !matches!(mode, Mode::OneJob(_));
    options.codec = invocation.settings::<WireSettings>()?.codec;
    options.interval =
        options.interval.max(Duration::from_millis(run.daemon_interval.unwrap_or(0).into()));
    Ok(options)
}

/// Listens for probes if asked to, and for signals unless there is a `shutdown` already.
pub async fn supervise(
    invocation: &Invocation,
    shutdown: Option<Shutdown>,
) -> Result<(Shutdown, Arc<Monitor>)> {
    let daemon: DaemonSettings = invocation.settings()?;
    let shutdown =
        shutdown.unwrap_or_else(|| Shutdown::on_signals(daemon.grace.map(|grace| grace.0)));
    let monitor = Monitor::new(&invocation.worker_id());
    probes::serve(daemon.metrics_addr.as_deref(), monitor.clone()).await?;
    Ok((shutdown, monitor))
}

/// The `-dead-letter` endpoint. One that is merely out of reach may be back before it is needed.
pub async fn dead_letter(invocation: &Invocation) -> Result<Option<Arc<dyn Sink>>> {
    let Some(queue) = invocation.open_second(DEAD_LETTER.flag)? else { return Ok(None) };
    match queue.prepare().await {
        Err(error) if !error.is_transient() => Err(error.context("-dead-letter")),
        _ => Ok(Some(queue)),
    }
}

/// Runs the engine, with a drain's progress and totals, and gives the exit code.
pub async fn run_to_end(engine: Engine) -> Result<ExitCode> {
    let (Options { mode, keep_going, .. }, monitor) =
        (engine.options.clone(), engine.monitor.clone());
    let started = Instant::now();
    let totals = if mode == Mode::Drain && std::io::stderr().is_terminal() {
        tokio::select! {
            totals = engine.run() => totals,
            never = show_progress(&monitor, started) => never,
        }
    } else {
        engine.run().await
    };
    logging::show_progress("");
    let totals @ Totals { succeeded, retried, dead } = totals?;
    if mode == Mode::Drain && logging::is_json() {
        tracing::info!(succeeded, retried, dead, "drained");
    } else if mode == Mode::Drain {
        let _ = writeln!(std::io::stderr(), "{totals} in {:.2?}", started.elapsed());
    }
    let failed = if keep_going { mode == Mode::Drain && dead > 0 } else { retried + dead > 0 };
    Ok(ExitCode::from(u8::from(failed)))
}

async fn show_progress<T>(monitor: &Monitor, started: Instant) -> T {
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let status = monitor.status();
        let rate = status.succeeded as f64 / started.elapsed().as_secs_f64();
        logging::show_progress(&format!(
            "{} succeeded, {} failed, {} running, {rate:.0}/s",
            status.succeeded, status.failed, status.running
        ));
    }
}
