//! Plans and their assessments, from YAML and made-up observations.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::{
    finding::{Finding, Reason},
    kinds::{self, Situation, Spec},
    observed::{ChildCondition, ChildStatus, LiveChild, LivePod, Observed},
    report::{Load, Report},
};

const PROCX: &str = "{image: app, command: [run], source: {redisList: {key: jobs}}}";
const FEED: &str = "{target: {redisList: {key: jobs}}}";

struct World {
    owner: Owner,
    observed: Observed,
    installation: Installation,
    keda_installed: bool,
    now: Timestamp,
}

impl World {
    fn of(kind: &str) -> Self {
        Self {
            owner: Owner { kind: kind.into(), namespace: "shop".into(), name: "jobs".into() },
            observed: Observed::default(),
            installation: Installation {
                worker_image: "procx:1".into(),
                worker_pull_policy: None,
                worker_pull_secrets: Vec::new(),
            },
            keda_installed: true,
            now: "2030-05-01T12:00:00Z".parse().unwrap(),
        }
    }

    fn situation(&self) -> Situation<'_> {
        let Self { owner, observed, installation, .. } = self;
        Situation {
            owner,
            observed,
            installation,
            keda_installed: self.keda_installed,
            now: self.now,
        }
    }

    fn read(&self, base: &str, fields: &str) -> Box<dyn Spec> {
        let yaml = |text| serde_saphyr::from_str::<serde_json::Map<_, _>>(text).unwrap();
        let spec = Value::Object(yaml(base).into_iter().chain(yaml(fields)).collect());
        let kind = kinds::all().into_iter().find(|kind| kind.resource.kind == self.owner.kind);
        (kind.unwrap().read)(&spec).unwrap()
    }

    fn plan(&self, base: &str, fields: &str) -> Plan {
        self.read(base, fields).plan(self.situation()).unwrap()
    }

    fn reasons(&self, base: &str, fields: &str) -> Vec<Reason> {
        let conditions = self.read(base, fields).assess(self.situation()).conditions;
        conditions.into_iter().map(|(_, finding)| finding.reason).collect()
    }

    /// The plan has been carried out, and its Deployments have rolled out.
    fn realise(&mut self, plan: &Plan) {
        for child in &plan.children {
            let object = serde_json::from_value(json!({"metadata": {}, "spec": child.spec}));
            let live = LiveChild::from(&object.unwrap());
            let replicas = live.replicas.unwrap_or_default() as i32;
            let status = ChildStatus {
                replicas,
                updated_replicas: replicas,
                ready_replicas: replicas,
                ..Default::default()
            };
            let live = LiveChild { role: Some(child.role), created: self.now, status, ..live };
            self.observed.children.insert(child.id.clone(), live);
        }
    }

    fn set_condition(&mut self, kind: ChildKind, name: &str, status: &str) {
        let (_, child) = self.observed.children.iter_mut().find(|(id, _)| id.kind == kind).unwrap();
        let (name, status) = (name.into(), status.into());
        child.status.conditions = vec![ChildCondition { name, status, ..Default::default() }];
    }

    fn add_pod(&mut self, name: &str, role: Role, report: Report) -> &mut LivePod {
        let pod = LivePod {
            role,
            address: "192.0.2.1:9747".parse().ok(),
            started: self.now,
            ready: true,
            deleting: false,
            finished: false,
            trouble: None,
            marks: Default::default(),
            report: Some(report),
        };
        self.observed.pods.entry(name.into()).insert_entry(pod).into_mut()
    }
}

fn spec(plan: &Plan, kind: ChildKind, role: Role) -> &Value {
    let found = plan.children.iter().find(|child| child.id.kind == kind && child.role == role);
    found.map_or(&Value::Null, |child| &child.spec)
}

fn pod(plan: &Plan, role: Role) -> &Value {
    &spec(plan, ChildKind::Deployment, role)["template"]["spec"]
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(|item| item["name"].as_str()).collect()
}

fn variable<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let mut env = pod["containers"][0]["env"].as_array().unwrap().iter();
    &env.find(|variable| variable["name"] == name).unwrap()["value"]
}

