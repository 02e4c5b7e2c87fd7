//! `procx dead`.

use std::process::ExitCode;

use jiff::Timestamp;
use procx_crds::{
    Span,
    settings::{DeadSettings, OutputSettings},
};

use super::{table::row, work::DEAD_LETTER};
use crate::{
    Error, ErrorKind, Result,
    cli::{self, Command, Invocation, group},
    dead_letter::{self, DeadLetter, Selection},
    queue::DeadAction,
};

pub const COMMAND: Command = Command {
    name: "dead",
    usage: "list|replay|purge [flags]",
    summary: "List dead letters, make them jobs again, or delete them.",
    groups: &[group::<DeadSettings>, group::<OutputSettings>],
    seconds: &[DEAD_LETTER],
    run: |invocation| Box::pin(run(invocation)),
};

async fn run(invocation: Invocation) -> Result<ExitCode> {
    let (action, past) = match &invocation.words[..] {
        [word] if word == "list" => (DeadAction::List, "listed"),
        [word] if word == "replay" => (DeadAction::Replay, "replayed"),
        [word] if word == "purge" => (DeadAction::Purge, "purged"),
        _ => {
            return Err(Error::new(
                ErrorKind::Settings,
                "procx dead takes one of list, replay and purge",
            ));
        }
    };
    let settings: DeadSettings = invocation.settings()?;
    let ago = |age: Span| Timestamp::now() - age.0;
    let mut selection = Selection {
        ids: invocation.repeated("id").to_vec(),
        failed_before: settings.older_than.map(ago),
        failed_after: settings.newer_than.map(ago),
        count: settings.count,
    };
    let mut report = Report {
        json: invocation.settings::<OutputSettings>()?.json,
        action,
        count: 0,
        printed: Ok(()),
    };
    let queue = invocation.open()?;
    let store = invocation.open_second(DEAD_LETTER.flag)?;
    if let Some(store) = &store {
        dead_letter::sift(&**store, &*queue, action, &selection, &mut |letter| report.add(&letter))
            .await?;
        selection.count = selection.count.map(|count| count - report.count);
    }
    // The source keeps the letters that the endpoint did not take.
    if store.is_none() || (queue.abilities().dead_letters && selection.count != Some(0)) {
        queue.dead_letters(action, &selection, &mut |letter| report.add(&letter)).await?;
    }
    report.printed?;
    if !report.json && (action != DeadAction::List || report.count == 0) {
        cli::print(&format!("{} dead letters {past}\n", report.count))?;
    }
    if report.count == 0 && !selection.ids.is_empty() {
        return Err(Error::permanent("no dead letter matches -id"));
    }
    Ok(ExitCode::SUCCESS)
}

struct Report {
    json: bool,
    action: DeadAction,
    count: u64,
    printed: Result<()>,
}

impl Report {
    fn add(&mut self, letter: &DeadLetter) {
        self.count += 1;
        let text = if self.json {
            serde_json::to_string(letter).expect("a letter is plain data") + "\n"
        } else if self.action == DeadAction::List {
            let line = |[id, attempts, time, error, payload]: [&str; 5]| {
                row(&[(id, 22), (attempts, 8), (time, 20), (error, 24), (payload, 0)])
            };
            let (cause, start) = (&letter.cause, &letter.payload[..letter.payload.len().min(60)]);
            let more = if start.len() < letter.payload.len() { "…" } else { "" };
            let payload = format!("{}{more}", String::from_utf8_lossy(start));
            let head = if self.count == 1 {
                line(["job", "attempts", "failed", "error", "payload"])
            } else {
                String::new()
            };
            head + &line([
                &cause.id,
                &cause.attempts.to_string(),
                &format!("{:.0}", cause.failed_at),
                &cause.error,
                &payload,
            ])
        } else {
            return;
        };
        if self.printed.is_ok() {
            self.printed = cli::print(&text);
        }
    }
}
