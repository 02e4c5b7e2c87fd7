//! Turns entries into messages, and sends them in batches.

use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use procx_crds::{
    crontab::{Entry, FeedStatus, LineError},
    settings::Codec,
};
use sha2::{Digest, Sha256};

use super::table::Table;
use crate::{ErrorKind, Result, codec, job::Message, queue::Sink};

pub const BATCH_MESSAGES: usize = 1000;
const BATCH_BYTES: usize = 8 << 20;

/// A sink, and the tally of what it was sent.
pub struct Outlet {
    pub sink: Arc<dyn Sink>,
    pub codec: Codec,
    pub status: Arc<Mutex<FeedStatus>>,
}

impl Outlet {
    /// Sends one batch from the start of `entries`, and says how many entries that dealt with. A
    /// message that can never be sent is logged and counted, so that it holds up no other.
    ///
    /// `manual_run` names a run that no schedule asked for. Its messages are known by that name,
    /// since a retry of it has another time.
    pub async fn send(
        &self,
        table: &Table,
        entries: &[&Entry],
        tick: Timestamp,
        manual_run: Option<&str>,
    ) -> Result<usize> {
        let (mut messages, mut lines, mut bytes, mut taken) = (Vec::new(), Vec::new(), 0, 0);
        for entry in entries.iter().take(BATCH_MESSAGES) {
            taken += 1;
            match self.message(table, entry, tick, manual_run) {
                Ok(message) => {
                    bytes += message.payload.len();
                    messages.push(message);
                    lines.push(entry.line);
                }
                Err(error) => self.give_up(entry.line, tick, &error.problem),
            }
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        match self.send_messages(&messages, tick).await {
            Err(error) if error.kind() == ErrorKind::Refused => {
                for (message, line) in messages.chunks(1).zip(lines) {
                    match self.send_messages(message, tick).await {
                        Err(error) if error.kind() == ErrorKind::Refused => {
                            self.give_up(line, tick, &error.to_string())
                        }
                        other => other?,
                    }
                }
            }
            other => other?,
        }
        Ok(taken)
    }

    fn message(
        &self,
        table: &Table,
        entry: &Entry,
        tick: Timestamp,
        manual_run: Option<&str>,
    ) -> Result<Message, LineError> {
        let message = table.format.message(&table.crontab, entry, tick)?;
        let of_run = |run| hex::encode(Sha256::digest(format!("{run}\n{}", entry.content_id)));
        Ok(Message {
            group: Some(message.group),
            deduplication_id: Some(manual_run.map_or(message.deduplication_id, of_run)),
            ..Message::new(codec::encode(self.codec, message.body.into()))
        })
    }

    async fn send_messages(&self, messages: &[Message], tick: Timestamp) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let result = self.sink.send(messages).await;
        let mut status = self.status.lock().unwrap();
        status.send_problem = result.as_ref().err().map(ToString::to_string);
        match &result {
            Ok(()) => {
                status.succeeded += messages.len() as u64;
                status.last_tick = status.last_tick.max(Some(tick));
                // The bodies stay out of the log, since a template may put credentials in them.
                tracing::info!(%tick, messages = messages.len(), "sent");
            }
            Err(error) if error.kind() == ErrorKind::Refused => {}
            Err(_) => status.failed += messages.len() as u64,
        }
        result
    }

    fn give_up(&self, line: usize, tick: Timestamp, error: &str) {
        tracing::error!(line, %tick, error, "this entry's message cannot be sent");
        self.status.lock().unwrap().failed += 1;
    }
}
