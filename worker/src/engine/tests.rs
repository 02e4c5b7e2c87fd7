//! The engine against a simulated broker and handler, on a clock that jumps.

use std::{collections::VecDeque, sync::Mutex};

use async_trait::async_trait;
use procx_crds::settings::defaults;
use proptest::prelude::*;

use super::*;
use crate::{
    drivers,
    handler::{Outcome, Output, Task},
    job::{Failure, Job},
    queue::{Abilities, Fate, Request, Settlement, Verdict},
};

/// What a job does on each run, after which it succeeds.
#[derive(Clone, Debug)]
struct Plan {
    group: Option<u8>,
    millis: u64,
    failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Due(Instant),
    Claimed(Instant),
    Done,
    Dead,
}

struct Entry {
    plan: Plan,
    place: Place,
    attempts: u32,
    runs: u32,
    running: bool,
    succeeded: bool,
}

struct World {
    entries: Mutex<Vec<Entry>>,
    /// Whether each coming call to the broker fails.
    faults: Mutex<VecDeque<bool>>,
    slots: usize,
}

const LEASE: Duration = Duration::from_secs(30);

impl World {
    fn new(plans: Vec<Plan>, faults: Vec<bool>, slots: usize) -> Arc<Self> {
        let place = Place::Due(Instant::now());
        let entry =
            |plan| Entry { plan, place, attempts: 0, runs: 0, running: false, succeeded: false };
        Arc::new(Self {
            entries: Mutex::new(plans.into_iter().map(entry).collect()),
            faults: Mutex::new(faults.into()),
            slots,
        })
    }

    async fn call(&self) -> Result<std::sync::MutexGuard<'_, Vec<Entry>>> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        match self.faults.lock().unwrap().pop_front() {
            Some(true) => Err(Error::transient("a planned fault")),
            _ => Ok(self.entries.lock().unwrap()),
        }
    }

    fn engine(self: &Arc<Self>, mode: Mode) -> Engine {
        Engine {
            source: self.clone(),
            handler: Arc::new(self.clone()),
            dead_letter: None,
            options: Options::new(&defaults(), mode),
            shutdown: Shutdown::default(),
            monitor: Monitor::new("test"),
        }
    }
}

#[async_trait]
impl Source for World {
    fn abilities(&self) -> &'static Abilities {
        drivers::abilities()
            .into_iter()
            .find(|driver| driver.dead_letters)
            .expect("a driver with dead letters")
    }

    async fn receive(&self, request: Request) -> Result<Vec<Job>> {
        let (mut jobs, mut closed_groups) = (Vec::new(), Vec::new());
        for (index, entry) in self.call().await?.iter_mut().enumerate() {
            let now = Instant::now();
            let (Place::Due(time) | Place::Claimed(time)) = entry.place else { continue };
            if time > now {
                closed_groups.extend(entry.plan.group);
            } else if jobs.len() < request.most
                && entry.plan.group.is_none_or(|group| !closed_groups.contains(&group))
            {
                entry.attempts += 1;
                entry.place = Place::Claimed(now + LEASE);
                let mut job = Job::new(index.to_string(), entry.attempts, "".into(), index);
                job.group = entry.plan.group.map(|group| group.to_string());
                jobs.push(job);
            }
        }
        if jobs.is_empty() {
            request
                .interrupt
                .run_until_cancelled(tokio::time::sleep(
                    request.wait.min(Duration::from_millis(500)),
                ))
                .await;
        }
        Ok(jobs)
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        let mut entries = self.call().await?;
        for Settlement { job, verdict } in settlements {
            let entry = &mut entries[*job.receipt::<usize>()];
            assert!(
                matches!(entry.place, Place::Claimed(expiry) if expiry > Instant::now()),
                "settled without a claim"
            );
            assert!(!entry.running, "settled while running");
            entry.attempts -= u32::from(matches!(verdict, Verdict::Release | Verdict::Defer(_)));
            entry.place = match verdict {
                Verdict::Done => Place::Done,
                Verdict::Dead(_) => Place::Dead,
                Verdict::Retry(delay) | Verdict::Defer(delay) => {
                    Place::Due(Instant::now() + *delay)
                }
                Verdict::Release => Place::Due(Instant::now()),
            };
        }
        Ok(vec![Fate::Confirmed; settlements.len()])
    }

    async fn renew(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>> {
        let mut entries = self.call().await?;
        for job in jobs {
            let entry = &mut entries[*job.receipt::<usize>()];
            assert!(matches!(entry.place, Place::Claimed(_)), "renewed after its settlement");
            entry.place = Place::Claimed(Instant::now() + LEASE);
        }
        Ok(vec![Fate::Confirmed; jobs.len()])
    }

    async fn has_unfinished(&self) -> Result<Option<bool>> {
        Ok(Some(
            self.call()
                .await?
                .iter()
                .any(|entry| !matches!(entry.place, Place::Done | Place::Dead)),
        ))
    }
}

impl Handler for Arc<World> {
    fn slots(&self) -> usize {
        self.slots
    }

