//! Crontabs: their lines, their times and the messages that they give.

mod cron_jobs;
mod fields;
mod go_json;
mod lines;
mod message;
mod schedule;
mod template;

use std::collections::BTreeMap;

use jiff::{
    Timestamp,
    tz::{TimeZone, TimeZoneDatabase},
};
use serde::{Deserialize, Serialize};

pub use self::{
    cron_jobs::{CronJobPlan, MOST_CRON_JOBS, scheduled_time},
    message::{FeedMessage, Identity, LARGEST_MESSAGE, MessageFormat},
    schedule::Schedule,
    template::Template,
};

/// The largest crontab or template, in bytes.
pub const LARGEST_CRONTAB: usize = 16 << 20;

/// A crontab, read whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Crontab {
    pub entries: Vec<Entry>,
    /// They apply to every entry, wherever they stand.
    pub variables: BTreeMap<String, String>,
}

/// One scheduled command.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub line: usize,
    /// Its place among the entries, from 1.
    pub number: u64,
    /// Made from its schedule, `CRON_TZ` and command, so edits to other lines leave it alone.
    /// Small enough to pass through a double.
    pub content_id: u64,
    pub schedule: Schedule,
    pub zone: TimeZone,
    pub command: String,
    /// Whether `zone` comes from the crontab.
    names_zone: bool,
    /// What followed the command on its line. Only sqsjfr's exact bytes keep it.
    trailing_space: String,
}

/// Why a crontab cannot be used. It never quotes a variable's value or a command.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct LineError {
    pub line: usize,
    pub problem: String,
}

/// What a feeder serves at `/status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FeedStatus {
    pub entries: u64,
    /// Messages that the sink confirmed.
    pub succeeded: u64,
    /// Messages in sends that failed, counted at each try.
    pub failed: u64,
    /// Ticks that the catch-up rule left out.
    pub skipped: u64,
    /// The scheduled time of the latest message sent.
    pub last_tick: Option<Timestamp>,
    pub next_tick: Option<Timestamp>,
    /// Why the latest send failed.
    pub send_problem: Option<String>,
    /// Why the latest reload failed, such as a bad line.
    pub reload_problem: Option<String>,
}

impl Entry {
    /// Its ticks later than `after`, in order.
    pub fn ticks(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        let next = |time: &Timestamp| self.schedule.next(*time, &self.zone);
        std::iter::successors(next(&after), next)
    }

    /// Its last tick later than `after` and no later than `until`.
    pub fn last_tick(&self, after: Timestamp, until: Timestamp) -> Option<Timestamp> {
        self.schedule.last(after, until, &self.zone)
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("local")
    }
}

impl Crontab {
    /// The first tick of any entry later than `after`.
    pub fn next_tick(&self, after: Timestamp) -> Option<Timestamp> {
        self.entries.iter().filter_map(|entry| entry.ticks(after).next()).min()
    }

    /// The last tick of any entry later than `after` and no later than `until`.
    pub fn last_tick(&self, after: Timestamp, until: Timestamp) -> Option<Timestamp> {
        self.entries.iter().filter_map(|entry| entry.last_tick(after, until)).max()
    }
}

/// Looks a zone up in the built-in data, so that every feeder and the operator agree on it.
pub fn time_zone(name: &str) -> Result<TimeZone, String> {
    let zone = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| format!("{} is not a time zone such as Europe/Berlin or UTC", quote(name)))
}

/// The start of a word, for an error.
fn quote(word: &str) -> String {
    format!("{:?}", word.chars().take(40).collect::<String>())
}
