//! The process's Prometheus registry.

use std::sync::{LazyLock, Mutex};

use prometheus_client::registry::{Metric, Registry};

static REGISTRY: LazyLock<Mutex<Registry>> =
    LazyLock::new(|| Mutex::new(Registry::with_prefix("procx")));

/// Exports `metric` as `procx_NAME` and returns it. Register each name once.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().unwrap().register(name, help, metric.clone());
    metric
}

pub fn render() -> String {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &REGISTRY.lock().unwrap())
        .expect("writing to a string");
    text
}
