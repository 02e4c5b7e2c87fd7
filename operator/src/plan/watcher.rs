//! The pod that counts a queue, and the Services by which KEDA finds it and it finds the workers.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, PodTemplateSpec, Volume};
use procx_crds::{
    flags::variables,
    resources::Rollout,
    settings::{WatchSettings, defaults},
};
use serde_json::json;

use super::{
    Child, MARKS, NAME_LIMIT, deployment,
    pod::{self, PORT_NAME},
    pool::Pool,
    procx::INSTALL,
};
use crate::{
    kinds::Situation,
    observed::ChildKind,
    owner::{Owner, Role},
};

const SCALER_PORT: u16 = 9748;
const SCALER_PORT_NAME: &str = "scaler";

/// Where KEDA, from its own namespace, reaches the watcher.
pub fn scaler_address(owner: &Owner) -> String {
    format!("{}.{}.svc:{SCALER_PORT}", owner.child_name("-watcher", NAME_LIMIT), owner.namespace)
}

pub fn children(pool: &Pool, at: Situation) -> [Child; 3] {
    let owner = at.owner;
    let workers = owner.child_name("-workers", NAME_LIMIT);
    let port = pool.worker.metrics_port;
    let watch = WatchSettings {
        watch_addr: Some(format!(":{SCALER_PORT}")),
        watch_target: Some(pool.target()),
        watch_workers: vec![format!("{workers}.{}.svc:{port}", owner.namespace)],
        ..defaults()
    };
    let mut pod = watcher_pod(pool, at);
    let settings = [pool.variables.clone(), variables(&watch)].concat();
    let own = pod::daemon_variables(&pod, pool.worker, settings);
    pod::configure(&mut pod, own);
    let watcher = deployment(owner, Role::Watcher, 1, Rollout::RollingUpdate, &pod);

    let headless = json!({
        "clusterIP": "None",
        // A pod that is starting or draining may hold jobs.
        "publishNotReadyAddresses": true,
        // With the watcher in it the name resolves at zero replicas too. Otherwise the lookup would
        // go on to the resolver outside the cluster, and fail where there is none.
        "selector": owner.any_role(),
        "ports": [{"name": PORT_NAME, "port": port, "targetPort": PORT_NAME}],
    });
    let scaler = json!({
        "selector": owner.selector(Role::Watcher),
        "ports": [{
            "name": SCALER_PORT_NAME,
            "port": SCALER_PORT,
            "targetPort": SCALER_PORT_NAME,
            "appProtocol": "grpc",
        }],
    });
    [
        Child::new(ChildKind::Service, workers, Role::Worker, headless),
        Child::new(ChildKind::Service, watcher.id.name.clone(), Role::Watcher, scaler),
        watcher,
    ]
}

/// It has the workers' identity, variables and mounts, but none of their resources or placement,
/// so that it never keeps a costly node alive.
fn watcher_pod(pool: &Pool, at: Situation) -> PodTemplateSpec {
    let workers = pool.pod.spec.clone().unwrap_or_default();
    let worker = &workers.containers[0];
    let mut mounts = worker.volume_mounts.clone().unwrap_or_default();
    let mut volumes = workers.volumes.unwrap_or_default();
    volumes.retain(|volume| is_portable(volume) && mounts.iter().any(|m| m.name == volume.name));
    mounts.retain(|mount| volumes.iter().any(|volume| volume.name == mount.name));

    let own = pod::own_container("watcher", &["watch"], pool.worker, at);
    let mut container = Container {
        env: worker.env.clone(),
        env_from: worker.env_from.clone(),
        volume_mounts: (!mounts.is_empty()).then_some(mounts),
        ..pod::serving(own, pool.worker)
    };
    container.ports.get_or_insert_default().push(pod::port(SCALER_PORT_NAME, SCALER_PORT));
    let generated = PodSpec {
        containers: vec![container],
        volumes: (!volumes.is_empty()).then_some(volumes),
        service_account_name: workers.service_account_name,
        automount_service_account_token: workers.automount_service_account_token,
        security_context: workers.security_context,
        image_pull_secrets: workers.image_pull_secrets,
        host_aliases: workers.host_aliases,
        dns_config: workers.dns_config,
        dns_policy: workers.dns_policy,
        ..Default::default()
    };

    // Workload identity, injected secrets and network policies go by labels and annotations.
    let inherited = pool.pod.metadata.clone().unwrap_or_default();
    let mut annotations = inherited.annotations;
    annotations.iter_mut().for_each(|all| all.retain(|name, _| !MARKS.contains(&name.as_str())));
    let watcher = pool.settings.watcher.as_ref();
    let mut overlay = watcher.and_then(|watcher| watcher.pod_template.clone()).unwrap_or_default();
    let own = overlay.metadata.get_or_insert_default();
    own.labels = laid_over(inherited.labels, own.labels.take());
    own.annotations = laid_over(annotations, own.annotations.take());
    pod::template(Role::Watcher, generated, Some(&overlay), at)
}

/// Whether a second pod, on any node, can mount it too.
fn is_portable(volume: &Volume) -> bool {
    let projected = volume.secret.is_some()
        || volume.config_map.is_some()
        || volume.projected.is_some()
        || volume.downward_api.is_some();
    projected || volume.csi.is_some() || (volume.empty_dir.is_some() && volume.name != INSTALL)
}

type Strings = Option<BTreeMap<String, String>>;

fn laid_over(mut base: Strings, own: Strings) -> Strings {
    k8s_openapi::merge_strategies::map::granular(&mut base, own, |old, new| *old = new);
    base
}
