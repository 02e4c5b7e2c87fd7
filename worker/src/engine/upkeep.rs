//! Telling the source what became of jobs, and keeping the claims on the rest.

use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::{Mode, Run, claims::Ticket, outage::Outage};
use crate::{
    Error, Result,
    queue::{Fate, Settlement, Verdict},
};

/// How long the settlement of a short job waits for company.
const LINGER: Duration = Duration::from_millis(30);
/// How often a drain with nothing to do asks whether other workers are done.
const CENSUS_INTERVAL: Duration = Duration::from_millis(200);

pub enum Answer {
    Settled(Vec<Ticket>, Vec<Settlement>, Result<Vec<Fate>>),
    Renewed(Vec<Ticket>, Instant, Result<Vec<Fate>>),
    Census(Result<Option<bool>>),
    Farewell,
}

pub struct Upkeep {
    pub call: Option<BoxFuture<'static, Answer>>,
    pub outage: Outage,
    finished: Vec<(Ticket, Settlement)>,
    being_settled: usize,
    settle_by: Instant,
    next_renewal: Instant,
    next_census: Instant,
    not_before: Instant,
    said_farewell: bool,
}

impl Upkeep {
    pub fn new(now: Instant) -> Self {
        Self {
            call: None,
            outage: Outage::default(),
            finished: Vec::new(),
            being_settled: 0,
            settle_by: now,
            next_renewal: now,
            next_census: now,
            not_before: now,
            said_farewell: false,
        }
    }

    pub fn unsettled(&self) -> usize {
        self.finished.len() + self.being_settled
    }
}

impl Run {
    pub(super) fn settle_later(&mut self, ticket: Ticket, verdict: Verdict, now: Instant) {
        let claim = self.claims.get(ticket);
        if claim.lost {
            self.claims.remove(ticket);
            return;
        }
        let upkeep = &mut self.upkeep;
        if !matches!(verdict, Verdict::Done) || claim.job.group.is_some() {
            upkeep.settle_by = now;
        } else if upkeep.finished.is_empty() {
            upkeep.settle_by = now + self.engine.source.linger().unwrap_or(LINGER);
        }
        upkeep.finished.push((ticket, Settlement { job: claim.job.clone(), verdict }));
    }

    pub(super) fn keep_up(&mut self, now: Instant) {
        if self.upkeep.call.is_some() {
            return;
        } else if now < self.upkeep.not_before {
            return self.wake_at(self.upkeep.not_before);
        }
        self.upkeep.call = self
            .farewell()
            .or_else(|| self.renewal(now))
            .or_else(|| self.settlement(now))
            .or_else(|| self.census(now));
    }