#[test]
fn the_workers_grace_ends_before_the_pods() {
    for (fields, pods, workers) in [
        ("{}", 3600, "59m45s"),
        ("timeout: 10m", 630, "10m15s"),
        ("podTemplate: {spec: {terminationGracePeriodSeconds: 20}}", 20, "10s"),
    ] {
        let plan = World::of("ProcX").plan(PROCX, fields);
        assert_eq!(pod(&plan, Role::Worker)["terminationGracePeriodSeconds"], pods);
        assert_eq!(variable(pod(&plan, Role::Worker), "PROCX_GRACE"), workers);
    }
}

#[test]
fn a_worker_must_know_every_variable_that_it_is_given() {
    let plan = World::of("ProcX").plan(PROCX, "rate: 5/s");
    let worker = pod(&plan, Role::Worker);
    let given = names(&worker["containers"][0]["env"]);
    assert!(given.contains(&"PROCX_RATE"));
    assert_eq!(variable(worker, "PROCX_REQUIRE"), &json!(given[..given.len() - 1].join(",")));
}

#[test]
fn the_application_is_the_last_sidecar_to_start() {
    let fields = "
        handler: http
        httpUrl: http://127.0.0.1:8000/
        podTemplate: {spec: {initContainers: [{name: migrate, image: app}]}}";
    let plan = World::of("ProcX").plan(PROCX, fields);
    let pod = pod(&plan, Role::Worker);
    assert_eq!(names(&pod["initContainers"]), ["migrate", "app"]);
    assert_eq!(pod["initContainers"][1]["restartPolicy"], "Always");
    assert_eq!(pod["containers"][0]["image"], "procx:1");
}

#[test]
fn the_watcher_has_the_workers_identity_but_not_their_placement() {
    let fields = "
        scaling: {maxReplicas: 4}
        serviceAccountName: reader
        resources: {limits: {nvidia.com/gpu: 1}}
        podTemplate:
          metadata: {labels: {azure.workload.identity/use: 'true'}}
          spec:
            nodeSelector: {pool: gpu}
            tolerations: [{key: gpu, operator: Exists}]
            volumes:
              - {name: tls, secret: {secretName: tls}}
              - {name: models, persistentVolumeClaim: {claimName: models}}
            containers:
              - name: worker
                volumeMounts: [{name: tls, mountPath: /tls}, {name: models, mountPath: /models}]";
    let plan = World::of("ProcX").plan(PROCX, fields);
    let watcher = pod(&plan, Role::Watcher);
    assert_eq!(watcher["serviceAccountName"], "reader");
    assert_eq!(names(&watcher["volumes"]), ["tls"]);
    assert_eq!(names(&watcher["containers"][0]["volumeMounts"]), ["tls"]);
    assert!(!watcher.to_string().contains("gpu"));
    let template = &spec(&plan, ChildKind::Deployment, Role::Watcher)["template"];
    assert_eq!(template["metadata"]["labels"]["azure.workload.identity/use"], "true");
}

#[test]
fn keda_gets_the_replicas_as_they_are_once_the_watcher_answers() {
    let mut world = World::of("ProcX");
    world.realise(&world.plan(PROCX, "replicas: 5"));
    for scaled in [false, true, true] {
        let plan = world.plan(PROCX, "scaling: {maxReplicas: 20}");
        assert_eq!(spec(&plan, ChildKind::Deployment, Role::Worker)["replicas"], 5);
        assert_eq!(spec(&plan, ChildKind::ScaledObject, Role::Worker).is_object(), scaled);
        world.realise(&plan);
    }
}

#[test]
fn pub_sub_and_plain_triggers_need_no_watcher() {
    let pubsub = "source: {gcpPubsub: {projectId: p, subscription: s}}\nscaling: {maxReplicas: 2}";
    let plain = "scaling: {maxReplicas: 2, triggers: [{type: cron, metadata: {}}]}";
    for (fields, scaler) in [(pubsub, "gcp-pubsub"), (plain, "cron")] {
        let plan = World::of("ProcX").plan(PROCX, fields);
        assert_eq!(plan.children.len(), 2);
        assert_eq!(
            spec(&plan, ChildKind::ScaledObject, Role::Worker)["triggers"][0]["type"],
            scaler
        );
    }
}

