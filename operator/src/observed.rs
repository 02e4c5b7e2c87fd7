//! What the operator keeps of children and pods: only what decisions need, so that memory stays
//! small however many there are.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
};

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::CronJob,
    core::v1::{Pod, Service},
};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    explain,
    finding::Finding,
    owner::Role,
    plan::{MARKS, PORT_NAME},
    report::Report,
};

/// The children and pods of one resource.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub children: BTreeMap<ChildId, LiveChild>,
    pub pods: BTreeMap<String, LivePod>,
}

impl Observed {
    /// The child of a kind that there is one of for each role.
    pub fn child(&self, kind: ChildKind, role: Role) -> Option<&LiveChild> {
        self.all(kind).map(|(_, child)| child).find(|child| child.role == Some(role))
    }

    pub fn all(&self, kind: ChildKind) -> impl Iterator<Item = (&ChildId, &LiveChild)> {
        self.children.iter().filter(move |(id, _)| id.kind == kind)
    }

    pub fn pods(&self, role: Role) -> impl Iterator<Item = (&String, &LivePod)> {
        self.pods.iter().filter(move |(_, pod)| pod.role == role)
    }

    /// Whether the Deployment of this role has a pod that is ready.
    pub fn serves(&self, role: Role) -> bool {
        self.child(ChildKind::Deployment, role).is_some_and(|live| live.status.ready_replicas > 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChildKind {
    CronJob,
    Deployment,
    ScaledObject,
    Service,
}

impl ChildKind {
    pub const ALL: [Self; 4] = [Self::CronJob, Self::Deployment, Self::ScaledObject, Self::Service];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::CronJob => ApiResource::erase::<CronJob>(&()),
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::ScaledObject => {
                ApiResource::from_gvk(&GroupVersionKind::gvk("keda.sh", "v1alpha1", "ScaledObject"))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChildId {
    pub kind: ChildKind,
    pub name: String,
}

impl fmt::Display for ChildId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct LiveChild {
    pub role: Option<Role>,
    pub uid: String,
    pub version: String,
    /// It came from the watch, which will tell of any change, and not from the answer to a request.
    pub watched: bool,
    /// The uid of its controller.
    pub controller: Option<String>,
    pub generation: i64,
    pub created: Timestamp,
    pub deleting: bool,
    pub replicas: Option<i64>,
    pub suspended: bool,
    /// Changes whenever anything that the operator sets does, apart from the replicas.
    pub fingerprint: u64,
    /// The operator's own annotations on its pods.
    pub pod_notes: BTreeMap<String, String>,
    pub status: ChildStatus,
}

/// The parts that matter of the status of a Deployment, CronJob or ScaledObject.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ChildStatus {
    pub observed_generation: i64,
    pub replicas: i32,
    pub updated_replicas: i32,
    pub ready_replicas: i32,
    pub active: Vec<serde::de::IgnoredAny>,
    pub last_schedule_time: Option<Timestamp>,
    pub last_successful_time: Option<Timestamp>,
    pub conditions: Vec<ChildCondition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ChildCondition {
    #[serde(rename = "type")]
    pub name: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl ChildStatus {
    pub fn condition(&self, name: &str, status: &str) -> Option<&ChildCondition> {
        self.conditions.iter().find(|found| found.name == name && found.status == status)
    }
}

impl From<&DynamicObject> for LiveChild {
    fn from(object: &DynamicObject) -> Self {
        let meta = &object.metadata;
        let mut owners = meta.owner_references.iter().flatten();
        let controller = owners.find(|to| to.controller == Some(true)).map(|to| to.uid.clone());
        let spec = &object.data["spec"];
        let pod = &spec.pointer("/jobTemplate/spec").unwrap_or(spec)["template"];
        let annotations = pod["metadata"]["annotations"].as_object();
        let notes = annotations.into_iter().flatten().filter_map(|(name, value)| {
            name.starts_with("procx.dev/").then_some((name.clone(), value.as_str()?.to_owned()))
        });
        Self {
            pod_notes: notes.collect(),
            watched: false,
            role: Role::of(meta),
            uid: meta.uid.clone().unwrap_or_default(),
            version: meta.resource_version.clone().unwrap_or_default(),
            generation: meta.generation.unwrap_or_default(),
            created: meta.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            deleting: meta.deletion_timestamp.is_some(),
            replicas: spec["replicas"].as_i64(),
            suspended: spec["suspend"] == true,
            fingerprint: fingerprint(spec, (&meta.labels, &controller)),
            status: ChildStatus::deserialize(&object.data["status"]).unwrap_or_default(),
            controller,
        }
    }
}

/// A hash of an object's spec, less its replicas, and of whatever else is given.
pub fn fingerprint(spec: &Value, besides: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    let spec = spec.as_object().into_iter().flatten();
    spec.filter(|(field, _)| *field != "replicas").for_each(|field| field.hash(&mut hasher));
    besides.hash(&mut hasher);
    hasher.finish()
}

#[derive(Clone, Debug, PartialEq)]
pub struct LivePod {
    pub role: Role,
    /// Where it serves `/status`, while procx runs in it.
    pub address: Option<SocketAddr>,
    pub started: Timestamp,
    pub ready: bool,
    pub deleting: bool,
    pub finished: bool,
    pub trouble: Option<Finding>,
    /// Its values of the annotations in [`MARKS`].
    pub marks: [Option<String>; MARKS.len()],
    /// Its last answer, if the last request got one.
    pub report: Option<Report>,
}

impl LivePod {
    pub fn of(pod: &Pod) -> Option<Self> {
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
        let serving = spec.containers.iter().find_map(|container| {
            let mut ports = container.ports.iter().flatten();
            let port = ports.find(|port| port.name.as_deref() == Some(PORT_NAME))?;
            let mut states = status.container_statuses.iter().flatten();
            let state = states.find(|state| state.name == container.name)?.state.as_ref()?;
            let started = state.running.as_ref()?.started_at.as_ref()?.0;
            let ip = status.pod_ip.as_ref()?.parse().ok()?;
            Some((SocketAddr::new(ip, port.container_port.try_into().ok()?), started))
        });
        let mut conditions = status.conditions.iter().flatten();
        let ready = conditions.any(|found| found.type_ == "Ready" && found.status == "True");
        Some(Self {
            role: Role::of(&pod.metadata)?,
            address: serving.map(|(address, _)| address),
            started: serving.map(|(_, started)| started).unwrap_or_default(),
            ready,
            deleting: pod.metadata.deletion_timestamp.is_some(),
            finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            trouble: if ready { None } else { explain::trouble(status) },
            marks: MARKS.map(|mark| pod.metadata.annotations.as_ref()?.get(mark).cloned()),
            report: None,
        })
    }
}
