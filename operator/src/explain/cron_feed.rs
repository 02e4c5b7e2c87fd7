//! The status of a CronFeed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use procx_crds::resources::{CronFeedSpec, CronFeedStatus, FeedMode};
use serde_json::json;

use super::pods::{reported, rolled_out, stall};
use crate::{
    finding::{Finding, Reason},
    kinds::{Assessment, Situation},
    observed::{ChildKind, Observed},
    owner::Role,
    plan::Feed,
};

pub fn cron_feed(spec: &CronFeedSpec, at: Situation) -> Assessment {
    let feeders = at.observed.pods(Role::Feeder).map(|(_, pod)| pod);
    let newest = feeders.filter(|pod| pod.report.is_some()).max_by_key(|pod| pod.started);
    let ticks = newest.and_then(|pod| pod.report.as_ref()?.ticks.as_ref());
    let cron_jobs = at.observed.all(ChildKind::CronJob);
    let started = cron_jobs.map(|(_, job)| job.status.last_schedule_time).max().flatten();
    let mut status = CronFeedStatus {
        entries: ticks.map(|ticks| ticks.entries),
        last_run: started.max(ticks.and_then(|ticks| ticks.last)).map(Time),
        next_run: ticks.and_then(|ticks| ticks.next).map(Time),
        skipped_ticks: ticks.map(|ticks| ticks.skipped),
        ..Default::default()
    };
    let ready = match Feed::check(spec, at.now) {
        Err(flaw) => {
            status.bad_line = flaw.line.map(|line| line as u64);
            status.mode = running_mode(at.observed);
            flaw.finding
        }
        Ok(feed) => {
            if let Some(crontab) = &feed.crontab {
                status.entries = Some(crontab.entries.len() as u64);
                status.next_run = crontab.next_tick(at.now).filter(|_| !spec.suspend).map(Time);
            }
            let ready = match feed.mode {
                _ if spec.suspend => Finding::new(Reason::Suspended, "no message is sent"),
                FeedMode::CronJobs => by_cron_jobs(at.observed),
                FeedMode::Deployment => by_feeder(at.observed),
            };
            (status.mode, status.mode_reason) = (Some(feed.mode), Some(feed.why));
            ready
        }
    };
    // Each tick changes a CronJob or a feeder's report, so no timer is needed.
    Assessment { facts: json!(status), conditions: vec![("Ready", ready)], recheck: None }
}

/// What goes on sending after a bad edit.
fn running_mode(observed: &Observed) -> Option<FeedMode> {
    let feeder = observed.child(ChildKind::Deployment, Role::Feeder).map(|_| FeedMode::Deployment);
    feeder.or(observed.all(ChildKind::CronJob).next().map(|_| FeedMode::CronJobs))
}

fn by_cron_jobs(observed: &Observed) -> Finding {
    let abandoned = observed.all(ChildKind::CronJob).filter_map(|(id, job)| {
        let tick = job.status.last_schedule_time.filter(|_| job.status.active.is_empty())?;
        let message = format!("CronJob {} gave up on its tick of {tick}", id.name);
        (job.status.last_successful_time < Some(tick))
            .then(|| Finding::new(Reason::SendFailed, message))
    });
    let failing = stall(observed, Role::Tick).map(|fault| match fault.reason {
        Reason::Crashing => Finding::new(Reason::SendFailed, fault.message),
        _ => fault,
    });
    let scheduled = Finding::new(Reason::Scheduled, "CronJobs send the messages");
    abandoned.chain(failing).fold(scheduled, Ord::min)
}

fn by_feeder(observed: &Observed) -> Finding {
    let deployment = observed.child(ChildKind::Deployment, Role::Feeder);
    let state = match deployment.is_some_and(|deployment| rolled_out(deployment, 1)) {
        true => Finding::new(Reason::Scheduled, "a Deployment sends the messages"),
        false => Finding::new(Reason::Progressing, "waiting for the feeder's pod"),
    };
    stall(observed, Role::Feeder)
        .into_iter()
        .chain(reported(observed, Role::Feeder))
        .fold(state, Ord::min)
}
