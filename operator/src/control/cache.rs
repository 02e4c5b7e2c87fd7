//! What has been observed of every resource's children and pods, and who is told when it changes.

use std::{
    collections::{HashMap, HashSet},
    sync::{Mutex, MutexGuard},
};

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use tokio::sync::watch;

use crate::{
    observed::{ChildId, ChildKind, LiveChild, Observed},
    owner::Owner,
};

pub struct Cache {
    entries: Mutex<HashMap<Owner, Entry>>,
    /// By kind of resource.
    listeners: HashMap<String, UnboundedSender<Owner>>,
    /// The watches that have listed their objects; `None` stands for pods.
    listed: watch::Sender<HashSet<Option<ChildKind>>>,
    keda_installed: watch::Sender<bool>,
}

#[derive(Default)]
pub struct Entry {
    pub observed: Observed,
    /// For each child, the fingerprints of what was last applied and of what came of it. While both
    /// still match there is nothing to write, whatever defaults the server has filled in.
    pub applied: HashMap<ChildId, (u64, u64)>,
}

impl Cache {
    /// Gives for each kind the resources whose children or pods have changed.
    pub fn new(kinds: impl Iterator<Item = String>) -> (Self, Vec<UnboundedReceiver<Owner>>) {
        let channels = kinds.map(|kind| {
            let (sender, receiver) = unbounded();
            ((kind, sender), receiver)
        });
        let (listeners, receivers) = channels.unzip();
        let (entries, listed, keda_installed) = Default::default();
        (Self { entries, listeners, listed, keda_installed }, receivers)
    }

    pub fn entries(&self) -> MutexGuard<'_, HashMap<Owner, Entry>> {
        self.entries.lock().expect("no holder panics")
    }

    pub fn observed(&self, owner: &Owner) -> Observed {
        self.entries().get(owner).map(|entry| entry.observed.clone()).unwrap_or_default()
    }

    /// Changes what is known of a resource, and has it reconciled if `change` says so.
    pub fn update(&self, owner: &Owner, change: impl FnOnce(&mut Observed) -> bool) {
        let mut entries = self.entries();
        let Entry { observed, applied } = entries.entry(owner.clone()).or_default();
        let changed = change(observed);
        applied.retain(|id, _| observed.children.contains_key(id));
        if observed.children.is_empty() && observed.pods.is_empty() {
            entries.remove(owner);
        }
        if changed && let Some(listener) = self.listeners.get(&owner.kind) {
            listener.unbounded_send(owner.clone()).ok();
        }
    }

    /// Takes in the answer to a request, so that the next decision need not wait for the watch.
    /// `replaces` is the version that was known when the request was made.
    pub fn record(
        &self,
        owner: &Owner,
        id: &ChildId,
        live: Option<LiveChild>,
        replaces: Option<&str>,
    ) {
        self.update(owner, |observed| {
            // Any other version came from the watch meanwhile, and is at least as new.
            if observed.children.get(id).map(|known| known.version.as_str()) == replaces {
                match live {
                    Some(live) => observed.children.insert(id.clone(), live),
                    None => observed.children.remove(id),
                };
            }
            false
        });
    }

    pub fn mark_listed(&self, watch: Option<ChildKind>) {
        self.listed.send_if_modified(|listed| listed.insert(watch));
    }

    pub async fn filled(&self) {
        self.listed.subscribe().wait_for(|listed| listed.len() > ChildKind::ALL.len()).await.ok();
    }

    pub fn set_keda_installed(&self, installed: bool) {
        self.keda_installed.send_if_modified(|was| std::mem::replace(was, installed) != installed);
    }

    pub fn keda_installed(&self) -> watch::Receiver<bool> {
        self.keda_installed.subscribe()
    }
}
