//! The children of a CronFeed: a CronJob for each schedule, or one Deployment of `procx feed`.

use jiff::{Timestamp, tz::TimeZone};
use k8s_openapi::api::core::v1::{
    Container, EnvVar, PodSpec, PodTemplateSpec, Toleration, Volume, VolumeMount,
};
use procx_crds::{
    crontab::{CronJobPlan, Crontab, Identity, MessageFormat, Schedule, Template, time_zone},
    flags::{Variable, variables},
    resources::{CronFeedSpec, FeedMode, Rollout},
    settings::{FeederSettings, defaults},
};
use serde_json::json;

use super::{
    Child, Plan, deployment,
    pod::{self, WORKER},
};
use crate::{
    finding::{Finding, Reason},
    kinds::Situation,
    observed::{ChildId, ChildKind, LivePod, Observed},
    owner::{Role, digest},
};

/// Kubernetes adds a time to a CronJob's name to name a Job.
const CRON_JOB_NAME_LIMIT: usize = 52;
const DAY: i64 = 86_400;
const STATE: &str = "procx-state";
/// What Linux allows one variable, less room for its name.
const LARGEST_VARIABLE: usize = 131_000;
/// On a pod: the time before which it sends no tick.
const NOT_BEFORE: &str = "procx.dev/not-before";
/// On a feeder's pod: a digest of the settings that it had at that time.
const SETTINGS_DIGEST: &str = "procx.dev/settings";

/// A CronFeed that has been checked.
pub struct Feed {
    /// Absent if it is remote.
    pub crontab: Option<Crontab>,
    pub mode: FeedMode,
    pub why: String,
}

/// Why a CronFeed cannot be used.
pub struct Flaw {
    pub finding: Finding,
    pub line: Option<usize>,
}

impl Feed {
    pub fn check(spec: &CronFeedSpec, now: Timestamp) -> Result<Self, Flaw> {
        let invalid = |field: &str, problem: String| Flaw {
            finding: Finding::new(Reason::InvalidSpec, format!("spec.{field}: {problem}")),
            line: None,
        };
        let bad_line = |line: usize, problem: &str| Flaw {
            finding: Finding::new(Reason::BadCrontab, format!("line {line}: {problem}")),
            line: Some(line),
        };
        let zone = time_zone(spec.feed.time_zone.as_deref().unwrap_or("UTC"));
        let zone = zone.map_err(|problem| invalid("timeZone", problem))?;
        let fits = |field, text: &str| match text.len() {
            ..=LARGEST_VARIABLE => Ok(()),
            _ => Err(invalid(field, format!("needs over {LARGEST_VARIABLE} bytes in a pod"))),
        };
        fits("template", spec.feed.template.as_deref().unwrap_or_default())?;
        let template = spec.feed.template.as_deref().map(Template::parse_for_trial).transpose();
        let template = template.map_err(|problem| invalid("template", problem))?;
        let Some(text) = &spec.feed.crontab else {
            let why = "the crontab is remote".into();
            return Ok(Self { crontab: None, mode: FeedMode::Deployment, why });
        };
        let format = MessageFormat { identity: Identity::Named(String::new()), template };
        let crontab = Crontab::parse(text, &zone)
            .and_then(|crontab| format.check(&crontab, now).map(|()| crontab))
            .map_err(|error| bad_line(error.line, &error.problem))?;
        let interval = crontab.entries.iter().find(|entry| entry.schedule.is_interval());
        if let (Some(FeedMode::CronJobs), Some(entry)) = (spec.mode, interval) {
            return Err(bad_line(entry.line, "a CronJob cannot run @every; remove spec.mode"));
        }
        let (mode, why) = match (spec.mode, crontab.cron_job_obstacle(now)) {
            (Some(mode @ FeedMode::CronJobs), Some(obstacle)) => {
                (mode, format!("spec.mode says so, although {obstacle}"))
            }
            (Some(mode), _) => (mode, "spec.mode says so".into()),
            (None, Some(obstacle)) => (FeedMode::Deployment, obstacle),
            (None, None) => (FeedMode::CronJobs, "they give every tick of this crontab".into()),
        };
        match mode {
            FeedMode::Deployment => fits("crontab", text)?,
            FeedMode::CronJobs => {
                crontab.cron_jobs().iter().try_for_each(|job| fits("crontab", &job.crontab))?
            }
        }
        Ok(Self { crontab: Some(crontab), mode, why })
    }
}

