//! Sends each tick when it is due.

use std::{path::PathBuf, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use tokio::sync::mpsc;

use super::{
    outlet::{BATCH_MESSAGES, Outlet},
    state_file,
    table::Table,
    timetable::Timetable,
};
use crate::{Result, backoff, shutdown::Shutdown};

/// Timers ignore a wall clock that is set, and time that the machine sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const STATE_INTERVAL: SignedDuration = SignedDuration::from_mins(1);

/// Where a feeder begins.
pub struct Start {
    pub catch_up: SignedDuration,
    pub not_before: Option<Timestamp>,
    /// From the state file.
    pub sent_through: Option<Timestamp>,
}

pub struct Feeder {
    table: Arc<Table>,
    timetable: Timetable,
    outlet: Outlet,
    catch_up: SignedDuration,
}

impl Feeder {
    pub fn new(table: Arc<Table>, outlet: Outlet, start: &Start, now: Timestamp) -> Self {
        let floor = start.not_before.map(|time| time - SignedDuration::from_nanos(1));
        let after =
            start.sent_through.unwrap_or(now - start.catch_up).max(floor.unwrap_or(Timestamp::MIN));
        // With no record of an outage, a crontab that was just written is more likely a new one.
        let recent = table.modified.filter(|_| start.sent_through.is_none()).unwrap_or(after);
        let timetable = Timetable::new(&table.crontab, after, recent, now);
        let feeder = Self { table, timetable, outlet, catch_up: start.catch_up };
        feeder.publish();
        feeder
    }

    pub fn replace(&mut self, table: Arc<Table>) {
        self.timetable.replace(&self.table.crontab, &table.crontab);
        self.table = table;
        self.publish();
    }

    /// Sends everything that is due at `now`, oldest first. After an error the rest stays due.
    pub async fn send_due(&mut self, now: Timestamp) -> Result<()> {
        let crontab = &self.table.crontab;
        let skipped = self.timetable.skip_stale(crontab, now, self.catch_up);
        if skipped > 0 {
            tracing::warn!(skipped, "ticks older than -catch-up were skipped");
            self.outlet.status.lock().unwrap().skipped += skipped as u64;
        }
        while let Some((tick, indexes)) = self.timetable.due(now, BATCH_MESSAGES) {
            let entries: Vec<_> = indexes.iter().map(|index| &crontab.entries[*index]).collect();
            let sent = self.outlet.send(&self.table, &entries, tick, None).await?;
            indexes[..sent].iter().for_each(|index| self.timetable.advance(crontab, tick, *index));
            self.publish();
        }
        Ok(())
    }

    /// Feeds until it is told to stop, or the sink fails for good.
    pub async fn run(
        mut self,
        mut reloads: mpsc::Receiver<Result<Option<Arc<Table>>>>,
        state_file: Option<PathBuf>,
        shutdown: Shutdown,
    ) -> Result<()> {
        let (mut failures, mut saved) = (0u32, None);
        if let Some(path) = &state_file {
            state_file::write(path.clone(), self.timetable.sent_through()).await?;
        }
        loop {
            let (now, is_last) = (Timestamp::now(), shutdown.stopping.is_cancelled());
            match shutdown.aborting.run_until_cancelled(self.send_due(now)).await {
                Some(Err(error)) if error.is_transient() => {
                    failures += 1;
                    if failures.is_power_of_two() || is_last {
                        tracing::warn!(%error, failures, "cannot send; the ticks stay due");
                    }
                }
                Some(Err(error)) => return Err(error),
                Some(Ok(())) | None => failures = 0,
            }
            let next = self.timetable.next_tick();
            if let Some(path) = &state_file
                && (is_last
                    || saved.is_none_or(|(time, old)| old != next || now > time + STATE_INTERVAL))
            {
                saved = Some((now, next));
                if let Err(error) =
                    state_file::write(path.clone(), self.timetable.sent_through()).await
                {
                    tracing::warn!(%error, "a restart may send ticks again");
                }
            }
            if is_last {
                return Ok(());
            }
            let pause = match next.map(|tick| tick.duration_since(Timestamp::now())) {
                _ if failures > 0 => backoff::reconnect(failures),
                Some(pause) => pause.try_into().unwrap_or(Duration::ZERO).min(LONGEST_SLEEP),
                None => LONGEST_SLEEP,
            };
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                () = shutdown.stopping.cancelled() => {}
                Some(reload) = reloads.recv() => self.reloaded(reload),
            }
        }
    }

    fn reloaded(&mut self, reload: Result<Option<Arc<Table>>>) {
        let problem = reload.as_ref().err().map(ToString::to_string);
        let before = std::mem::replace(
            &mut self.outlet.status.lock().unwrap().reload_problem,
            problem.clone(),
        );
        match reload {
            Ok(Some(table)) => self.replace(table),
            Err(error) if problem != before => {
                tracing::warn!(%error, "the reload failed; the old crontab stays")
            }
            _ => {}
        }
    }

    fn publish(&self) {
        let mut status = self.outlet.status.lock().unwrap();
        status.entries = self.table.crontab.entries.len() as u64;
        status.next_tick = self.timetable.next_tick();
    }
}
