//! A list or a stream as a queue. Each step of a job's life is one atomic script.

use std::{
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use futures::TryFutureExt;
use procx_crds::{
    endpoint::{ListEnd, RedisConnection, RedisStream, StreamClearOp},
    status::Backlog,
};
use redis::{Cmd, FromRedisValue, RedisResult, Script, ScriptInvocation};
use tokio::{sync::Notify, time::Instant};

use super::{
    LIST, STREAM, dead, keys, record,
    server::{self, Connection, Server},
    waiter::{BLOCK, Waiter},
};
use crate::{
    Result,
    dead_letter::{DeadLetter, Selection},
    drivers::{
        Context,
        link::{self, Link},
    },
    job::{DEDUPLICATION_WINDOW, Job, Message},
    queue::{
        Abilities, Claim, DeadAction, Fate, Inspector, Request, Settlement, Sink, Source, Verdict,
    },
};

/// Lua passes at most 8,000 values to a command, and a job takes two.
pub(super) const LARGEST_BATCH: usize = 2048;
/// A batch ends with the job that takes it past this size.
pub(super) const BATCH_BYTES: usize = 8 << 20;
/// Nothing tells an idle worker of a job that another client delays, so it looks this often.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

const OPERATIONS: &str = include_str!("lua/operations.lua");
pub(super) const LIST_SHAPE: &str = include_str!("lua/list.lua");

pub(super) fn script(shape: &str, body: &str) -> Script {
    Script::new(&[include_str!("lua/prelude.lua"), shape, body].concat())
}

static LIST_SCRIPT: LazyLock<Script> = LazyLock::new(|| script(LIST_SHAPE, OPERATIONS));
static STREAM_SCRIPT: LazyLock<Script> =
    LazyLock::new(|| script(include_str!("lua/stream.lua"), OPERATIONS));

pub enum Shape {
    List(ListEnd),
    Stream(Box<RedisStream>),
}

pub struct Store {
    pub(super) link: Link<Connection>,
    pub(super) shape: Shape,
    pub(super) dead_key: String,
    waiter: Waiter,
    /// The script's keys, the queue first.
    keys: [String; 6],
    context: Context,
    /// This worker has put a job off, which no blocking command sees.
    put_off: Notify,
    /// The latest claim left nothing behind, so the next one waits first.
    lull: Mutex<Option<Lull>>,
}

/// A time in which only a new job could be claimed.
struct Lull {
    until: Instant,
    /// In a stream, the last entry that the group has had.
    cursor: String,
}

impl Lull {
    fn new(millis_to_next_due: u64, cursor: String) -> Self {
        let until = Instant::now() + LOOK_AGAIN.min(Duration::from_millis(millis_to_next_due));
        Self { until, cursor }
    }
}

/// A member of the sorted set of leases.
struct Lease(String);

/// Waiting, running, delayed and dead jobs; milliseconds overdue and until the next is due; cursor.
type Count = (u64, u64, u64, u64, u64, u64, String);

impl Store {
    pub fn new(
        connection: &RedisConnection,
        key: &str,
        shape: Shape,
        context: &Context,
    ) -> Result<Self> {
        let server = Server::new(connection, key)?;
        let group = match &shape {
            Shape::List(_) => String::new(),
            Shape::Stream(stream) => format!("{}:", stream.consumer_group),
        };
        let own = |name: &str| keys::beside(key, &format!("{group}procx:1:{name}"));
        let dead_key = keys::beside(key, &format!("{group}dead"));
        Ok(Self {
            link: server.link(),
            waiter: Waiter::new(server.link()),
            keys: [
                key.into(),
                own("jobs"),
                own("leases"),
                own("due"),
                keys::beside(key, "procx:1:sent"),
                dead_key.clone(),
            ],
            dead_key,
            shape,
            context: context.clone(),
            put_off: Notify::new(),
            lull: Mutex::default(),
        })
    }

    pub(super) fn operation(&self, name: &str) -> ScriptInvocation<'static> {
        self.invocation(
            if let Shape::List(_) = self.shape { &LIST_SCRIPT } else { &STREAM_SCRIPT },
            name,
        )
    }

    /// The keys and the five arguments that every script begins with.
    pub(super) fn invocation(
        &self,
        script: &'static Script,
        name: &str,
    ) -> ScriptInvocation<'static> {
        let arguments = match &self.shape {
            Shape::List(end) => [if *end == ListEnd::Left { "left" } else { "right" }, "", ""],
            Shape::Stream(stream) => {
                let consumer = stream.consumer_name.as_ref().unwrap_or(&self.context.worker_id);
                let clear = if stream.clear_op == StreamClearOp::Del { "del" } else { "ack" };
                [stream.consumer_group.as_str(), consumer, clear]
            }
        };
        let mut invocation = script.key(&self.keys);
        invocation
            .arg(format!("{name} {:04x}", fastrand::u16(..)))
            .arg(&arguments)
            .arg(millis(self.context.lease));
        invocation
    }

    pub(super) async fn call<T: FromRedisValue>(
        &self,
        invocation: &ScriptInvocation<'_>,
    ) -> Result<T> {
        self.exchange(Duration::ZERO, async |mut link| invocation.invoke_async(&mut link).await)
            .await
    }

    pub(super) async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.exchange(Duration::ZERO, async |mut link| command.query_async(&mut link).await).await
    }

    /// `upload` is the extra time that a large request may take.
    async fn exchange<T, F: Future<Output = RedisResult<T>>>(
        &self,
        upload: Duration,
        request: impl FnOnce(Connection) -> F,
    ) -> Result<T> {
        let explain = |cause| server::error(cause).context(format_args!("key {:?}", self.keys[0]));
        self.link.run_blocking(upload, |link| request(link).map_err(explain)).await
    }

    async fn count(&self) -> Result<Count> {
        self.call(&self.operation("count")).await
    }

    async fn wait(&self, longest: Duration, Lull { until, cursor }: Lull) -> Result<()> {
        let key = &self.keys[0];
        let mut command = Cmd::new();
        match self.shape {
            // Moving an item onto its own end changes nothing.
            Shape::List(_) => {
                command.arg("BLMOVE").arg(&[key, key]).arg(&["LEFT", "LEFT"]).arg(BLOCK.as_secs())
            }
            Shape::Stream(_) => command
                .arg(&["XREAD", "COUNT", "1", "BLOCK"])
                .arg(millis(BLOCK))
                .arg(&["STREAMS", key, &cursor]),
        };
        tokio::select! {
            biased;
            result = self.waiter.wait(command) => result,
            () = self.put_off.notified() => Ok(()),
            () = tokio::time::sleep(longest.min(until - Instant::now())) => Ok(()),
        }
    }

    fn job(&self, lease: String, record: Vec<u8>) -> Job {
        let mut parts = lease.split(' ');
        let id = parts.next().unwrap_or_default().to_owned();
        let attempt = parts.next().and_then(|attempt| attempt.parse().ok()).unwrap_or(1);
        let mut job = Job::new(id, attempt, record.into(), Lease(lease));
        match &self.shape {
            Shape::List(_) => record::unwrap(&mut job),
            Shape::Stream(stream) => {
                job.sent_at = entry_time(&job.id);
                record::unwrap_entry(&mut job, &stream.value_keys);
            }
        }
        job
    }

    /// Runs an operation that answers with the positions of lost claims.
    async fn fates(&self, invocation: &ScriptInvocation<'_>, count: usize) -> Result<Vec<Fate>> {
        let mut fates = vec![Fate::Confirmed; count];
        for position in self.call::<Vec<usize>>(invocation).await? {
            fates[position] = Fate::Lost;
        }
        Ok(fates)
    }
}

