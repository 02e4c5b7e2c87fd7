//! The pod of a FanOut.

use k8s_openapi::api::core::v1::PodSpec;
use procx_crds::resources::{FanOutSpec, Rollout};

use super::{
    Plan,
    pod::{self, WORKER},
    pool::{self, Pool},
};
use crate::{finding::Finding, kinds::Situation, owner::Role};

/// A pod moves messages in batches, so it takes a long backlog to be worth another.
const MESSAGES_A_REPLICA: u32 = 1000;

pub fn fan_out(spec: &FanOutSpec, at: Situation) -> Result<Plan, Finding> {
    let container = pod::own_container(WORKER, &["fanout"], &spec.worker, at);
    let generated = PodSpec {
        containers: vec![pod::serving(pod::with_settings(container, &spec.pod), &spec.worker)],
        service_account_name: spec.pod.service_account_name.clone(),
        termination_grace_period_seconds: Some(60),
        ..Default::default()
    };
    let pool = Pool {
        source: &spec.source,
        settings: &spec.pool,
        worker: &spec.worker,
        pod: pod::template(Role::Worker, generated, spec.pod.pod_template.as_ref(), at),
        variables: spec.variables(),
        slots: MESSAGES_A_REPLICA,
        // Two pods at once would reorder messages.
        rollout: Rollout::Recreate,
    };
    pool::plan(pool, at)
}
