//! Attempts counted by the worker, for brokers that keep no count.

use std::{collections::HashMap, sync::Mutex};

use crate::queue::Verdict;

/// Jobs that another worker finishes are never heard of again, so the oldest counts are dropped.
const GENERATION: usize = 100_000;

#[derive(Default)]
pub struct Attempts(Mutex<Generations>);

/// The attempts used by each job that failed or is held.
#[derive(Default)]
struct Generations {
    new: HashMap<String, u32>,
    old: HashMap<String, u32>,
}

impl Attempts {
    /// Counts an attempt at the job `id` and returns its number.
    pub fn claim(&self, id: &str) -> u32 {
        let mut counts = self.0.lock().unwrap();
        let attempt = counts.take(id).saturating_add(1);
        counts.put(id, attempt);
        attempt
    }

    /// Records what became of `attempt`. Repeating the call changes nothing.
    pub fn settle(&self, id: &str, attempt: u32, verdict: &Verdict) {
        let mut counts = self.0.lock().unwrap();
        counts.take(id);
        match verdict {
            Verdict::Done => {}
            Verdict::Retry(_) | Verdict::Dead(_) => counts.put(id, attempt),
            Verdict::Defer(_) | Verdict::Release => counts.put(id, attempt.saturating_sub(1)),
        }
    }
}

impl Generations {
    fn take(&mut self, id: &str) -> u32 {
        self.new.remove(id).or_else(|| self.old.remove(id)).unwrap_or(0)
    }

    fn put(&mut self, id: &str, attempts: u32) {
        if self.new.len() >= GENERATION {
            self.old = std::mem::take(&mut self.new);
        }
        if attempts > 0 {
            self.new.insert(id.to_owned(), attempts);
        }
    }
}
