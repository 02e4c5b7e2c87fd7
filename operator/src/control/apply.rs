//! Makes the cluster match a plan, with no write where it already does.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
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
        kube::Error::Api(status) if status.code == 409 => return Setback::Outdated,
        kube::Error::Api(status) => status.message,
        other => other.to_string(),
    };
    Finding::new(Reason::ApplyFailed, format!("cannot {action}: {cause}")).into()
}

fn api(pass: Pass, id: &ChildId) -> Api<DynamicObject> {
    pass.context.api(&id.kind.resource(), Some(&pass.owner.namespace))
}

async fn apply(pass: Pass<'_>, child: &Child, live: Option<&LiveChild>) -> Result<(), Setback> {
    let Pass { context, owner, object, .. } = pass;
    let (id, api) = (&child.id, api(pass, &child.id));
    let named = format!("{:?} {}", id.kind, id.name);
    let failed = |error| setback(&format!("apply {named}"), error);

    // The cache holds only labelled objects, so the name may be taken all the same.
    let unlisted = match live {
        Some(_) => None,
        None => api.get_opt(&id.name).await.map_err(failed)?.as_ref().map(LiveChild::from),
    };
    if live.or(unlisted.as_ref()).is_some_and(|found| found.controller != object.uid()) {
        let message = format!("{named} exists and does not belong to this {}", owner.kind);
        return Err(Finding::new(Reason::NameTaken, message).into());
    }
    if let Some(found) = unlisted {
        context.cache.record(owner, id, found, None);
        return Err(Setback::Outdated);
    }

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
    if version != Some(&now_live.version) {
        tracing::info!("applied {named}");
    }
    let fingerprints = (wanted, now_live.fingerprint);
    context.cache.record(owner, id, now_live, version);
    if let Some(entry) = context.cache.entries().get_mut(owner) {
        entry.applied.insert(id.clone(), fingerprints);
    }
    Ok(())
}

async fn delete(pass: Pass<'_>, id: &ChildId, live: &LiveChild) -> Result<(), Setback> {
    // With the version, a CronJob that has just started a Job is not deleted under it.
    let resource_version = Some(live.version.clone());
    let unchanged = Preconditions { uid: Some(live.uid.clone()), resource_version };
    // A Job that is sending a tick is left to finish.
    let idle = live.status.active.is_empty();
    let parameters = if idle { DeleteParams::background() } else { DeleteParams::orphan() };
    let parameters = parameters.preconditions(unchanged);
    pass.context.metrics.wrote("delete");
    match api(pass, id).delete(&id.name, &parameters).await {
        Ok(_) => tracing::info!("deleted {:?} {}", id.kind, id.name),
        Err(kube::Error::Api(status)) if status.code == 404 => {}
        Err(error) => return Err(setback(&format!("delete {:?} {}", id.kind, id.name), error)),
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
