//! Which resource an object belongs to, and what its children are called.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use sha2::{Digest, Sha256};

/// Every child and pod has this label, and the operator watches nothing without it.
pub const KIND_LABEL: &str = "procx.dev/kind";
const NAME_LABEL: &str = "procx.dev/name";
const ROLE_LABEL: &str = "procx.dev/role";

/// A ProcX, CronFeed or FanOut.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

/// What a pod or child is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Worker,
    Watcher,
    Feeder,
    /// Sends one tick of a CronJob.
    Tick,
}

impl Role {
    fn label(self) -> &'static str {
        match self {
            Self::Worker => "worker",
            Self::Watcher => "watcher",
            Self::Feeder => "feeder",
            Self::Tick => "tick",
        }
    }

    pub fn of(object: &ObjectMeta) -> Option<Self> {
        let label = object.labels.as_ref()?.get(ROLE_LABEL)?;
        let roles = [Self::Worker, Self::Watcher, Self::Feeder, Self::Tick];
        roles.into_iter().find(|role| role.label() == label)
    }
}

impl Owner {
    /// The owner that an object's controller reference names, or else its labels.
    pub fn of(object: &ObjectMeta) -> Option<Self> {
        let namespace = object.namespace.clone()?;
        let mut references = object.owner_references.iter().flatten();
        let (kind, name) = match references.find(|to| to.api_version.starts_with("procx.dev/")) {
            Some(reference) => (&reference.kind, &reference.name),
            None => {
                let labels = object.labels.as_ref()?;
                (labels.get(KIND_LABEL)?, labels.get(NAME_LABEL)?)
            }
        };
        Some(Self { kind: kind.clone(), namespace, name: name.clone() })
    }

    /// The labels that select all this owner's pods.
    pub fn any_role(&self) -> BTreeMap<String, String> {
        [(KIND_LABEL.into(), self.kind.clone()), (NAME_LABEL.into(), self.name.clone())].into()
    }

    /// The labels that select this owner's pods of one role.
    pub fn selector(&self, role: Role) -> BTreeMap<String, String> {
        let mut labels = self.any_role();
        labels.insert(ROLE_LABEL.into(), role.label().into());
        labels
    }

    pub fn labels(&self, role: Role) -> BTreeMap<String, String> {
        let mut labels = self.selector(role);
        labels.insert("app.kubernetes.io/managed-by".into(), "procx-operator".into());
        labels
    }

    /// A name that suits any kind of child and has at most `limit` characters. Where the owner's
    /// name must be changed for that, a digest of it keeps the result distinct.
    pub fn child_name(&self, suffix: &str, limit: usize) -> String {
        let kind = match &*self.kind {
            "FanOut" => "-fanout",
            "CronFeed" => "-feed",
            _ => "",
        };
        let plain = format!("{}{kind}{suffix}", self.name);
        let starts_well = plain.starts_with(|first: char| first.is_ascii_lowercase());
        if plain.len() <= limit && starts_well && !plain.contains('.') {
            return plain;
        }
        let tail = format!("-{}{kind}{suffix}", digest(&self.name));
        let mut stem = self.name.replace('.', "-");
        if !starts_well {
            stem.insert(0, 'x');
        }
        stem.truncate(limit - tail.len());
        stem + &tail
    }
}

/// A short digest that is the same in every release, since it is part of names.
pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..5])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn name(owner: &str, suffix: &str) -> String {
        Owner { kind: "FanOut".into(), namespace: "jobs".into(), name: owner.into() }
            .child_name(suffix, 54)
    }

    #[test]
    fn names_are_stable() {
        assert_eq!(name("orders", "-watcher"), "orders-fanout-watcher");
        assert_eq!(name("1.orders", ""), "x1-orders-eb04020d84-fanout");
    }

    proptest! {
        #[test]
        fn names_are_valid_and_distinct(stem in "[a-z0-9][a-z0-9.-]{0,61}") {
            let (first, second) = (format!("{stem}a"), format!("{stem}b"));
            let child = name(&first, "-watcher");
            prop_assert!(child.len() <= 54 && !child.contains('.'));
            prop_assert!(child.starts_with(|first: char| first.is_ascii_lowercase()));
            prop_assert_ne!(child, name(&second, "-watcher"));
        }
    }
}
