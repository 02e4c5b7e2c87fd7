//! Runs the command in a cron message through a shell.

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    sync::{Arc, Mutex, Once},
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use procx_crds::Span;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Setup, exec::Runner, job_variables, program::Program};
use crate::{
    Result,
    handler::{Handler, Outcome, Output, Task},
    job::Failure,
    queue::Source,
};

/// How often a job tries for a lock that another job holds.
const LOCK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Command(Arc<Inner>);

struct Inner {
    shell: Program,
    runner: Runner,
    slots: usize,
    source: Arc<dyn Source>,
    lease: Duration,
    /// Stands in for a source that cannot hold locks.
    own_locks: Mutex<HashSet<String>>,
    warning: Once,
}

/// A message as sqsjkr reads it.
struct CronMessage {
    command: String,
    envs: BTreeMap<String, String>,
    event_id: Option<String>,
    expires: Option<SystemTime>,
    lock_id: Option<String>,
    abort_if_locked: bool,
}

impl Command {
    /// The program, if there is one, takes the place of `sh -c`.
    pub fn new(setup: Setup) -> Result<Self> {
        let runner = Runner::new(&setup);
        let shell = match &setup.command_line[..] {
            [] => vec!["sh".into(), "-c".into()],
            [shell] => vec![shell.clone(), "-c".into()],
            words => words.to_vec(),
        };
        Ok(Self(Arc::new(Inner {
            shell: Program::find(shell, setup.environment)?,
            runner,
            slots: setup.settings.concurrency as usize,
            source: setup.source,
            lease: setup.context.lease,
            own_locks: Mutex::default(),
            warning: Once::new(),
        })))
    }
}

impl Handler for Command {
    fn slots(&self) -> usize {
        self.0.slots
    }

    fn run(&self, task: Task) -> BoxFuture<'static, Outcome> {
        let inner = self.0.clone();
        Box::pin(async move {
            match CronMessage::read(&task) {
                Ok(message) => inner.run(&message, task).await,
                Err(problem) => Outcome::Fatal(Failure::new(format!("not run: {problem}"))),
            }
        })
    }
}

impl Inner {
    async fn run(&self, message: &CronMessage, task: Task) -> Outcome {
        if let Some(outcome) = message.unless_alive(&task) {
            return outcome;
        }
        let Some(lock) = &message.lock_id else { return self.execute(message, &task).await };
        let holder = format!("{:032x}", fastrand::u128(..));
        match task.abort.run_until_cancelled(self.source.lock(lock, &holder, self.lease)).await {
            Some(Ok(Some(true))) => self.execute_holding(lock, &holder, message, task).await,
            Some(Ok(Some(false))) => {
                message.unless_patient(&task).unwrap_or(Outcome::Deferred(Some(LOCK_INTERVAL)))
            }
            Some(Ok(None)) => self.execute_in_turn(lock, message, &task).await,
            Some(Err(error)) if error.is_transient() => Outcome::Deferred(None),
            Some(Err(error)) => Outcome::Broken(error.context("cannot take a lock")),
            None => Outcome::Untouched,
        }
    }

    async fn execute(&self, message: &CronMessage, task: &Task) -> Outcome {
        if let Some(event_id) = &message.event_id {
            tracing::info!(id = task.job.id.as_str(), event_id, "starting a command");
        }
        let mut launch = self.shell.launch();
        launch.arguments.push((&message.command).into());
        message.envs.iter().for_each(|(name, value)| launch.set(name, value));
        self.runner.run(launch, task, None).await
    }

    /// Renews the source's lock while the command runs, and stops the command if another job has it.
    async fn execute_holding(
        &self,
        lock: &str,
        holder: &str,
        message: &CronMessage,
        task: Task,
    ) -> Outcome {
        let task = Task { abort: task.abort.child_token(), ..task };
        let lost = async {
            loop {
                tokio::time::sleep(self.lease / 3).await;
                if let Ok(Some(false)) = self.source.lock(lock, holder, self.lease).await {
                    return task.abort.cancel();
                }
            }
        };
        let mut execution = pin!(self.execute(message, &task));
        tokio::select! {
            outcome = &mut execution => {
                // A lock that is not given up runs out by itself.
                let _ = tokio::time::timeout(LOCK_INTERVAL * 5, self.source.lock(lock, holder, Duration::ZERO)).await;
                outcome
            }
            () = lost => match execution.await {
                Outcome::Untouched => Outcome::Failed(Failure::new("stopped: another job took its lock_id")),
                outcome => outcome,
            },
        }
    }

