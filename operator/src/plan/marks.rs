//! The annotations that tell Kubernetes and node autoscalers which workers are busy.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;

use crate::{observed::Observed, owner::Role, report::Load};

pub const MARKS: [&str; 3] = [
    "controller.kubernetes.io/pod-deletion-cost",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "karpenter.sh/do-not-disrupt",
];

/// Annotations of one pod to set, or with `None` to remove.
#[derive(Debug, PartialEq)]
pub struct Marking {
    pub pod: String,
    pub changes: BTreeMap<&'static str, Option<&'static str>>,
}

pub fn markings(template: &PodTemplateSpec, shield: bool, observed: &Observed) -> Vec<Marking> {
    let users = template.metadata.as_ref().and_then(|metadata| metadata.annotations.as_ref());
    let workers = observed.pods(Role::Worker).filter(|(_, pod)| !pod.finished);
    let markings = workers.filter_map(|(name, pod)| {
        let load = match &pod.report {
            Some(report) => report.load,
            None if pod.address.is_none() => Load::Idle,
            // It runs but has not answered, so what is known of it stands.
            None => return None,
        };
        let wanted = match load {
            Load::Idle => [None; 3],
            Load::Working => [Some("100"), None, None],
            Load::LongJob => [Some("1000"), shield.then_some("false"), shield.then_some("true")],
        };
        let changes: BTreeMap<_, _> = (MARKS.into_iter().zip(wanted).zip(&pod.marks))
            .filter(|((_, wanted), present)| *wanted != present.as_deref())
            .map(|(change, _)| change)
            .filter(|(mark, _)| !users.is_some_and(|users| users.contains_key(*mark)))
            .collect();
        (!changes.is_empty()).then(|| Marking { pod: name.clone(), changes })
    });
    markings.collect()
}
