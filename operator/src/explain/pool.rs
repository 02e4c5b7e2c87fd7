//! The status of a ProcX or a FanOut.

use std::time::Duration;

use procx_crds::{
    Endpoint,
    resources::{PoolSettings, PoolStatus, Scaling},
};
use serde_json::json;

use super::pods::{reported, rolled_out, stall};
use crate::{
    finding::{Finding, Reason},
    kinds::{Assessment, Situation},
    observed::{ChildKind, LiveChild, LivePod, Observed},
    owner::Role,
    plan::{has_watcher, scales_by_watcher},
};

/// How long past its polling interval KEDA may take to call a new watcher.
const KEDA_PATIENCE: Duration = Duration::from_secs(30);

pub fn pool(source: &Endpoint, settings: &PoolSettings, at: Situation) -> Assessment {
    let absent = LiveChild::default();
    let deployment = at.observed.child(ChildKind::Deployment, Role::Worker).unwrap_or(&absent);
    let counted = watcher_pod(at.observed).and_then(|pod| pod.report.as_ref());
    let selector = at.owner.selector(Role::Worker).into_iter();
    let selector: Vec<_> = selector.map(|(label, value)| format!("{label}={value}")).collect();
    let status = PoolStatus {
        driver: Some(source.driver().name.into()),
        waiting: counted.and_then(|report| report.waiting),
        running: running(at.observed).or(counted.and_then(|report| report.running)),
        dead: counted.and_then(|report| report.dead),
        replicas: Some(deployment.status.replicas),
        ready_replicas: Some(deployment.status.ready_replicas),
        selector: Some(selector.join(",")),
        ..Default::default()
    };

    let watcher = has_watcher(source, settings).then(|| watcher_fault(at.observed)).flatten();
    let scaling = settings.scaling.as_ref().filter(|_| !settings.suspend).map(|scaling| {
        let by_watcher = scales_by_watcher(source, settings);
        autoscaling(scaling, by_watcher, watcher.as_ref(), deployment, at)
    });
    // Without KEDA the workers run at their minimum, so the resource is ready all the same.
    let unscaled = scaling.clone().filter(|found| found.reason != Reason::KedaNotInstalled);
    let others = watcher.into_iter().chain(unscaled.filter(|found| !found.reason.holds()));
    let ready = match settings.suspend {
        true => suspension(at.observed),
        false => others.fold(workers(settings, deployment, at.observed), Ord::min),
    };
    let awaits_keda = scaling.as_ref().is_some_and(|found| found.reason == Reason::Progressing);
    let scaling = scaling.map(|found| ("Autoscaling", found));
    Assessment {
        facts: json!(status),
        conditions: [("Ready", ready)].into_iter().chain(scaling).collect(),
        recheck: awaits_keda.then_some(Duration::from_secs(5)),
    }
}

/// During a rollout, the watcher that has run longest and still serves.
fn watcher_pod(observed: &Observed) -> Option<&LivePod> {
    let pods = observed.pods(Role::Watcher).map(|(_, pod)| pod);
    pods.filter(|pod| pod.ready && !pod.deleting).min_by_key(|pod| pod.started)
}

/// The jobs that the workers hold, if all that run have answered.
fn running(observed: &Observed) -> Option<u64> {
    let pods = observed.pods(Role::Worker).filter(|(_, pod)| pod.address.is_some());
    pods.map(|(_, pod)| pod.report.as_ref()?.running).sum()
}

fn suspension(observed: &Observed) -> Finding {
    match observed.pods(Role::Worker).filter(|(_, pod)| !pod.finished).count() {
        0 => Finding::new(Reason::Suspended, "no worker runs, and jobs wait in the queue"),
        pods => Finding::new(Reason::Draining, format!("pods still finishing their jobs: {pods}")),
    }
}