    /// Tells the source that intake is over, if settlements are still to come.
    fn farewell(&mut self) -> Option<BoxFuture<'static, Answer>> {
        if self.intake.is_open() || self.claims.is_empty() || self.upkeep.said_farewell {
            return None;
        }
        self.upkeep.said_farewell = true;
        let source = self.engine.source.clone();
        Some(Box::pin(async move {
            source.stop_receiving().await;
            Answer::Farewell
        }))
    }

    fn renewal(&mut self, now: Instant) -> Option<BoxFuture<'static, Answer>> {
        if now < self.upkeep.next_renewal {
            return None;
        }
        let lease = self.engine.options.lease;
        self.upkeep.next_renewal = now + lease / 3;
        let aging =
            self.claims.iter().filter(|(_, claim)| !claim.lost && now >= claim.renewed + lease / 6);
        let (tickets, jobs): (Vec<_>, Vec<_>) =
            aging.map(|(ticket, claim)| (ticket, claim.job.clone())).unzip();
        let source = self.engine.source.clone();
        (!jobs.is_empty()).then(|| {
            Box::pin(async move { Answer::Renewed(tickets, now, source.renew(&jobs).await) }) as _
        })
    }

    fn settlement(&mut self, now: Instant) -> Option<BoxFuture<'static, Answer>> {
        let upkeep = &mut self.upkeep;
        if upkeep.finished.is_empty() {
            return None;
        }
        let nothing_follows = !self.intake.is_open()
            || (self.intake.exhausted && self.engine.options.mode == Mode::Drain);
        if now < upkeep.settle_by && !nothing_follows && upkeep.finished.len() < self.pace.reserve()
        {
            let time = upkeep.settle_by;
            self.wake_at(time);
            return None;
        }
        upkeep.being_settled = upkeep.finished.len().min(self.engine.source.largest_settlement());
        let (tickets, batch): (Vec<_>, Vec<_>) =
            upkeep.finished.drain(..upkeep.being_settled).unzip();
        let source = self.engine.source.clone();
        Some(Box::pin(async move {
            let fates = source.settle(&batch).await;
            Answer::Settled(tickets, batch, fates)
        }))
    }

    fn census(&mut self, now: Instant) -> Option<BoxFuture<'static, Answer>> {
        let intake = &self.intake;
        let seems_over = intake.is_open() && intake.exhausted && self.claims.is_empty();
        if self.engine.options.mode != Mode::Drain || intake.blind || !seems_over {
            return None;
        } else if now < self.upkeep.next_census {
            self.wake_at(self.upkeep.next_census);
            return None;
        }
        self.upkeep.next_census = now + CENSUS_INTERVAL;
        let source = self.engine.source.clone();
        Some(Box::pin(async move { Answer::Census(source.has_unfinished().await) }))
    }

    pub(super) fn kept_up(&mut self, answer: Answer) {
        let now = Instant::now();
        let (operation, trouble) = match answer {
            Answer::Settled(tickets, batch, fates) => {
                ("settle", self.settled(tickets, batch, fates))
            }
            Answer::Renewed(tickets, asked, fates) => {
                ("renew", self.renewed(&tickets, asked, fates))
            }
            Answer::Census(Ok(unfinished)) => {
                self.intake.blind = unfinished.is_none();
                if unfinished == Some(false) && self.claims.is_empty() {
                    self.close_intake();
                }
                ("count", None)
            }
            Answer::Farewell => return,
            Answer::Census(Err(error)) => ("count", Some(error)),
        };
        match trouble {
            None => self.upkeep.outage.recovered(operation),
            Some(error) if error.is_transient() => {
                let retry = self.upkeep.outage.failed(operation, &error, now);
                self.upkeep.not_before = retry.min(now + self.engine.options.lease / 6);
            }
            Some(error) => self.fail(error.context(format_args!("cannot {operation} jobs"))),
        }
    }

    fn settled(
        &mut self,
        tickets: Vec<Ticket>,
        batch: Vec<Settlement>,
        fates: Result<Vec<Fate>>,
    ) -> Option<Error> {
        let mut trouble = None;
        let mut again = Vec::new();
        for ((ticket, settlement), fate) in tickets.into_iter().zip(batch).zip(each(fates)) {
            match fate {
                Fate::Confirmed => {}
                Fate::Lost if matches!(settlement.verdict, Verdict::Release) => {}
                Fate::Lost => {
                    let id = settlement.job.id.as_str();
                    tracing::warn!(
                        id,
                        "the claim ran out before the job was settled, so it may run again"
                    );
                }
                Fate::Failed(error) if error.is_transient() => {
                    trouble.get_or_insert(error);
                    again.push((ticket, settlement));
                    continue;
                }
                Fate::Failed(error) => trouble = Some(error),
            }
            self.claims.remove(ticket);
        }
        self.upkeep.being_settled = 0;
        if !again.is_empty() {
            self.upkeep.settle_by = Instant::now();
            self.upkeep.finished.splice(..0, again);
        }
        trouble
    }

    fn renewed(
        &mut self,
        tickets: &[Ticket],
        asked: Instant,
        fates: Result<Vec<Fate>>,
    ) -> Option<Error> {
        let mut trouble = None;
        for (ticket, fate) in tickets.iter().zip(each(fates)) {
            let Some(claim) = self.claims.find(*ticket) else { continue };
            match fate {
                Fate::Confirmed => claim.renewed = asked,
                Fate::Lost => {
                    claim.lost = true;
                    claim.abort.iter().for_each(|abort| abort.cancel());
                }
                Fate::Failed(error) => trouble = Some(error),
            }
        }
        if trouble.as_ref().is_some_and(Error::is_transient) {
            // Sooner than usual, yet late enough for settlements to get their turn.
            self.upkeep.next_renewal = Instant::now() + self.engine.options.lease / 6 + LINGER;
        }
        trouble
    }
}

/// A call's error is the fate of every entry, and an entry that a source left out has failed.
fn each(fates: Result<Vec<Fate>>) -> impl Iterator<Item = Fate> {
    let (fates, rest) = match fates {
        Ok(fates) => (fates, Error::transient("the broker's answer was incomplete")),
        Err(error) => (Vec::new(), error),
    };
    fates.into_iter().chain(std::iter::repeat(Fate::Failed(rest)))
}