    fn run(&self, task: Task) -> BoxFuture<'static, Outcome> {
        let (world, index) = (self.clone(), *task.job.receipt::<usize>());
        let mut entries = self.entries.lock().unwrap();
        let plan = entries[index].plan.clone();
        assert!(
            entries.iter().filter(|entry| entry.running).count() < self.slots,
            "too many at once"
        );
        assert!(!entries[index].running && !entries[index].succeeded, "ran twice");
        let mut ahead = entries[..index]
            .iter()
            .filter(|entry| plan.group.is_some() && entry.plan.group == plan.group);
        assert!(ahead.all(|entry| entry.succeeded || entry.runs == 3), "ran ahead of its group");
        entries[index].running = true;
        Box::pin(async move {
            let work = tokio::time::sleep(Duration::from_millis(plan.millis));
            let finished = task.abort.run_until_cancelled(work).await.is_some();
            let entry = &mut world.entries.lock().unwrap()[index];
            entry.running = false;
            entry.runs += u32::from(finished);
            entry.succeeded = entry.runs > plan.failures;
            match (finished, entry.succeeded) {
                (false, _) => Outcome::Untouched,
                (true, false) => Outcome::Failed(Failure::new("planned")),
                (true, true) => Outcome::Done(Output::default()),
            }
        })
    }
}

fn simulate<T>(test: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(test)
}

fn plans() -> impl Strategy<Value = Vec<Plan>> {
    let millis = prop_oneof![8 => 0..5u64, 2 => 50..3_000u64, 1 => 40_000..41_000u64];
    let failures = prop_oneof![4 => Just(0), 1 => 1..5u32];
    let plan = (prop::option::weighted(0.3, 0..3u8), millis, failures);
    prop::collection::vec(
        plan.prop_map(|(group, millis, failures)| Plan { group, millis, failures }),
        0..40,
    )
}

/// Few enough that no lease runs out.
fn faults() -> impl Strategy<Value = Vec<bool>> {
    prop::collection::vec(0..100usize, 0..5)
        .prop_map(|calls| (0..100).map(|call| calls.contains(&call)).collect())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn a_drain_ends_with_every_job_done_or_dead(plans in plans(), faults in faults(), slots in 1..6usize) {
        simulate(async {
            let world = World::new(plans, faults, slots);
            let totals = world.engine(Mode::Drain).run().await.unwrap();
            let entries = world.entries.lock().unwrap();
            for entry in entries.iter() {
                assert_eq!(entry.place, if entry.plan.failures < 3 { Place::Done } else { Place::Dead });
                assert_eq!(entry.runs, (entry.plan.failures + 1).min(3));
            }
            assert_eq!(totals.succeeded + totals.dead, entries.len() as u64);
        });
    }

    #[test]
    fn stopping_leaves_no_claim_and_charges_only_runs(
        mut plans in plans(),
        faults in faults(),
        slots in 1..6usize,
        stop_after in prop_oneof![0..100u64, 0..60_000u64],
        abort: bool,
    ) {
        plans.iter_mut().for_each(|plan| plan.failures = plan.failures.min(2));
        simulate(async {
            let world = World::new(plans, faults, slots);
            let engine = world.engine(Mode::Daemon);
            let shutdown = engine.shutdown.clone();
            let stop = async {
                tokio::time::sleep(Duration::from_millis(stop_after)).await;
                shutdown.stopping.cancel();
                if abort {
                    shutdown.aborting.cancel();
                }
            };
            tokio::join!(engine.run(), stop).0.unwrap();
            for entry in world.entries.lock().unwrap().iter() {
                assert!(!matches!(entry.place, Place::Claimed(_)));
                assert_eq!(entry.place == Place::Done, entry.succeeded);
                assert_eq!(entry.attempts, entry.runs);
            }
        });
    }
}

#[test]
fn an_hour_of_failures_spares_the_backlog_and_recovery_is_unaided() {
    simulate(async {
        let world = World::new(
            vec![Plan { group: None, millis: 1, failures: u32::MAX }; 2000],
            Vec::new(),
            4,
        );
        let engine = world.engine(Mode::Daemon);
        let running = tokio::spawn(engine.run());
        tokio::time::sleep(Duration::from_secs(3600)).await;
        {
            let mut entries = world.entries.lock().unwrap();
            assert!(entries.iter().map(|entry| entry.runs).sum::<u32>() < 1000);
            assert!(entries.iter().all(|entry| entry.place != Place::Dead));
            entries.iter_mut().for_each(|entry| entry.plan.failures = 0);
        }
        tokio::time::sleep(Duration::from_secs(700)).await;
        assert!(world.entries.lock().unwrap().iter().all(|entry| entry.place == Place::Done));
        running.abort();
    });
}

#[test]
fn a_rate_spaces_the_starts() {
    simulate(async {
        let world =
            World::new(vec![Plan { group: None, millis: 1, failures: 0 }; 101], Vec::new(), 8);
        let mut engine = world.engine(Mode::Drain);
        engine.options.interval = Duration::from_millis(20);
        let began = Instant::now();
        engine.run().await.unwrap();
        assert!((2000..2400).contains(&began.elapsed().as_millis()), "{:?}", began.elapsed());
    });
}