#[test]
fn pods_that_must_not_overlap_are_recreated() {
    let fan_out = World::of("FanOut").plan(PROCX, "targets: [{redisList: {key: copy}}]");
    let unclaimed = World::of("ProcX").plan(PROCX, "source: {mysql: {retrieveQuery: SELECT 1}}");
    for plan in [fan_out, unclaimed] {
        assert_eq!(
            spec(&plan, ChildKind::Deployment, Role::Worker)["strategy"]["type"],
            "Recreate"
        );
    }
}

#[test]
fn marks_leave_alone_what_the_user_set_or_turned_off() {
    let mut world = World::of("ProcX");
    world.add_pod("busy", Role::Worker, Report { load: Load::LongJob, ..Default::default() });
    world.add_pod("idle", Role::Worker, Report::default());
    let silent = world.add_pod("silent", Role::Worker, Report::default());
    (silent.report, silent.marks[0]) = (None, Some("1000".into()));
    let marked = |fields| -> Vec<_> {
        let markings = world.plan(PROCX, fields).markings;
        assert!(markings.iter().all(|marking| marking.pod == "busy"));
        markings.into_iter().flat_map(|marking| marking.changes.into_keys()).collect()
    };
    assert_eq!(marked("{}").len(), 3);
    assert_eq!(marked("evictionShield: false"), [MARKS[0]]);
    let own = "podTemplate: {metadata: {annotations: {karpenter.sh/do-not-disrupt: 'false'}}}";
    assert_eq!(marked(own), [MARKS[1], MARKS[0]]);
}

#[test]
fn the_status_follows_the_watcher_and_keda() {
    let scaling = "scaling: {maxReplicas: 2}";
    let mut world = World::of("ProcX");
    for _ in 0..2 {
        world.realise(&world.plan(PROCX, scaling));
    }
    world.add_pod("watcher", Role::Watcher, Report::default());
    assert_eq!(world.reasons(PROCX, scaling), [Reason::Progressing; 2]);
    world.now += jiff::SignedDuration::from_mins(2);
    assert_eq!(world.reasons(PROCX, scaling), [Reason::WatcherUnreachable; 2]);

    let called = Report { scaler_idle_minutes: Some(0), ..Default::default() };
    world.add_pod("watcher", Role::Watcher, called.clone());
    assert_eq!(world.reasons(PROCX, scaling), [Reason::ScaledToZero, Reason::Scaling]);
    world.realise(&world.plan(PROCX, "replicas: 2"));
    assert_eq!(world.reasons(PROCX, scaling), [Reason::Running, Reason::AtMaxReplicas]);

    let problem = Some(Finding::new(Reason::CountFailed, "refused"));
    world.add_pod("watcher", Role::Watcher, Report { problem, ..called });
    assert_eq!(world.reasons(PROCX, scaling), [Reason::CountFailed; 2]);
    let crashing = Finding::new(Reason::Crashing, "exit code 1");
    world.add_pod("watcher", Role::Watcher, Report::default()).trouble = Some(crashing);
    assert_eq!(world.reasons(PROCX, scaling), [Reason::WatcherDown; 2]);
}

#[test]
fn plain_triggers_are_a_fault_while_keda_ignores_them() {
    let plain = "scaling: {maxReplicas: 2, triggers: [{type: cron, metadata: {}}]}";
    let mut world = World::of("ProcX");
    world.realise(&world.plan(PROCX, plain));
    assert_eq!(world.reasons(PROCX, plain), [Reason::Progressing; 2]);
    world.now += jiff::SignedDuration::from_mins(2);
    assert_eq!(world.reasons(PROCX, plain), [Reason::KedaFailed; 2]);
    world.set_condition(ChildKind::ScaledObject, "Ready", "True");
    assert_eq!(world.reasons(PROCX, plain), [Reason::ScaledToZero, Reason::Scaling]);
}

