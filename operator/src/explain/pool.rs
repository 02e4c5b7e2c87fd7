//! The status of a ProcX or a FanOut.

use std::time::Duration;

use jiff::SignedDuration;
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
    report::Report,
};

/// How long past its polling interval KEDA may take to call a new watcher.
const KEDA_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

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
        recheck: awaits_keda.then_some(Duration::from_secs(15)),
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
    let replicas = deployment.replicas.unwrap_or_default();
    let needed = if settings.scaling.is_some() { replicas.min(1) } else { replicas };
    match replicas {
        _ if !rolled_out(deployment, needed) => {
            Finding::new(Reason::Progressing, "waiting for the workers' pods")
        }
        0 => Finding::new(Reason::ScaledToZero, "no worker is wanted at present"),
        _ => Finding::new(Reason::Running, "the workers take jobs"),
    }
}

fn watcher_fault(observed: &Observed) -> Option<Finding> {
    if let Some(fault) = stall(observed, Role::Watcher) {
        // At zero replicas the watcher alone shows what would stop a worker too.
        let shared = matches!(fault.reason, Reason::SecretMissing | Reason::ConfigMissing);
        return Some(if shared { fault } else { Finding::new(Reason::WatcherDown, fault.message) });
    }
    let Some(pod) = watcher_pod(observed) else {
        let deployment = observed.child(ChildKind::Deployment, Role::Watcher);
        let stuck = deployment.and_then(|live| live.status.condition("Progressing", "False"));
        return Some(match stuck {
            Some(stuck) => Finding::new(Reason::WatcherDown, &stuck.message),
            None => Finding::new(Reason::Progressing, "waiting for the watcher's pod"),
        });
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
    let watcher = watcher_pod(at.observed).filter(|_| by_watcher);
    if let Some(silence) = watcher.and_then(|pod| keda_silence(scaling, pod, scaled_object, at)) {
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

fn keda_silence(
    scaling: &Scaling,
    watcher: &LivePod,
    scaled_object: &LiveChild,
    at: Situation,
) -> Option<Finding> {
    let Report { scaler_idle_minutes, .. } = watcher.report.as_ref()?;
    let patience = scaling.polling_interval.0.as_secs() as i64 + KEDA_PATIENCE.as_secs();
    let age = at.now.duration_since(watcher.started.max(scaled_object.created)).as_secs();
    match scaler_idle_minutes {
        Some(minutes) if (*minutes as i64) * 60 <= patience => None,
        _ if age <= patience => Some(Finding::new(Reason::Progressing, "waiting for KEDA to call")),
        _ => Some(Finding::new(
            Reason::WatcherUnreachable,
            "KEDA does not call the watcher: is KEDA running, and may it reach the pod's scaler port?",
        )),
    }
}