pub fn cron_feed(spec: &CronFeedSpec, at: Situation) -> Plan {
    let (children, spared) = match Feed::check(spec, at.now) {
        Err(_) if spec.suspend => (Vec::new(), Vec::new()),
        // A bad edit leaves the running schedule in place.
        Err(_) => (Vec::new(), at.observed.children.keys().cloned().collect()),
        Ok(Feed { crontab: Some(crontab), mode: FeedMode::CronJobs, .. }) => {
            let jobs = crontab.cron_jobs().into_iter().map(|job| cron_job(spec, job, at));
            // New CronJobs know nothing of earlier ticks, so the feeder stays until it has sent them.
            let feeder = (!spec.suspend && owes_ticks(at.observed)).then(|| feeder(spec, at));
            (jobs.chain(feeder).collect(), Vec::new())
        }
        Ok(_) => {
            // CronJobs cover the ticks until the feeder runs.
            let covering = !spec.suspend && !at.observed.serves(Role::Feeder);
            let cron_jobs = at.observed.all(ChildKind::CronJob).filter(|_| covering);
            (vec![feeder(spec, at)], cron_jobs.map(|(id, _)| id.clone()).collect())
        }
    };
    Plan { children, spared, markings: Vec::new() }
}

fn container(spec: &CronFeedSpec, at: Situation) -> Container {
    pod::with_settings(pod::own_container(WORKER, &["feed"], &spec.worker, at), &spec.pod)
}

/// The name is the same in both modes, so that a tick that both send is deduplicated.
fn feed_variables(spec: &CronFeedSpec, state_file: Option<String>, at: Situation) -> Vec<Variable> {
    let feed_name = Some(format!("{}/{}", at.owner.namespace, at.owner.name));
    let feeder = FeederSettings { feed_name, state_file, stats_port: Some(0), ..defaults() };
    [spec.variables(), variables(&feeder)].concat()
}

fn cron_job(spec: &CronFeedSpec, job: CronJobPlan, at: Situation) -> Child {
    let suffix = format!("-{}", digest(&format!("{} {}", job.schedule, job.time_zone)));
    let name = at.owner.child_name(&suffix, CRON_JOB_NAME_LIMIT);
    let live = at.observed.children.get(&ChildId { kind: ChildKind::CronJob, name: name.clone() });
    // Kubernetes makes up the last tick of a suspension, which a feeder would not.
    let resumed = live.and_then(|live| match live.suspended && !spec.suspend {
        true => Some(seconds(at.now)),
        false => live.pod_notes.get(NOT_BEFORE).cloned(),
    });

    let generated = PodSpec {
        containers: vec![container(spec, at)],
        service_account_name: spec.pod.service_account_name.clone(),
        restart_policy: Some("OnFailure".into()),
        ..Default::default()
    };
    let mut pod = pod::template(Role::Tick, generated, spec.pod.pod_template.as_ref(), at);
    let mut part = spec.clone();
    part.feed.crontab = Some(job.crontab.clone());
    let label = |name| format!("metadata.labels['batch.kubernetes.io/{name}']");
    let own = feed_variables(&part, None, at).into_iter().filter_map(pod::env_var).chain([
        pod::from_pod("kubernetes-job", &label("job-name")),
        pod::from_pod("kubernetes-job-uid", &label("controller-uid")),
    ]);
    pod::configure(&mut pod, own.chain(resumed.is_some().then(not_before_variable)).collect());
    annotate(&mut pod, resumed.map(|time| (NOT_BEFORE, time)));

    let cron_job = json!({
        "schedule": job.schedule.to_string(),
        "timeZone": job.time_zone,
        "suspend": spec.suspend,
        // With this and no starting deadline, Kubernetes starts a Job for a tick however late.
        "concurrencyPolicy": "Allow",
        "successfulJobsHistoryLimit": 1,
        "jobTemplate": {
            "metadata": {"labels": at.owner.labels(Role::Tick)},
            "spec": {
                "activeDeadlineSeconds": patience(&job.schedule),
                "backoffLimit": 1000,
                "ttlSecondsAfterFinished": DAY,
                "template": pod,
            },
        },
    });
    Child::new(ChildKind::CronJob, name, Role::Tick, cron_job)
}

