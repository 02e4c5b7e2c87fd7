//! Makes the cluster match a plan, with no write where it already does.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
    core::Status,
};
use serde_json::json;

use super::{
    MANAGER,
    reconcile::{Pass, Setback},
};
use crate::{
    finding::{Finding, Reason},
    observed::{ChildId, LiveChild, Observed, fingerprint},
    plan::{Child, Marking, Plan},
};

pub async fn carry_out(pass: Pass<'_>, plan: Plan, observed: &Observed) -> Result<(), Setback> {
    // First, so that a scale-in finds the busy pods marked.
    for marking in &plan.markings {
        mark(pass, marking).await;
    }
    for child in &plan.children {
        apply(pass, child, observed.children.get(&child.id)).await?;
    }
    for (id, live) in &observed.children {
        let wanted = plan.children.iter().any(|child| child.id == *id) || plan.spared.contains(id);
        if !wanted && !live.deleting && live.controller == pass.object.uid() {
            delete(pass, id, live).await?;
        }
    }
    Ok(())
}

/// Sorts a failed request into one to repeat at once and one to report.
pub fn setback(action: &str, error: kube::Error) -> Setback {
    let cause = match error {
        kube::Error::Api(status) if status.code == 409 || namespace_is_going(&status) => {
            return Setback::Outdated;
        }
        kube::Error::Api(status) => status.message,
        other => other.to_string(),
    };
    Finding::new(Reason::ApplyFailed, format!("cannot {action}: {cause}")).into()
}

/// Its children go first, and the resource itself a moment later.
fn namespace_is_going(refusal: &Status) -> bool {
    let mut causes = refusal.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "NamespaceTerminating")
}

fn api(pass: Pass, id: &ChildId) -> Api<DynamicObject> {
    pass.context.api(&id.kind.resource(), Some(&pass.owner.namespace))
}

/// Goes on only if the child is as the plan saw it, and is absent or this resource's own.
///
/// The watch shows only labelled objects. So a name that it lacks may be taken, and a child known
/// from an answer alone may have changed or gone with no event to say so.
async fn confirm(pass: Pass<'_>, id: &ChildId, known: Option<&LiveChild>) -> Result<(), Setback> {
    let found = match known {
        Some(watched) if watched.watched => Some(watched.clone()),
        _ => {
            let answer = api(pass, id).get_opt(&id.name).await;
            answer.map_err(|error| setback(&format!("get {id}"), error))?.as_ref().map(Into::into)
        }
    };
    if found.as_ref().is_some_and(|found| found.controller != pass.object.uid()) {
        let message = format!("{id} exists and does not belong to this {}", pass.owner.kind);
        return Err(Finding::new(Reason::NameTaken, message).into());
    }
    let version = known.map(|known| known.version.as_str());
    if found.as_ref().map(|found| found.version.as_str()) == version {
        return Ok(());
    }
    pass.context.cache.record(pass.owner, id, found, version);
    Err(Setback::Outdated)
}

async fn apply(pass: Pass<'_>, child: &Child, live: Option<&LiveChild>) -> Result<(), Setback> {
    let Pass { context, owner, object, .. } = pass;
    let (id, api) = (&child.id, api(pass, &child.id));
    let failed = |error| setback(&format!("apply {id}"), error);
    confirm(pass, id, live).await?;

    let wanted = fingerprint(&child.spec, ());
    let applied = context.cache.entries().get(owner).and_then(|e| e.applied.get(id).copied());
    let replicas = child.spec["replicas"].as_i64();
    if live.is_some_and(|l| applied == Some((wanted, l.fingerprint)) && l.replicas == replicas) {
        return Ok(());
    }

    let (resource, version) = (id.kind.resource(), live.map(|live| live.version.as_str()));
    let mut manifest =
        json!({"apiVersion": resource.api_version, "kind": resource.kind, "spec": child.spec});
    manifest["metadata"] = json!({
        "name": id.name,
        "labels": owner.labels(child.role),
        "ownerReferences": [{
            "apiVersion": pass.kind.resource.api_version,
            "kind": owner.kind,
            "name": owner.name,
            "uid": object.uid(),
            "controller": true,
        }],
    });
    if let Some(version) = version {
        // The plan rests on this version: on its owner, and on the replicas that KEDA chose.
        manifest["metadata"]["resourceVersion"] = version.into();
    }
    context.metrics.wrote("apply");
    let parameters = PatchParams::apply(MANAGER).force();
    let answer = api.patch(&id.name, &parameters, &Patch::Apply(manifest)).await.map_err(failed)?;
    let now_live = LiveChild::from(&answer);
    let fingerprints = (wanted, now_live.fingerprint);
    if version != Some(&now_live.version) {
        tracing::info!("applied {id}");
        context.cache.record(owner, id, Some(now_live), version);
    }
    if let Some(entry) = context.cache.entries().get_mut(owner) {
        entry.applied.insert(id.clone(), fingerprints);
    }
    Ok(())
}

async fn delete(pass: Pass<'_>, id: &ChildId, live: &LiveChild) -> Result<(), Setback> {
    confirm(pass, id, Some(live)).await?;
    // With the version, a CronJob that has just started a Job is not deleted under it.
    let resource_version = Some(live.version.clone());
    let unchanged = Preconditions { uid: Some(live.uid.clone()), resource_version };
    // A Job that is sending a tick is left to finish.
    let idle = live.status.active.is_empty();
    let parameters = if idle { DeleteParams::background() } else { DeleteParams::orphan() };
    let parameters = parameters.preconditions(unchanged);
    pass.context.metrics.wrote("delete");
    match api(pass, id).delete(&id.name, &parameters).await {
        Ok(_) => tracing::info!("deleted {id}"),
        Err(kube::Error::Api(status)) if status.code == 404 => {}
        Err(error) => return Err(setback(&format!("delete {id}"), error)),
    }
    Ok(())
}

/// Best effort: the pod may be gone, and a mark is advice.
async fn mark(pass: Pass<'_>, Marking { pod, changes }: &Marking) {
    let pods = Api::<Pod>::namespaced(pass.context.client.clone(), &pass.owner.namespace);
    let patch = Patch::Merge(json!({"metadata": {"annotations": changes}}));
    let parameters = PatchParams { field_manager: Some(MANAGER.into()), ..Default::default() };
    pass.context.metrics.wrote("annotate");
    match pods.patch_metadata(pod, &parameters, &patch).await {
        Err(kube::Error::Api(status)) if status.code == 404 => {}
        Err(error) => tracing::warn!("cannot annotate pod {pod}: {error}"),
        Ok(_) => {}
    }
}