#[test]
fn a_late_rollout_is_a_fault_only_if_a_pod_does_not_start() {
    let mut world = World::of("ProcX");
    world.realise(&world.plan(PROCX, "{}"));
    world.set_condition(ChildKind::Deployment, "Progressing", "False");
    world.add_pod("draining", Role::Worker, Report::default()).deleting = true;
    assert!(!world.reasons(PROCX, "{}")[0].is_fault());
    world.add_pod("unmounted", Role::Worker, Report::default()).address = None;
    assert_eq!(world.reasons(PROCX, "{}"), [Reason::PodsStuck]);
}

#[test]
fn cron_jobs_cover_the_ticks_until_a_feeder_runs() {
    let mut world = World::of("CronFeed");
    world.realise(&world.plan(FEED, r#"crontab: "@hourly a\n@daily b""#));
    let switched = world.plan(FEED, "crontab: '@every 5m a'");
    assert_eq!((switched.children.len(), switched.spared.len()), (1, 2));
    world.realise(&switched);
    assert!(world.plan(FEED, "crontab: '@every 5m a'").spared.is_empty());
}

#[test]
fn a_feeder_reaches_back_past_an_edit_only_for_ticks_that_were_not_sent() {
    let mut world = World::of("CronFeed");
    let not_before = |world: &World, fields| {
        let plan = world.plan(FEED, fields);
        let template = &spec(&plan, ChildKind::Deployment, Role::Feeder)["template"];
        template["metadata"]["annotations"]["procx.dev/not-before"].clone()
    };
    let (first, edited) = ("crontab: '@every 5m a'", "crontab: '@every 5m b'");
    world.realise(&world.plan(FEED, first));
    world.now += jiff::SignedDuration::from_hours(1);
    world.add_pod("feeder", Role::Feeder, Report::default());
    assert_eq!(not_before(&world, first), "2030-05-01T12:00:00Z");
    assert_eq!(not_before(&world, edited), "2030-05-01T13:00:00Z");
    world.add_pod("feeder", Role::Feeder, Report::default()).ready = false;
    assert_eq!(not_before(&world, edited), "2030-05-01T12:00:00Z");
}

#[test]
fn a_feeder_gives_way_to_cron_jobs_only_once_it_has_sent_its_ticks() {
    let mut world = World::of("CronFeed");
    world.realise(&world.plan(FEED, "crontab: '@daily a'\nmode: Deployment"));
    for (problem, children) in [(Some(Finding::new(Reason::SendFailed, "down")), 2), (None, 1)] {
        world.add_pod("feeder", Role::Feeder, Report { problem, ..Default::default() });
        assert_eq!(world.plan(FEED, "crontab: '@daily a'").children.len(), children);
    }
}

#[test]
fn a_bad_crontab_keeps_the_schedule_unless_it_is_suspended() {
    let mut world = World::of("CronFeed");
    world.realise(&world.plan(FEED, "crontab: '@daily a'"));
    assert_eq!(world.plan(FEED, "crontab: '@dialy a'").spared.len(), 1);
    assert!(world.plan(FEED, "crontab: '@dialy a'\nsuspend: true").spared.is_empty());
}

#[test]
fn a_crontab_that_no_pod_could_hold_is_refused() {
    let crontab = format!("@daily {}\n", "é".repeat(30_000)).repeat(3);
    let reasons = World::of("CronFeed").reasons(FEED, &json!({"crontab": crontab}).to_string());
    assert_eq!(reasons, [Reason::InvalidSpec]);
}

#[test]
fn a_tick_is_retried_until_about_the_next() {
    for (schedule, seconds) in [("* * * * *", 600), ("@hourly", 3600), ("@monthly", 86_400)] {
        let plan = World::of("CronFeed").plan(FEED, &format!("crontab: '{schedule} run'"));
        let job = &spec(&plan, ChildKind::CronJob, Role::Tick)["jobTemplate"]["spec"];
        assert_eq!(job["activeDeadlineSeconds"], seconds);
    }
}
