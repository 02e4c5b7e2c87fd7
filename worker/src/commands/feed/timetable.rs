//! Which ticks are still to be sent, and the catch-up rule.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use procx_crds::crontab::{Crontab, Entry};

const SECOND: SignedDuration = SignedDuration::from_secs(1);
/// Skipped ticks are counted one by one, which must not delay those that are due.
const MOST_COUNTED: usize = 100_000;

/// Each entry's earliest unsent tick.
pub struct Timetable {
    /// A tick, and the index of its entry.
    pending: BTreeSet<(Timestamp, usize)>,
    /// The latest time seen. A clock that is set back repeats no tick.
    latest: Timestamp,
}

/// The first of the entry's ticks after `after` that the catch-up rule sends: all those later than
/// `recent`, and its latest in any case.
fn first_to_send(
    entry: &Entry,
    after: Timestamp,
    recent: Timestamp,
    now: Timestamp,
) -> Option<Timestamp> {
    let next = entry.ticks(after.max(recent)).next();
    next.filter(|tick| *tick <= now).or_else(|| entry.last_tick(after, now)).or(next)
}

impl Timetable {
    /// Begins with the ticks later than `after`. Of those before `recent`, only an entry's latest
    /// is kept.
    pub fn new(crontab: &Crontab, after: Timestamp, recent: Timestamp, now: Timestamp) -> Self {
        let first =
            |(index, entry)| Some((first_to_send(entry, after, recent.min(now), now)?, index));
        Self {
            pending: crontab.entries.iter().enumerate().filter_map(first).collect(),
            latest: now.max(after),
        }
    }

    /// Moves to a new crontab. Entries that it shares with the old one keep their unsent ticks.
    pub fn replace(&mut self, old: &Crontab, new: &Crontab) {
        let after = self.sent_through();
        let kept: HashMap<_, _> = self
            .pending
            .iter()
            .map(|(tick, index)| (old.entries[*index].content_id, *tick))
            .collect();
        let first = |(index, entry): (usize, &Entry)| {
            let after = kept.get(&entry.content_id).map_or(after, |tick| *tick - SECOND);
            Some((entry.ticks(after).next()?, index))
        };
        self.pending = new.entries.iter().enumerate().filter_map(first).collect();
    }

    /// Applies the catch-up rule, and says how many ticks it left out, up to a limit.
    pub fn skip_stale(
        &mut self,
        crontab: &Crontab,
        now: Timestamp,
        catch_up: SignedDuration,
    ) -> usize {
        self.latest = self.latest.max(now);
        let recent = now - catch_up;
        let fresh = self.pending.split_off(&(recent, 0));
        let mut skipped = 0;
        for (tick, index) in std::mem::replace(&mut self.pending, fresh) {
            let entry = &crontab.entries[index];
            let first = first_to_send(entry, tick - SECOND, recent, now).unwrap_or(tick);
            let left_out = entry.ticks(tick - SECOND).take_while(|tick| *tick < first);
            skipped += left_out.take(MOST_COUNTED - skipped).count();
            self.pending.insert((first, index));
        }
        skipped
    }

    /// The earliest tick if it is due, and the indexes of up to `most` of its entries.
    pub fn due(&self, now: Timestamp, most: usize) -> Option<(Timestamp, Vec<usize>)> {
        let tick = self.next_tick().filter(|tick| *tick <= now)?;
        let entries = self.pending.iter().take_while(|(time, _)| *time == tick);
        Some((tick, entries.take(most).map(|(_, index)| *index).collect()))
    }

    pub fn advance(&mut self, crontab: &Crontab, tick: Timestamp, index: usize) {
        self.pending.remove(&(tick, index));
        self.pending.extend(crontab.entries[index].ticks(tick).next().map(|next| (next, index)));
    }

    pub fn next_tick(&self) -> Option<Timestamp> {
        self.pending.first().map(|(tick, _)| *tick)
    }

    /// No tick up to this time is still to be sent.
    pub fn sent_through(&self) -> Timestamp {
        self.next_tick().map_or(self.latest, |tick| self.latest.min(tick - SECOND))
    }
}
