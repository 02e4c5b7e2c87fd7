//! The pod of a ProcX: procx injected into the user's container, or beside it for the http handler.

use k8s_openapi::api::core::v1::{
    Container, PodSpec, PodTemplateSpec, ResourceRequirements, Volume, VolumeMount,
};
use procx_crds::{
    flags::variables,
    resources::{ProcXSpec, Rollout},
    settings::{HandlerKind, RunSettings, defaults},
    topology::Topology,
};

use super::{
    Plan,
    pod::{self, SETTLING, WORKER},
    pool::{self, Pool},
};
use crate::{
    finding::{Finding, Reason},
    kinds::Situation,
    owner::Role,
};

/// The name of the init container that copies procx, and of the volume that it copies to.
pub const INSTALL: &str = "install-procx";
const INSTALL_DIR: &str = "/.procx";
const APP: &str = "app";
const GRACE_WITHOUT_TIMEOUT: i64 = 3600;

pub fn procx(spec: &ProcXSpec, at: Situation) -> Result<Plan, Finding> {
    if let Some(Err(problem)) = spec.topology.as_ref().map(Topology::check) {
        return Err(Finding::new(Reason::InvalidSpec, format!("spec.topology.{problem}")));
    }
    let run = RunSettings { daemon: true, keep_going: true, hostenv: true, ..defaults() };
    let pool = Pool {
        source: &spec.source,
        settings: &spec.pool,
        worker: &spec.worker.procx,
        pod: worker_pod(spec, at),
        variables: [spec.variables(), variables(&run)].concat(),
        slots: spec.handler.slots(),
        rollout: Rollout::RollingUpdate,
    };
    pool::plan(pool, at)
}

fn worker_pod(spec: &ProcXSpec, at: Situation) -> PodTemplateSpec {
    let grace = spec.handler.timeout.map(|timeout| (timeout.0 + 2 * SETTLING).as_secs() as i64);
    let generated = PodSpec {
        service_account_name: spec.pod.service_account_name.clone(),
        termination_grace_period_seconds: Some(grace.unwrap_or(GRACE_WITHOUT_TIMEOUT)),
        ..match spec.handler.handler {
            HandlerKind::Http => beside(spec, at),
            _ => inside(spec, at),
        }
    };
    let mut pod = pod::template(Role::Worker, generated, spec.pod.pod_template.as_ref(), at);
    let PodSpec { containers, init_containers, .. } = pod.spec.get_or_insert_default();
    if let Some(inits) = init_containers {
        // The application starts after the user's init containers, and stops before their proxies.
        inits.sort_by_key(|container| container.name == APP);
        if let Some(install) = inits.iter_mut().find(|container| container.name == INSTALL) {
            install.resources.get_or_insert_with(|| cpu_and_memory(&containers[0]));
        }
    }
    pod
}

fn user_container(name: &str, spec: &ProcXSpec) -> Container {
    let image = Some(spec.image.clone());
    pod::with_settings(Container { name: name.into(), image, ..Default::default() }, &spec.pod)
}

/// `before` and then the user's command, or nothing if there is none.
fn command(before: &[&str], spec: &ProcXSpec) -> Option<Vec<String>> {
    let words = before.iter().copied().chain(spec.command.iter().map(String::as_str));
    (!spec.command.is_empty()).then(|| words.map(pod::literal).collect())
}

fn inside(spec: &ProcXSpec, at: Situation) -> PodSpec {
    let mut worker = pod::serving(user_container(WORKER, spec), &spec.worker.procx);
    worker.args = command(&["--"], spec);
    if !spec.worker.inject {
        return PodSpec { containers: vec![worker], ..Default::default() };
    }
    let mount = |read_only| {
        let (name, mount_path) = (INSTALL.into(), INSTALL_DIR.into());
        Some(vec![VolumeMount { name, mount_path, read_only, ..Default::default() }])
    };
    // All in `command`, so that a template's `args` follow it as they would in any container.
    let procx = format!("{INSTALL_DIR}/procx");
    worker.command = Some([vec![procx], worker.args.take().unwrap_or_default()].concat());
    worker.volume_mounts = mount(Some(true));
    let install = Container {
        volume_mounts: mount(None),
        resources: None,
        ..pod::own_container(INSTALL, &["install", INSTALL_DIR], &spec.worker.procx, at)
    };
    let volume =
        Volume { name: INSTALL.into(), empty_dir: Some(Default::default()), ..Default::default() };
    PodSpec {
        containers: vec![worker],
        init_containers: Some(vec![install]),
        volumes: Some(vec![volume]),
        ..Default::default()
    }
}

/// The application is the native sidecar, so Kubernetes stops it only after procx has drained.
fn beside(spec: &ProcXSpec, at: Situation) -> PodSpec {
    let app = Container {
        command: command(&[], spec),
        restart_policy: Some("Always".into()),
        ..user_container(APP, spec)
    };
    let worker = Container {
        env: app.env.clone(),
        env_from: app.env_from.clone(),
        ..pod::own_container(WORKER, &[], &spec.worker.procx, at)
    };
    PodSpec {
        containers: vec![pod::serving(worker, &spec.worker.procx)],
        init_containers: Some(vec![app]),
        ..Default::default()
    }
}

/// An init container that asks what the main one does costs nothing more, satisfies the same
/// quotas and leaves the pod's quality of service as it is.
fn cpu_and_memory(container: &Container) -> ResourceRequirements {
    let mut resources = container.resources.clone().unwrap_or_default();
    resources.claims = None;
    for amounts in [&mut resources.requests, &mut resources.limits].into_iter().flatten() {
        amounts.retain(|name, _| name == "cpu" || name == "memory");
    }
    resources
}