#[async_trait]
impl Source for Store {
    fn abilities(&self) -> &'static Abilities {
        match self.shape {
            Shape::List(_) => &LIST,
            Shape::Stream(_) => &STREAM,
        }
    }

    async fn receive(&self, request: Request) -> Result<Vec<Job>> {
        let lull = self.lull.lock().unwrap().take();
        if let Some(lull) =
            lull.filter(|lull| !request.wait.is_zero() && Instant::now() < lull.until)
        {
            let wait = request.interrupt.run_until_cancelled(self.wait(request.wait, lull));
            if wait.await.transpose()?.is_none() {
                return Ok(Vec::new());
            }
        }
        let mut claim = self.operation("claim");
        claim.arg(request.most.min(LARGEST_BATCH)).arg(BATCH_BYTES).arg(&self.context.worker_id);
        let (leases, records, next_due, cursor): (Vec<String>, Vec<Vec<u8>>, u64, String) =
            self.call(&claim).await?;
        if records.iter().map(Vec::len).sum::<usize>() < BATCH_BYTES {
            *self.lull.lock().unwrap() = Some(Lull::new(next_due, cursor));
        }
        Ok(leases.into_iter().zip(records).map(|(lease, record)| self.job(lease, record)).collect())
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        let mut fates = Vec::new();
        for batch in settlements.chunks(LARGEST_BATCH) {
            let (mut letters, mut arguments) = (String::new(), Vec::new());
            for settlement in batch {
                let (letter, argument) = match &settlement.verdict {
                    Verdict::Done => ('d', None),
                    Verdict::Retry(delay) => ('r', Some(millis(*delay).to_string())),
                    Verdict::Defer(delay) => ('f', Some(millis(*delay).to_string())),
                    Verdict::Release => ('u', Some("0".into())),
                    Verdict::Dead(letter) => ('x', Some(dead::encode(letter))),
                };
                letters.push(letter);
                arguments.extend(argument);
            }
            let mut settle = self.operation("settle");
            settle.arg(letters);
            for settlement in batch {
                settle.arg(&settlement.job.receipt::<Lease>().0);
            }
            fates.extend(self.fates(settle.arg(&arguments), batch.len()).await?);
            if !arguments.is_empty() {
                self.put_off.notify_one();
            }
        }
        Ok(fates)
    }

    async fn renew(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>> {
        let mut fates = Vec::new();
        for batch in jobs.chunks(LARGEST_BATCH) {
            let leases: Vec<_> = batch.iter().map(|job| &job.receipt::<Lease>().0).collect();
            fates.extend(self.fates(self.operation("renew").arg(leases), batch.len()).await?);
        }
        Ok(fates)
    }

    async fn has_unfinished(&self) -> Result<Option<bool>> {
        let (waiting, running, delayed, ..) = self.count().await?;
        Ok(Some(waiting + running + delayed > 0))
    }

    async fn lock(&self, name: &str, holder: &str, time: Duration) -> Result<Option<bool>> {
        let key = keys::beside(&self.keys[0], &format!("procx:1:lock:{name}"));
        self.call(self.operation("lock").key(key).arg(holder).arg(millis(time))).await.map(Some)
    }

    async fn close(&self) {
        if let Shape::Stream(_) = self.shape
            && let Err(error) = self.call::<()>(&self.operation("leave")).await
        {
            tracing::debug!(%error, "the consumer stays in its group");
        }
    }
}

