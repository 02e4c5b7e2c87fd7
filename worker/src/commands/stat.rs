//! `procx stat`.

use std::process::ExitCode;

use procx_crds::{Span, settings::OutputSettings};

use super::{table::row, work::DEAD_LETTER};
use crate::{
    Result,
    cli::{self, Command, Invocation, group},
};

pub const COMMAND: Command = Command {
    name: "stat",
    usage: "[flags]",
    summary: "Count a queue's jobs, and show who runs which.",
    groups: &[group::<OutputSettings>],
    seconds: &[DEAD_LETTER],
    run: |invocation| Box::pin(run(invocation)),
};

async fn run(invocation: Invocation) -> Result<ExitCode> {
    invocation.expect_no_words()?;
    let queue = invocation.open()?;
    let (mut backlog, claims) = (queue.backlog().await?, queue.claims().await?);
    if let Some(store) =
        invocation.open_second(DEAD_LETTER.flag)?.filter(|store| store.abilities().counts)
    {
        backlog.dead = Some(backlog.dead.unwrap_or(0) + store.backlog().await?.waiting);
    }
    if invocation.settings::<OutputSettings>()?.json {
        let mut json = serde_json::json!(backlog);
        json["jobs"] = serde_json::json!(claims);
        return cli::print(&format!("{json}\n")).map(|()| ExitCode::SUCCESS);
    }
    let figures = [Some(backlog.waiting), backlog.running, backlog.delayed, backlog.dead];
    let figures =
        figures.map(|figure| figure.map_or("unknown".into(), |figure| figure.to_string()));
    let mut text = row(&["waiting", "running", "delayed", "dead"].map(|title| (title, 9)));
    text += &row(&figures.each_ref().map(|figure| (figure.as_str(), 9)));
    if !claims.is_empty() {
        let line = |job: &str, attempt: &str, time: &str, worker: &str| {
            row(&[(job, 22), (attempt, 7), (time, 9), (worker, 0)])
        };
        text = text + "\n" + &line("job", "attempt", "for", "worker");
        for claim in claims {
            text += &line(
                &claim.id,
                &claim.attempt.to_string(),
                &Span::secs(claim.seconds).to_string(),
                &claim.worker,
            );
        }
    }
    cli::print(&text).map(|()| ExitCode::SUCCESS)
}