/// How long a tick is retried: about until the next, so that an outage piles up few pods.
fn patience(schedule: &Schedule) -> i64 {
    let next = |after: &Timestamp| schedule.next(*after, &TimeZone::UTC);
    // From a fixed time, so that the CronJob does not change as time passes.
    let ticks = std::iter::successors(next(&Timestamp::UNIX_EPOCH), next);
    let seconds: Vec<_> = ticks.take(8).map(Timestamp::as_second).collect();
    seconds.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(DAY).clamp(600, DAY)
}

fn feeder(spec: &CronFeedSpec, at: Situation) -> Child {
    let mount =
        VolumeMount { name: STATE.into(), mount_path: format!("/{STATE}"), ..Default::default() };
    let volume =
        Volume { name: STATE.into(), empty_dir: Some(Default::default()), ..Default::default() };
    let container = Container { volume_mounts: Some(vec![mount]), ..container(spec, at) };
    // After the usual five minutes on a lost node, its ticks would be too old to catch up on.
    let leave_soon = |trouble| Toleration {
        key: Some(format!("node.kubernetes.io/{trouble}")),
        operator: Some("Exists".into()),
        effect: Some("NoExecute".into()),
        toleration_seconds: Some(30),
        value: None,
    };
    let generated = PodSpec {
        containers: vec![pod::serving(container, &spec.worker)],
        tolerations: Some(["not-ready", "unreachable"].map(leave_soon).into()),
        volumes: Some(vec![volume]),
        service_account_name: spec.pod.service_account_name.clone(),
        ..Default::default()
    };
    let mut pod = pod::template(Role::Feeder, generated, spec.pod.pod_template.as_ref(), at);
    let settings = feed_variables(spec, Some(format!("/{STATE}/sent.json")), at);
    let mut own = pod::daemon_variables(&pod, &spec.worker, settings);
    own.push(not_before_variable());
    pod::configure(&mut pod, own);

    let settings = digest(&json!([pod, spec.suspend]).to_string());
    let not_before = not_before(&settings, at);
    annotate(&mut pod, [(SETTINGS_DIGEST, settings), (NOT_BEFORE, not_before)]);
    deployment(at.owner, Role::Feeder, (!spec.suspend).into(), Rollout::RollingUpdate, &pod)
}

/// A new pod catches up on recent ticks. It must not reach back past an edit, since a new line had
/// no ticks before it, unless the pod that it replaces was failing to send.
fn not_before(settings: &str, at: Situation) -> String {
    let notes = at.observed.child(ChildKind::Deployment, Role::Feeder).map(|live| &live.pod_notes);
    let kept = notes.filter(|notes| {
        notes.get(SETTINGS_DIGEST).is_some_and(|was| was == settings) || owes_ticks(at.observed)
    });
    kept.and_then(|notes| notes.get(NOT_BEFORE).cloned()).unwrap_or_else(|| seconds(at.now))
}

/// Whether there is a feeder that should be sending and is not.
fn owes_ticks(observed: &Observed) -> bool {
    let is_sending = |(_, pod): (_, &LivePod)| {
        let problem = pod.report.as_ref().and_then(|report| report.problem.as_ref());
        pod.ready && problem.is_none_or(|problem| problem.reason != Reason::SendFailed)
    };
    let feeder = observed.child(ChildKind::Deployment, Role::Feeder);
    feeder.is_some_and(|live| live.replicas != Some(0) && !live.deleting)
        && !observed.pods(Role::Feeder).any(is_sending)
}

fn not_before_variable() -> EnvVar {
    pod::from_pod("not-before", &format!("metadata.annotations['{NOT_BEFORE}']"))
}

fn annotate(pod: &mut PodTemplateSpec, notes: impl IntoIterator<Item = (&'static str, String)>) {
    for (name, value) in notes {
        let annotations = &mut pod.metadata.get_or_insert_default().annotations;
        annotations.get_or_insert_default().insert(name.into(), value);
    }
}

fn seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}