#[async_trait]
impl Sink for Store {
    async fn prepare(&self) -> Result<()> {
        let length = if let Shape::List(_) = self.shape { "LLEN" } else { "XLEN" };
        self.command(redis::cmd(length).arg(&self.keys[0])).await
    }

    async fn send(&self, messages: &[Message]) -> Result<()> {
        let plain = messages
            .iter()
            .all(|message| message.delay.is_none() && message.deduplication_id.is_none());
        let batches = link::batches(messages, |message| message.payload.len());
        match self.shape {
            // Needs no script, and so no right to run one.
            Shape::List(end) if plain => {
                for (batch, upload) in batches {
                    let mut push = redis::cmd(push_command(end));
                    push.arg(&self.keys[0]);
                    for message in batch {
                        push.arg(&*record::encode(message));
                    }
                    self.exchange(upload, async |mut link| push.exec_async(&mut link).await)
                        .await?;
                }
            }
            _ => {
                for (batch, upload) in batches {
                    let mut send = self.operation("send");
                    send.arg(millis(DEDUPLICATION_WINDOW));
                    for message in batch {
                        let delay = message.delay.map_or(0, millis);
                        send.arg(message.deduplication_id.as_deref().unwrap_or_default())
                            .arg(delay);
                        match self.shape {
                            Shape::List(_) => send.arg(&*record::encode(message)).arg(""),
                            Shape::Stream(_) if delay > 0 => {
                                send.arg(record::enveloped(message)).arg("")
                            }
                            Shape::Stream(_) => {
                                send.arg(&*message.payload).arg(record::header(message))
                            }
                        };
                    }
                    self.exchange::<(), _>(upload, async |mut link| {
                        send.invoke_async(&mut link).await
                    })
                    .await?;
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Inspector for Store {
    async fn backlog(&self) -> Result<Backlog> {
        let (waiting, running, delayed, dead, overdue, _, cursor) = self.count().await?;
        let mut oldest = (overdue > 0).then(|| Duration::from_millis(overdue));
        if let (Shape::Stream(_), 1..) = (&self.shape, waiting) {
            let mut first = redis::cmd("XRANGE");
            first.arg(&self.keys[0]).arg(format!("({cursor}")).arg(&["+", "COUNT", "1"]);
            let first: Vec<(String, redis::Value)> = self.command(&first).await?;
            oldest = oldest.max(first.first().and_then(|(id, _)| entry_time(id)?.elapsed().ok()));
        }
        let oldest_seconds = oldest.map(|age| age.as_secs());
        Ok(Backlog {
            waiting,
            running: Some(running),
            delayed: Some(delayed),
            dead: Some(dead),
            oldest_seconds,
        })
    }

    async fn wait_for_jobs(&self, longest: Duration) -> Result<()> {
        match self.count().await? {
            (0, .., next_due, cursor) => self.wait(longest, Lull::new(next_due, cursor)).await,
            _ => Ok(()),
        }
    }

    async fn claims(&self) -> Result<Vec<Claim>> {
        let (now, leases): (u64, Vec<String>) = self.call(&self.operation("claims")).await?;
        let claim = |lease: &String| {
            let [id, attempt, started, worker] = lease.splitn(4, ' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let seconds = now.saturating_sub(started.parse().ok()?) / 1000;
            Some(Claim {
                id: id.into(),
                attempt: attempt.parse().ok()?,
                worker: worker.into(),
                seconds,
            })
        };
        Ok(leases.iter().filter_map(claim).collect())
    }

    async fn dead_letters(
        &self,
        action: DeadAction,
        selection: &Selection,
        report: &mut (dyn FnMut(DeadLetter) + Send),
    ) -> Result<()> {
        dead::walk(self, action, selection, report, None).await
    }
}

/// Senders push to the end opposite the one that jobs are taken from.
pub(super) fn push_command(pop: ListEnd) -> &'static str {
    if pop == ListEnd::Left { "RPUSH" } else { "LPUSH" }
}

fn entry_time(id: &str) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(id.split_once('-')?.0.parse().ok()?))
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}
