//! The jobs that one process has been given, matched against what it writes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{Ticket, lane::Lane, protocol::Answer};
use crate::{handler::Outcome, handlers::process::StderrTail};

/// A job's place is where its line begins in the process's input.
#[derive(Default)]
pub struct Ledger {
    pub unanswered: BTreeMap<u64, Ticket>,
    places: HashMap<Arc<str>, u64>,
    /// Output whose line has not ended yet.
    pub output: Vec<u8>,
    /// This much of it was searched for a line's end.
    searched: usize,
    /// Lines that are no answers, on their way to the worker's standard output.
    pub log: Vec<u8>,
    /// Failures wait for the standard error that came before them.
    pub failed: Vec<(Ticket, Outcome)>,
    pub has_answered: bool,
    /// From then on a failure is no fault of the job's.
    pub was_told_to_stop: bool,
}

impl Ledger {
    /// Returns the id by which the process is to know the job: its own, unless that is in use.
    pub fn add(&mut self, place: u64, ticket: Ticket) -> (Arc<str>, &Ticket) {
        let mut id: Arc<str> = ticket.task.job.id.as_str().into();
        while self.places.contains_key(&id) {
            id = format!("{id}#{place}").into();
        }
        self.places.insert(id.clone(), place);
        (id, self.unanswered.entry(place).or_insert(ticket))
    }

    pub fn oldest(&self) -> Option<(u64, &Ticket)> {
        self.unanswered.first_key_value().map(|(place, ticket)| (*place, ticket))
    }

    /// Acts on the whole lines in `output`.
    pub fn read_lines(&mut self, lane: &Lane) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &self.output[self.searched..]) {
            let line = &self.output[start..=self.searched + end];
            start += line.len();
            let answered = Answer::read(line).and_then(|answer| {
                let ticket = self.unanswered.remove(&self.places.remove(&*answer.id)?)?;
                Some((ticket, answer.outcome(lane.shared.wants_results)))
            });
            self.has_answered |= answered.is_some();
            match answered {
                None => self.log.extend_from_slice(line),
                Some((ticket, outcome @ Outcome::Done(_))) => ticket.end(&lane.gauge, outcome),
                Some((ticket, _)) if self.was_told_to_stop => {
                    ticket.end(&lane.gauge, Outcome::Untouched)
                }
                Some(failure) => self.failed.push(failure),
            }
        }
        self.output.drain(..start);
        self.searched = self.output.len();
    }

    pub fn report_failures(&mut self, lane: &Lane, tail: &StderrTail) {
        for (ticket, outcome) in self.failed.drain(..) {
            ticket.end(&lane.gauge, tail.explain(outcome));
        }
    }

    /// Acts on the last line of a process that has ended, unless `is_cut` says that it is no line.
    pub fn finish(&mut self, lane: &Lane, is_cut: bool) {
        if is_cut {
            self.output.clear();
            self.searched = 0;
        } else if self.output.last().is_some_and(|byte| *byte != b'\n') {
            self.output.push(b'\n');
        }
        self.read_lines(lane);
    }
}
