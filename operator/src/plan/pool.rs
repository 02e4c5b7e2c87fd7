//! What a ProcX and a FanOut have in common: workers on a queue, their watcher and their scaling.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use procx_crds::{
    Endpoint,
    flags::Variable,
    resources::{PoolSettings, Rollout, Worker},
};

use super::{Plan, deployment, marks, pod, scaled_object, watcher};
use crate::{
    finding::{Finding, Reason},
    kinds::Situation,
    observed::ChildKind,
    owner::Role,
};

pub struct Pool<'a> {
    pub source: &'a Endpoint,
    pub settings: &'a PoolSettings,
    pub worker: &'a Worker,
    /// The workers' pod, as yet without `variables`.
    pub pod: PodTemplateSpec,
    pub variables: Vec<Variable>,
    /// Jobs that a pod works on at once.
    pub slots: u32,
    /// Unless the settings say otherwise.
    pub rollout: Rollout,
}

impl Pool<'_> {
    /// Jobs for each replica.
    pub fn target(&self) -> u32 {
        self.settings.scaling.as_ref().and_then(|scaling| scaling.target).unwrap_or(self.slots)
    }
}

pub fn has_watcher(source: &Endpoint, settings: &PoolSettings) -> bool {
    scales_by_watcher(source, settings) || settings.watcher.as_ref().is_some_and(|w| w.enabled)
}

pub fn scales_by_watcher(source: &Endpoint, settings: &PoolSettings) -> bool {
    let own_trigger = settings.scaling.as_ref().is_some_and(|scaling| scaling.triggers.is_none());
    own_trigger && !matches!(source, Endpoint::GcpPubsub(_))
}

/// Refuses what takes reading a query, which the schema cannot do.
fn check(Pool { source, settings, .. }: &Pool) -> Result<(), Finding> {
    let most = settings.scaling.as_ref().map(|scaling| scaling.max_replicas).or(settings.replicas);
    let problem = if most > Some(1) && !source.can_be_shared() {
        "its jobs cannot be claimed, so a second replica needs queryKey or acceptDuplicates"
    } else if has_watcher(source, settings) && !source.can_be_counted() {
        "a retrieveQuery that claims its own rows needs a countQuery to be watched or scaled"
    } else {
        return Ok(());
    };
    Err(Finding::new(Reason::InvalidSpec, format!("spec.source: {problem}")))
}

pub fn plan(pool: Pool, at: Situation) -> Result<Plan, Finding> {
    check(&pool)?;
    let mut pod = pool.pod.clone();
    let own = pod::daemon_variables(&pod, pool.worker, pool.variables.clone());
    pod::configure(&mut pod, own);
    // An SQLite file is on a volume that one node mounts at a time.
    let alone = !pool.source.can_be_shared() || matches!(pool.source, Endpoint::Sqlite(_));
    let rollout =
        pool.settings.strategy.unwrap_or(if alone { Rollout::Recreate } else { pool.rollout });
    let workers = deployment(at.owner, Role::Worker, replicas(pool.settings, at), rollout, &pod);

    let has_scaled_object = at.observed.child(ChildKind::ScaledObject, Role::Worker).is_some();
    // KEDA backs off for up to a minute from a scaler that is not there yet.
    let answerable = !scales_by_watcher(pool.source, pool.settings)
        || has_scaled_object
        || at.observed.serves(Role::Watcher);
    let scaling = pool.settings.scaling.as_ref();
    let scaled_object = scaling
        .filter(|_| at.keda_installed && !pool.settings.suspend && answerable)
        .map(|scaling| scaled_object::scaled_object(&pool, scaling, &workers.id.name, at.owner));

    let mut children = vec![workers];
    if has_watcher(pool.source, pool.settings) {
        children.extend(watcher::children(&pool, at));
    }
    children.extend(scaled_object);
    let markings = marks::markings(&pod, pool.settings.eviction_shield, at.observed);
    Ok(Plan { children, spared: Vec::new(), markings })
}

fn replicas(settings: &PoolSettings, at: Situation) -> i64 {
    let live = at.observed.child(ChildKind::Deployment, Role::Worker).and_then(|d| d.replicas);
    match &settings.scaling {
        _ if settings.suspend => 0,
        None => settings.replicas.unwrap_or(1).into(),
        Some(scaling) if !at.keda_installed => scaling.min_replicas.max(1).into(),
        // The number is KEDA's. Leaving it out of an apply would reset it to one.
        Some(_) if at.observed.child(ChildKind::ScaledObject, Role::Worker).is_some() => {
            live.unwrap_or_default()
        }
        Some(scaling) => live.unwrap_or_default().max(scaling.min_replicas.into()),
    }
}
