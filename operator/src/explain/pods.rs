//! Why pods do not run.

use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

use crate::{
    finding::{Finding, Reason},
    observed::{ChildKind, LiveChild, LivePod, Observed},
    owner::Role,
};

/// What keeps a pod from being ready, if it is more than a start that takes its time.
pub fn trouble(status: &PodStatus) -> Option<Finding> {
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    containers.flatten().filter_map(container_trouble).min().or_else(|| {
        let mut conditions = status.conditions.iter().flatten();
        let unplaced = conditions.find(|found| found.reason.as_deref() == Some("Unschedulable"))?;
        Some(Finding::new(Reason::Unschedulable, unplaced.message.clone().unwrap_or_default()))
    })
}

fn container_trouble(container: &ContainerStatus) -> Option<Finding> {
    let found = |reason, text: &str| {
        Some(Finding::new(reason, format!("container {}: {}", container.name, text.trim())))
    };
    let state = container.state.as_ref()?;
    if let Some(waiting) = &state.waiting {
        let message = waiting.message.as_deref().unwrap_or_default();
        match waiting.reason.as_deref()? {
            // The kubelet is slow, and tries again.
            "CreateContainerConfigError" if message.contains("timed out waiting") => {}
            "CreateContainerConfigError" if message.to_lowercase().contains("secret") => {
                return found(Reason::SecretMissing, message);
            }
            "CreateContainerConfigError" => return found(Reason::ConfigMissing, message),
            // The kubelet's message changes with every try, and each change would be a write.
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
                let text = format!("cannot pull {}; the pod's events say why", container.image);
                return found(Reason::ImageNotPulled, &text);
            }
            "CreateContainerError" => return found(Reason::Crashing, message),
            _ => {}
        }
    }
    // One that has just been restarted counts as failing until it is ready.
    let last = container.last_state.as_ref().filter(|_| !container.ready);
    let ended = state.terminated.as_ref().or(last.and_then(|last| last.terminated.as_ref()))?;
    let message = ended.message.as_deref().unwrap_or("its log says why");
    match (ended.exit_code, ended.reason.as_deref()) {
        (0, _) => None,
        (_, Some("OOMKilled")) => found(Reason::OutOfMemory, "killed for using too much memory"),
        _ if message.contains("program not found")
            || message.contains("executable file not found") =>
        {
            found(Reason::ProgramNotFound, message)
        }
        (2, _) if ended.message.is_some() => found(Reason::BadSettings, message),
        (code, _) => found(Reason::Crashing, &format!("exit code {code}: {message}")),
    }
}

/// The worst trouble of the Deployment of one role and of its pods.
pub fn stall(observed: &Observed, role: Role) -> Option<Finding> {
    let deployment = observed.child(ChildKind::Deployment, role);
    let refusal = deployment.and_then(|live| live.status.condition("ReplicaFailure", "True"));
    let refusal = refusal.map(|refusal| Finding::new(Reason::PodsRefused, &refusal.message));
    let trouble = worst(observed, role, |pod| pod.trouble.as_ref());
    trouble.into_iter().chain(refusal).min().or_else(|| stuck(observed, role))
}

/// A pod's status is silent on a volume that cannot be mounted, so only time tells.
fn stuck(observed: &Observed, role: Role) -> Option<Finding> {
    observed.child(ChildKind::Deployment, role)?.status.condition("Progressing", "False")?;
    // A rollout may also be waiting for long jobs, and then no pod is starting.
    let mut pods = observed.pods(role);
    let (name, _) =
        pods.find(|(_, pod)| pod.address.is_none() && !pod.deleting && !pod.finished)?;
    let message = format!("pod {name} does not start, as when a volume is missing; see its events");
    Some(Finding::new(Reason::PodsStuck, message))
}

/// The worst problem that the running pods of one role report.
pub fn reported(observed: &Observed, role: Role) -> Option<Finding> {
    worst(observed, role, |pod| pod.report.as_ref()?.problem.as_ref())
}

fn worst(observed: &Observed, role: Role, of: fn(&LivePod) -> Option<&Finding>) -> Option<Finding> {
    let pods = observed.pods(role).filter(|(_, pod)| !pod.deleting && !pod.finished);
    let named = |name, found: &Finding| Finding::new(found.reason, format!("pod {name}: {found}"));
    pods.filter_map(|(name, pod)| Some(named(name, of(pod)?))).min()
}

/// Whether every pod of a Deployment has its latest template, and `wanted` of them are ready.
pub fn rolled_out(deployment: &LiveChild, wanted: i64) -> bool {
    let status = &deployment.status;
    status.observed_generation >= deployment.generation
        && status.updated_replicas == status.replicas
        && i64::from(status.ready_replicas) >= wanted
}
