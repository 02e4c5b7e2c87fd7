//! Keeps the cache in step with the cluster.

use std::{collections::HashSet, fmt::Debug, pin::pin, time::Duration};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Resource, ResourceExt,
    api::DynamicObject,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use serde::de::DeserializeOwned;

use super::{Context, cache::Cache};
use crate::{
    observed::{ChildId, ChildKind, LiveChild, LivePod, Observed},
    owner::{KIND_LABEL, Owner},
};

/// Small pages keep a list from needing more memory than the whole cache.
pub const PAGE_SIZE: u32 = 50;
/// How soon KEDA is noticed once it is installed.
const KEDA_RECHECK: Duration = Duration::from_secs(5);

/// How one kind of object is kept in an [`Observed`].
trait Keeper<K> {
    fn kind(&self) -> Option<ChildKind>;
    /// Returns whether anything changed.
    fn put(&self, observed: &mut Observed, object: &K) -> bool;
    fn retain(&self, observed: &mut Observed, keep: &dyn Fn(&str) -> bool);
}

impl Keeper<DynamicObject> for ChildKind {
    fn kind(&self) -> Option<ChildKind> {
        Some(*self)
    }

    fn put(&self, observed: &mut Observed, object: &DynamicObject) -> bool {
        let live = LiveChild { watched: true, ..object.into() };
        observed.children.insert(ChildId { kind: *self, name: object.name_any() }, live);
        true
    }

    fn retain(&self, observed: &mut Observed, keep: &dyn Fn(&str) -> bool) {
        observed.children.retain(|id, _| id.kind != *self || keep(&id.name));
    }
}

struct Pods;

impl Keeper<Pod> for Pods {
    fn kind(&self) -> Option<ChildKind> {
        None
    }

    fn put(&self, observed: &mut Observed, object: &Pod) -> bool {
        let Some(mut pod) = LivePod::of(object) else { return false };
        let known = observed.pods.get(&object.name_any());
        let same_process = known.filter(|known| known.started == pod.started);
        pod.report = same_process.and_then(|known| known.report.clone());
        let changed = known != Some(&pod);
        observed.pods.insert(object.name_any(), pod);
        changed
    }

    fn retain(&self, observed: &mut Observed, keep: &dyn Fn(&str) -> bool) {
        observed.pods.retain(|name, _| keep(name));
    }
}

pub async fn run(context: &Context) {
    let (cache, namespace) = (&context.cache, context.namespace.as_deref());
    let pods = match namespace {
        Some(namespace) => Api::namespaced(context.client.clone(), namespace),
        None => Api::all(context.client.clone()),
    };
    let children = ChildKind::ALL.map(|kind| async move {
        loop {
            follow(context.api(&kind.resource(), namespace), &kind, cache).await;
            tokio::time::sleep(KEDA_RECHECK).await;
        }
    });
    tokio::join!(follow(pods, &Pods, cache), join_all(children));
}

/// Follows a kind for as long as the cluster has it. Only KEDA's can be missing.
async fn follow<K>(api: Api<K>, keeper: &impl Keeper<K>, cache: &Cache)
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let is_keda = keeper.kind() == Some(ChildKind::ScaledObject);
    let config = watcher::Config::default().labels(KIND_LABEL).page_size(PAGE_SIZE);
    let mut events = pin!(watcher(api, config).default_backoff());
    let mut listed = HashSet::new();
    while let Some(event) = events.next().await {
        let missing = is_keda && event.as_ref().is_err_and(is_not_found);
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(ref object) | Event::Apply(ref object)) => {
                let Some(owner) = Owner::of(object.meta()) else { continue };
                cache.update(&owner, |observed| keeper.put(observed, object));
                if matches!(event, Ok(Event::InitApply(_))) {
                    listed.insert((owner, object.name_any()));
                }
            }
            Ok(Event::Delete(object)) => {
                let Some(owner) = Owner::of(object.meta()) else { continue };
                forget(cache, &owner, keeper, &|name| name != object.name_any());
            }
            Err(error) if !missing => tracing::warn!("cannot watch children: {error}"),
            Ok(Event::InitDone) | Err(_) => {
                let listed = std::mem::take(&mut listed);
                let owners: Vec<_> = cache.entries().keys().cloned().collect();
                for owner in &owners {
                    forget(cache, owner, keeper, &|name| {
                        listed.contains(&(owner.clone(), name.into()))
                    });
                }
                if is_keda {
                    cache.set_keda_installed(!missing);
                }
                cache.mark_listed(keeper.kind());
            }
        }
        if missing {
            return;
        }
    }
}

fn forget<K>(cache: &Cache, owner: &Owner, keeper: &impl Keeper<K>, keep: &dyn Fn(&str) -> bool) {
    cache.update(owner, |observed| {
        let before = (observed.children.len(), observed.pods.len());
        keeper.retain(observed, keep);
        before != (observed.children.len(), observed.pods.len())
    });
}

fn is_not_found(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => status.code == 404,
        _ => false,
    }
}