fn workers(settings: &PoolSettings, deployment: &LiveChild, observed: &Observed) -> Finding {
    if let Some(fault) = stall(observed, Role::Worker).or(reported(observed, Role::Worker)) {
        return fault;
    }
    let needed = |replicas| if settings.scaling.is_some() { 1 } else { replicas };
    match deployment.replicas {
        Some(0) => Finding::new(Reason::ScaledToZero, "no worker is wanted at present"),
        Some(replicas) if rolled_out(deployment, needed(replicas)) => {
            Finding::new(Reason::Running, "the workers take jobs")
        }
        _ => Finding::new(Reason::Progressing, "waiting for the workers' pods"),
    }
}

fn watcher_fault(observed: &Observed) -> Option<Finding> {
    if let Some(fault) = stall(observed, Role::Watcher) {
        // At zero replicas the watcher alone shows what would stop a worker too.
        let shared = matches!(fault.reason, Reason::SecretMissing | Reason::ConfigMissing);
        return Some(if shared { fault } else { Finding::new(Reason::WatcherDown, fault.message) });
    }
    let Some(pod) = watcher_pod(observed) else {
        return Some(Finding::new(Reason::Progressing, "waiting for the watcher's pod"));
    };
    let problem = pod.report.as_ref()?.problem.as_ref()?;
    Some(Finding::new(Reason::CountFailed, format!("the queue cannot be counted: {problem}")))
}

fn autoscaling(
    scaling: &Scaling,
    by_watcher: bool,
    watcher_fault: Option<&Finding>,
    deployment: &LiveChild,
    at: Situation,
) -> Finding {
    if !at.keda_installed {
        let replicas = scaling.min_replicas.max(1);
        let message = format!("KEDA is not installed, so replicas stay at {replicas} until it is");
        return Finding::new(Reason::KedaNotInstalled, message);
    }
    if let Some(fault) = watcher_fault.filter(|_| by_watcher) {
        return fault.clone();
    }
    let Some(scaled_object) = at.observed.child(ChildKind::ScaledObject, Role::Worker) else {
        return Finding::new(Reason::Progressing, "waiting for the watcher's pod");
    };
    if let Some(silence) = keda_silence(scaling, by_watcher, scaled_object, at) {
        return silence;
    }
    // KEDA's own message may quote a trigger's connection string, so only its reason is repeated.
    if let Some(failure) = scaled_object.status.condition("Ready", "False") {
        let message =
            format!("KEDA reports {}; the ScaledObject's events say more", failure.reason);
        return Finding::new(Reason::KedaFailed, message);
    }
    let most = scaling.max_replicas;
    if deployment.replicas >= Some(most.into()) {
        return Finding::new(Reason::AtMaxReplicas, format!("already at maxReplicas, {most}"));
    }
    Finding::new(Reason::Scaling, format!("KEDA keeps {} to {most} replicas", scaling.min_replicas))
}

/// KEDA's definitions may be there without KEDA, and a network policy may keep it from the watcher.
fn keda_silence(
    scaling: &Scaling,
    by_watcher: bool,
    scaled_object: &LiveChild,
    at: Situation,
) -> Option<Finding> {
    let patience = scaling.polling_interval.0 + KEDA_PATIENCE;
    let (expected_since, fault) = if by_watcher {
        let watcher = watcher_pod(at.observed)?;
        let idle = watcher.report.as_ref()?.scaler_idle_minutes;
        if idle.is_some_and(|minutes| minutes <= patience.as_secs() / 60) {
            return None;
        }
        let message =
            "KEDA does not call the watcher: does it run, and may it reach the scaler port?";
        (
            watcher.started.max(scaled_object.created),
            Finding::new(Reason::WatcherUnreachable, message),
        )
    } else if scaled_object.status.conditions.is_empty() {
        let message = "KEDA has not taken up the ScaledObject: does it run?";
        (scaled_object.created, Finding::new(Reason::KedaFailed, message))
    } else {
        return None;
    };
    let overdue = at.now.duration_since(expected_since).as_secs_f64() > patience.as_secs_f64();
    Some(if overdue { fault } else { Finding::new(Reason::Progressing, "waiting for KEDA") })
}
