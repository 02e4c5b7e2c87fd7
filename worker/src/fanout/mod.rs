//! Copying every message of a source to every target.

mod copier;
#[cfg(feature = "redis")]
pub mod within_redis;

use std::sync::LazyLock;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

pub use self::copier::{Copier, Target};
use crate::metrics::register;

type ByTarget<M> = Family<[(&'static str, usize); 1], M>;

/// One target's metrics, labelled with its position among the targets.
struct Meters {
    sent: Counter,
    down: Gauge,
    full: Gauge,
}

impl Meters {
    fn of(position: usize) -> Self {
        static FAMILIES: LazyLock<(ByTarget<Counter>, ByTarget<Gauge>, ByTarget<Gauge>)> =
            LazyLock::new(|| {
                (
                    register("target_sent", "Messages that a target confirmed", Family::default()),
                    register("target_down", "1 while sending to a target fails", Family::default()),
                    register(
                        "target_full",
                        "1 while a target is at its length limit",
                        Family::default(),
                    ),
                )
            });
        let (label, (sent, down, full)) = ([("target", position)], &*FAMILIES);
        Self {
            sent: sent.get_or_create_owned(&label),
            down: down.get_or_create_owned(&label),
            full: full.get_or_create_owned(&label),
        }
    }
}

/// How often a full target is measured again.
const FULL_PAUSE: std::time::Duration = std::time::Duration::from_millis(100);
