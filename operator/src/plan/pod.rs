//! The parts that every generated pod is made of.

use std::time::Duration;

use k8s_openapi::{
    DeepMerge,
    api::core::v1::{
        Capabilities, Container, ContainerPort, EnvVar, EnvVarSource, HTTPGetAction,
        LocalObjectReference, ObjectFieldSelector, PodSpec, PodTemplateSpec, Probe,
        ResourceRequirements, SeccompProfile, SecretKeySelector, SecurityContext,
    },
    apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString},
};
use kube::api::ObjectMeta;
use procx_crds::{
    Secret, Span,
    flags::{Variable, VariableValue, variable_name, variables},
    resources::{PodSettings, PodTemplate, Worker},
    settings::{DaemonSettings, defaults},
};

use crate::{kinds::Situation, owner::Role};

/// The container that runs procx.
pub const WORKER: &str = "worker";
/// Where procx serves its status, probes and metrics.
pub const PORT_NAME: &str = "procx";
/// The user of the procx image.
const USER: i64 = 65532;
/// Between the end of the worker's grace and the pod's, for stopping and releasing jobs.
pub const SETTLING: Duration = Duration::from_secs(15);

/// A container of the procx image, at the `restricted` Pod Security level.
pub fn own_container(name: &str, args: &[&str], worker: &Worker, at: Situation) -> Container {
    let requests = [("cpu", "10m"), ("memory", "16Mi")];
    Container {
        name: name.into(),
        image: Some(worker.image.as_ref().unwrap_or(&at.installation.worker_image).clone()),
        image_pull_policy: at.installation.worker_pull_policy.clone(),
        args: (!args.is_empty()).then(|| args.iter().map(|word| literal(word)).collect()),
        resources: Some(ResourceRequirements {
            requests: Some(requests.map(|(of, size)| (of.into(), Quantity(size.into()))).into()),
            ..Default::default()
        }),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
            read_only_root_filesystem: Some(true),
            run_as_non_root: Some(true),
            run_as_user: Some(USER),
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".into(),
                localhost_profile: None,
            }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// Gives a container the variables and resources that a resource's spec names.
pub fn with_settings(container: Container, settings: &PodSettings) -> Container {
    Container {
        env: Some(settings.env.clone()).filter(|env| !env.is_empty()),
        env_from: Some(settings.env_from.clone()).filter(|sources| !sources.is_empty()),
        resources: settings.resources.clone().or(container.resources),
        ..container
    }
}

/// Opens the status port of a container in which procx keeps running, and probes it.
pub fn serving(container: Container, worker: &Worker) -> Container {
    // Patient, because a busy pod that turns unready is the first that a scale-in removes.
    let probe = |path: &str, period, failures| Probe {
        http_get: Some(HTTPGetAction {
            path: Some(path.into()),
            port: IntOrString::String(PORT_NAME.into()),
            ..Default::default()
        }),
        period_seconds: Some(period),
        timeout_seconds: Some(5),
        failure_threshold: Some(failures),
        ..Default::default()
    };
    Container {
        ports: Some(vec![port(PORT_NAME, worker.metrics_port)]),
        readiness_probe: Some(probe("/readyz", 3, 10)),
        liveness_probe: Some(probe("/healthz", 30, 6)),
        ..container
    }
}

pub fn port(name: &str, number: u16) -> ContainerPort {
    ContainerPort { name: Some(name.into()), container_port: number.into(), ..Default::default() }
}

/// Completes a pod and lays the user's template over it.
pub fn template(
    role: Role,
    generated: PodSpec,
    overlay: Option<&PodTemplate>,
    at: Situation,
) -> PodTemplateSpec {
    let overlay = overlay.cloned().unwrap_or_default();
    let secrets = at.installation.worker_pull_secrets.iter();
    let secrets: Vec<_> = secrets.map(|name| LocalObjectReference { name: name.clone() }).collect();
    let mut spec = PodSpec {
        // A Service named procx-redis would otherwise set PROCX_REDIS_PORT.
        enable_service_links: Some(false),
        image_pull_secrets: (!secrets.is_empty()).then_some(secrets),
        ..Default::default()
    };
    spec.merge_from(generated);
    spec.merge_from(overlay.spec.unwrap_or_default());
    if spec.service_account_name.is_none() {
        spec.automount_service_account_token.get_or_insert(false);
    }
    let metadata = overlay.metadata.unwrap_or_default();
    let mut labels = metadata.labels.unwrap_or_default();
    labels.extend(at.owner.labels(role));
    PodTemplateSpec {
        metadata: Some(ObjectMeta {
            labels: Some(labels),
            annotations: metadata.annotations,
            ..Default::default()
        }),
        spec: Some(spec),
    }
}

/// `settings`, and what a procx that keeps running needs to know of its finished pod.
pub fn daemon_variables(
    pod: &PodTemplateSpec,
    worker: &Worker,
    settings: Vec<Variable>,
) -> Vec<EnvVar> {
    let seconds = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
    let period = Duration::from_secs(seconds.unwrap_or(30).unsigned_abs());
    let daemon = DaemonSettings {
        grace: Some(Span(period.saturating_sub(SETTLING).max(period / 2))),
        metrics_addr: Some(format!(":{}", worker.metrics_port)),
        ..defaults()
    };
    let own = [settings, variables(&daemon)].concat().into_iter().filter_map(env_var);
    own.chain([from_pod("worker-id", "metadata.name")]).collect()
}

/// Puts variables before those of a finished pod's first container, whose own win, and has procx
/// refuse to start unless it knows them all.
pub fn configure(pod: &mut PodTemplateSpec, mut own: Vec<EnvVar>) {
    let env = pod.spec.get_or_insert_default().containers[0].env.get_or_insert_default();
    let names: Vec<_> = own.iter().map(|variable| variable.name.as_str()).collect();
    let value = Some(names.join(","));
    own.push(EnvVar { name: variable_name("require"), value, value_from: None });
    own.retain(|ours| env.iter().all(|theirs| theirs.name != ours.name));
    env.splice(..0, own);
}

pub fn env_var(Variable { name, value }: Variable) -> Option<EnvVar> {
    match value {
        VariableValue::Text(text) => {
            Some(EnvVar { name, value: Some(literal(&text)), value_from: None })
        }
        VariableValue::Secret(Secret::Reference { secret_key_ref: to }) => {
            let key = SecretKeySelector { name: to.name, key: to.key, optional: None };
            let source = EnvVarSource { secret_key_ref: Some(key), ..Default::default() };
            Some(EnvVar { name, value: None, value_from: Some(source) })
        }
        // The schema admits none, and a generated object must never hold one.
        VariableValue::Secret(Secret::Value(_)) => None,
    }
}

/// The variable that gives a flag a field of its own pod.
pub fn from_pod(flag: &str, field: &str) -> EnvVar {
    let field = ObjectFieldSelector { field_path: field.into(), api_version: Some("v1".into()) };
    let source = EnvVarSource { field_ref: Some(field), ..Default::default() };
    EnvVar { name: variable_name(flag), value: None, value_from: Some(source) }
}

/// Kubernetes expands `$(NAME)` and `$$` in commands and values, which would corrupt SQL and scripts.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
