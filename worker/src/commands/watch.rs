//! `procx watch`.

use std::process::ExitCode;

use procx_crds::settings::{DaemonSettings, EngineSettings, HandlerSettings, WatchSettings};

use super::work::DEAD_LETTER;
use crate::{
    Result,
    cli::{Command, Invocation, group},
    shutdown::Shutdown,
    watch::{self, Subject},
};

pub const COMMAND: Command = Command {
    name: "watch",
    usage: "[flags]",
    summary: "Count a queue for KEDA and Prometheus, and take no job from it.",
    groups: &[
        group::<WatchSettings>,
        group::<DaemonSettings>,
        group::<HandlerSettings>,
        group::<EngineSettings>,
    ],
    seconds: &[DEAD_LETTER],
    run: |invocation| Box::pin(run(invocation)),
};

async fn run(invocation: Invocation) -> Result<ExitCode> {
    invocation.expect_no_words()?;
    let subject = Subject {
        queue: invocation.open()?,
        dead_letters: invocation.open_second(DEAD_LETTER.flag)?,
        slots: invocation.settings::<HandlerSettings>()?.slots(),
    };
    let metrics_addr = invocation.settings::<DaemonSettings>()?.metrics_addr;
    let stopping = Shutdown::on_signals(None).stopping;
    watch::run(subject, &invocation.settings()?, metrics_addr.as_deref(), stopping).await?;
    Ok(ExitCode::SUCCESS)
}
