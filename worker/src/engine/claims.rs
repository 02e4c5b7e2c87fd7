//! The jobs that the worker holds, from claim to settlement, and whose turn it is.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::job::Job;

/// Numbers claims in the order received. A job's id will not do: a queue may repeat it.
pub type Ticket = u64;

pub struct Claim {
    pub job: Arc<Job>,
    pub received: Instant,
    pub renewed: Instant,
    /// When it last became ready to start, or started.
    pub since: Instant,
    /// Present while the job runs.
    pub abort: Option<CancellationToken>,
    /// Another worker may have the job, so it is not to be settled.
    pub lost: bool,
}

#[derive(Default)]
pub struct Claims {
    held: BTreeMap<Ticket, Claim>,
    ready: VecDeque<Ticket>,
    /// For each group with a job that is ready or running, the jobs behind that one.
    groups: HashMap<String, VecDeque<Ticket>>,
    next_ticket: Ticket,
}

impl Claims {
    pub fn add(&mut self, job: Job, now: Instant) {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        match job.group.as_ref().map(|group| (group, self.groups.get_mut(group))) {
            Some((_, Some(behind))) => behind.push_back(ticket),
            Some((group, None)) => {
                self.groups.insert(group.clone(), VecDeque::new());
                self.ready.push_back(ticket);
            }
            None => self.ready.push_back(ticket),
        }
        let claim = Claim {
            job: Arc::new(job),
            received: now,
            renewed: now,
            since: now,
            abort: None,
            lost: false,
        };
        self.held.insert(ticket, claim);
    }

    pub fn next_ready(&mut self) -> Option<Ticket> {
        self.ready.pop_front()
    }

    /// Ends a job's turn in its group. If it is `gone` from the queue, the next one is ready.
    /// Otherwise those behind it must not run yet, and are returned.
    pub fn end_turn(&mut self, ticket: Ticket, gone: bool, now: Instant) -> VecDeque<Ticket> {
        let Some(group) = self.held.get(&ticket).and_then(|claim| claim.job.group.clone()) else {
            return VecDeque::new();
        };
        if gone && let Some(next) = self.groups.get_mut(&group).and_then(VecDeque::pop_front) {
            self.ready.push_back(next);
            self.get(next).since = now;
            return VecDeque::new();
        }
        self.groups.remove(&group).unwrap_or_default()
    }

    /// Every job that has not started, in the order received.
    pub fn take_unstarted(&mut self) -> Vec<Ticket> {
        let mut tickets: Vec<_> = self.ready.drain(..).collect();
        tickets.extend(self.groups.values_mut().flat_map(|behind| behind.drain(..)));
        let held = &self.held;
        let running = held.values().filter(|claim| claim.abort.is_some());
        let running: Vec<_> = running.filter_map(|claim| claim.job.group.as_ref()).collect();
        self.groups.retain(|group, _| running.contains(&group));
        tickets.sort_unstable();
        tickets
    }

    pub fn get(&mut self, ticket: Ticket) -> &mut Claim {
        self.held.get_mut(&ticket).expect("a ticket lives as long as its claim")
    }

    pub fn find(&mut self, ticket: Ticket) -> Option<&mut Claim> {
        self.held.get_mut(&ticket)
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Claim> {
        self.held.remove(&ticket)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Ticket, &Claim)> {
        self.held.iter().map(|(ticket, claim)| (*ticket, claim))
    }

    pub fn abort_all(&self) {
        self.held
            .values()
            .filter_map(|claim| claim.abort.as_ref())
            .for_each(CancellationToken::cancel);
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// Since when the next job to start has waited for a slot.
    pub fn ready_since(&self) -> Option<Instant> {
        self.ready.front().map(|ticket| self.held[ticket].since)
    }

    /// Jobs that wait for an earlier one of their group.
    pub fn behind(&self) -> usize {
        self.groups.values().map(VecDeque::len).sum()
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.held.first_key_value().map(|(_, claim)| claim.received)
    }
}