    /// Waits in its slot, because such sources count a job that is put back as an attempt.
    async fn execute_in_turn(&self, lock: &str, message: &CronMessage, task: &Task) -> Outcome {
        self.warning.call_once(|| {
            tracing::warn!("this source holds no locks, so lock_id holds within this worker only")
        });
        while !self.own_locks.lock().unwrap().insert(lock.to_owned()) {
            if let Some(outcome) = message.unless_patient(task) {
                return outcome;
            }
            task.stopping.run_until_cancelled(tokio::time::sleep(LOCK_INTERVAL / 10)).await;
            if task.stopping.is_cancelled() || task.abort.is_cancelled() {
                return Outcome::Untouched;
            } else if let Some(outcome) = message.unless_alive(task) {
                return outcome;
            }
        }
        let outcome = self.execute(message, task).await;
        self.own_locks.lock().unwrap().remove(lock);
        outcome
    }
}

impl CronMessage {
    /// No error quotes the payload.
    fn read(task: &Task) -> Result<Self, String> {
        let object: Map<String, Value> = serde_json::from_slice(&task.payload)
            .map_err(|_| "the payload is not a JSON object")?;
        let command: String =
            member(&object, "command", "a string")?.ok_or("the message has no command")?;
        let envs: BTreeMap<String, String> =
            member(&object, "envs", "an object of strings")?.unwrap_or_default();
        if envs.keys().any(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Err("a name in envs is empty, or holds = or NUL".into());
        }
        let misfit = |value: &String| job_variables::misfit("a variable", value.as_bytes());
        if let Some(problem) = envs.values().find_map(misfit) {
            return Err(format!("a value in envs {problem}"));
        }
        if let Some(problem) = job_variables::misfit("a command", command.as_bytes()) {
            return Err(format!("the command {problem}"));
        }
        let life_time = match member(&object, "life_time", "a value")? {
            None => Some(Duration::ZERO),
            Some(Value::String(text)) => text.parse::<Span>().ok().map(|span| span.0),
            Some(number) => {
                number.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            }
        };
        let life_time =
            life_time.ok_or("life_time is neither seconds nor a duration such as 5m")?;
        let born = task.job.sent_at.or_else(|| invoked_at(&object));
        if born.is_none() && !life_time.is_zero() {
            tracing::warn!(
                id = task.job.id.as_str(),
                "life_time is ignored: the source does not know when the job was sent, and it has no invoked_at"
            );
        }
        let text = |name| {
            member(&object, name, "a string")
                .map(|text| text.filter(|text: &String| !text.is_empty()))
        };
        Ok(Self {
            command,
            envs,
            event_id: text("event_id")?,
            expires: born
                .filter(|_| !life_time.is_zero())
                .and_then(|born| born.checked_add(life_time)),
            lock_id: text("lock_id")?,
            abort_if_locked: member(&object, "abort_if_locked", "true or false")?
                .unwrap_or_default(),
        })
    }

    fn unless_alive(&self, task: &Task) -> Option<Outcome> {
        self.expires
            .is_some_and(|time| time < SystemTime::now())
            .then(|| self.drop_job(task, "its life_time is over"))
    }

    fn unless_patient(&self, task: &Task) -> Option<Outcome> {
        self.abort_if_locked.then(|| self.drop_job(task, "another job holds its lock_id"))
    }

    fn drop_job(&self, task: &Task, reason: &str) -> Outcome {
        tracing::warn!(
            id = task.job.id.as_str(),
            event_id = self.event_id.as_deref(),
            "the command is dropped: {reason}"
        );
        Outcome::Done(Output::default())
    }
}

/// Names match in any case, and null is absent.
fn member<T: DeserializeOwned>(
    object: &Map<String, Value>,
    name: &str,
    kind: &str,
) -> Result<Option<T>, String> {
    let value = object.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name));
    value.map_or(Ok(None), |(_, value)| {
        serde::Deserialize::deserialize(value).map_err(|_| format!("{name} is not {kind}"))
    })
}

fn invoked_at(object: &Map<String, Value>) -> Option<SystemTime> {
    let value = object.get("invoked_at").or(object.get("invokedAt"))?;
    let seconds = value.as_u64().or_else(|| value.as_str()?.parse().ok())?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}
