//! Writes a resource's status if it differs, and an Event for each condition whose reason changed.

use jiff::{Timestamp, Unit};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{
    Resource,
    api::{DynamicObject, Patch, PatchParams},
    runtime::events::{Event, EventType},
};
use serde::Deserialize;
use serde_json::json;

use super::{
    MANAGER,
    apply::setback,
    reconcile::{Pass, Setback},
};
use crate::{
    finding::{Finding, Reason},
    kinds::Assessment,
};

pub fn conditions(object: &DynamicObject) -> Vec<Condition> {
    Vec::deserialize(&object.data["status"]["conditions"]).unwrap_or_default()
}

/// The status of a resource whose spec could not be carried out. Its children run on as they were,
/// so the last figures stand.
pub fn failure(pass: Pass, fault: Finding) -> Assessment {
    let facts = pass.object.data["status"].clone();
    Assessment { facts, conditions: vec![("Ready", fault)], recheck: None }
}

pub async fn write(pass: Pass<'_>, assessment: Assessment) -> Result<(), Setback> {
    let Pass { context, kind, object, owner } = pass;
    let earlier = conditions(object);
    let earlier = |name: &str| earlier.iter().find(|condition| condition.type_ == name);
    let generation = object.metadata.generation;
    let now = Timestamp::now().round(Unit::Second).expect("the present is in range");
    let condition = |(name, finding): &(&str, Finding)| {
        let status = if finding.reason.holds() { "True" } else { "False" };
        let unchanged = earlier(name).filter(|earlier| earlier.status == status);
        Condition {
            type_: (*name).into(),
            status: status.into(),
            reason: finding.reason.name(),
            message: finding.message.clone(),
            observed_generation: generation,
            last_transition_time: unchanged.map_or(Time(now), |c| c.last_transition_time.clone()),
        }
    };
    let mut status = assessment.facts;
    status["observedGeneration"] = generation.into();
    status["conditions"] = json!(assessment.conditions.iter().map(condition).collect::<Vec<_>>());
    status.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| !value.is_null()));
    if status == object.data["status"] {
        return Ok(());
    }

    let manifest = json!({
        "apiVersion": kind.resource.api_version,
        "kind": owner.kind,
        // An outdated copy would repeat Events and move transition times.
        "metadata": {"resourceVersion": object.metadata.resource_version},
        "status": status,
    });
    context.metrics.wrote("status");
    let api = context.api(&kind.resource, Some(&owner.namespace));
    let parameters = PatchParams::apply(MANAGER).force();
    match api.patch_status(&owner.name, &parameters, &Patch::Apply(manifest)).await {
        Ok(_) => {}
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
        Err(error) => return Err(setback("write the status", error)),
    }

    let mut news = assessment.conditions;
    news.retain(|(name, finding)| {
        let known = earlier(name).is_some_and(|earlier| earlier.reason == finding.reason.name());
        !known && finding.reason != Reason::Progressing
    });
    news.dedup_by(|(_, first), (_, second)| first == second);
    for (_, finding) in news {
        announce(pass, finding).await;
    }
    Ok(())
}

async fn announce(Pass { context, kind, object, .. }: Pass<'_>, finding: Finding) {
    let event = Event {
        type_: if finding.reason.is_fault() { EventType::Warning } else { EventType::Normal },
        reason: finding.reason.name(),
        note: Some(finding.message),
        action: "Reconcile".into(),
        secondary: None,
    };
    context.metrics.wrote("event");
    let reference = object.object_ref(&kind.resource);
    if let Err(error) = context.recorder.publish(&event, &reference).await {
        tracing::warn!("cannot record an Event: {error}");
    }
}
