//! One pass over one resource: plan, apply, prune, assess, report.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, channel::mpsc::UnboundedReceiver, future::ready, stream};
use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::DynamicObject,
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        reflector::{ObjectRef, store::Writer},
        watcher::{self, watcher},
    },
};

use super::{Context, apply, status, watch::PAGE_SIZE};
use crate::{
    finding::Finding,
    kinds::{Assessment, Kind, Situation},
    owner::Owner,
};

const AT_ONCE: u16 = 16;
const RETRY_SOONEST: Duration = Duration::from_secs(1);
const RETRY_LATEST: Duration = Duration::from_secs(60);

/// A resource in the course of a pass.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub context: &'a Context,
    pub kind: &'a Kind,
    pub object: &'a DynamicObject,
    pub owner: &'a Owner,
}

#[derive(Debug, thiserror::Error)]
pub enum Setback {
    #[error("an object changed while it was being written")]
    Outdated,
    #[error(transparent)]
    Fault(#[from] Finding),
}

pub async fn run(kind: Kind, changes: UnboundedReceiver<Owner>, context: &Arc<Context>) {
    let resource = kind.resource.clone();
    let api = context.api(&resource, context.namespace.as_deref());
    let writer = Writer::new(resource.clone());
    let store = writer.as_reader();
    let objects = watcher(api, watcher::Config::default().page_size(PAGE_SIZE))
        .default_backoff()
        .modify(|object| {
            // Most of an object's bytes, and of no use here.
            (object.metadata.managed_fields, object.metadata.annotations) = (None, None);
        })
        .reflect(writer)
        .applied_objects();
    let keda_changes = stream::unfold(context.cache.keda_installed(), |mut keda| async {
        keda.changed().await.ok().map(|()| ((), keda))
    });
    let changed = resource.clone();
    let changes = changes.map(move |owner| {
        ObjectRef::new_with(&owner.name, changed.clone()).within(&owner.namespace)
    });
    let kind = Arc::new(kind);
    Controller::for_stream_with(objects, store, resource)
        .reconcile_on(changes)
        .reconcile_all_on(keda_changes)
        .with_config(controller::Config::default().concurrency(AT_ONCE))
        .run(
            move |object, context| reconcile(kind.clone(), object, context),
            |object, setback, _| retry(&object, setback),
            context.clone(),
        )
        .for_each(|outcome| {
            if let Err(controller::Error::QueueError(error)) = outcome {
                tracing::warn!("cannot watch resources: {error}");
            }
            ready(())
        })
        .await;
}

async fn reconcile(
    kind: Arc<Kind>,
    object: Arc<DynamicObject>,
    context: Arc<Context>,
) -> Result<Action, Setback> {
    if object.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let began = Instant::now();
    let owner = Owner {
        kind: kind.resource.kind.clone(),
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
    };
    let pass = Pass { context: &context, kind: &kind, object: &object, owner: &owner };
    let (assessment, outcome) = match converge(pass).await {
        Ok(assessment) => {
            let action = assessment.recheck.map_or_else(Action::await_change, Action::requeue);
            (assessment, Ok(action))
        }
        Err(Setback::Fault(fault)) => (status::failure(pass, fault.clone()), Err(fault.into())),
        Err(Setback::Outdated) => return Err(Setback::Outdated),
    };
    context.metrics.reconciled(&owner.kind, assessment.conditions[0].1.reason, began.elapsed());
    status::write(pass, assessment).await?;
    outcome
}

async fn converge(pass: Pass<'_>) -> Result<Assessment, Setback> {
    let spec = (pass.kind.read)(&pass.object.data["spec"])?;
    let cache = &pass.context.cache;
    let before = cache.observed(pass.owner);
    let situation = Situation {
        owner: pass.owner,
        observed: &before,
        installation: &pass.context.installation,
        keda_installed: *cache.keda_installed().borrow(),
        now: Timestamp::now(),
    };
    let plan = spec.plan(situation)?;
    apply::carry_out(pass, plan, &before).await?;
    // Judged after the writes, or a changed spec would pass for one that has rolled out.
    Ok(spec.assess(Situation { observed: &cache.observed(pass.owner), ..situation }))
}

/// Waits as long as the resource has not been ready, which doubles the pause with no state to keep.
fn retry(object: &DynamicObject, setback: &Setback) -> Action {
    let Setback::Fault(fault) = setback else { return Action::requeue(RETRY_SOONEST) };
    tracing::warn!(reason = fault.reason.name(), "{fault}");
    let unready = status::conditions(object).into_iter().find(|found| found.type_ == "Ready");
    let since = unready.filter(|ready| ready.status == "False").map(|c| c.last_transition_time.0);
    let length = since.map(|since| Timestamp::now().duration_since(since).unsigned_abs());
    Action::requeue(length.unwrap_or_default().clamp(RETRY_SOONEST, RETRY_LATEST))
}
