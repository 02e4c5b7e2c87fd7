//! Taking jobs, and waiting for some.

use std::time::{Duration, Instant, UNIX_EPOCH};

use tokio::sync::watch;

use super::{JOBS, Managed, Receipt, attributes};
use crate::{
    Result,
    drivers::database::sql::{Dialect, Record, dialect::list, pool::as_permanent},
    job::Job,
    queue::Request,
};

/// The most expired claims that one statement frees.
const EXPIRED_AT_ONCE: usize = 10_000;
/// The pause when a job is due but cannot be had, as when another worker is claiming it.
const CONTESTED: Duration = Duration::from_millis(20);

impl Managed {
    pub(super) async fn claim_or_wait(&self, request: Request) -> Result<Vec<Job>> {
        let deadline = Instant::now() + request.wait;
        let lull = self.lull.lock().unwrap().take().filter(|_| !request.wait.is_zero());
        let mut waits_first =
            lull.as_ref().is_some_and(|news| matches!(news.has_changed(), Ok(false)));
        let mut news = lull.unwrap_or_else(|| self.news.subscribe());
        let mut thorough = self.thorough.is_due();
        let mut was_due = false;
        loop {
            if !std::mem::take(&mut waits_first) {
                news.mark_unchanged();
                let jobs = self.claim(request.most, thorough).await?;
                if !jobs.is_empty() || thorough && Instant::now() >= deadline {
                    *self.lull.lock().unwrap() = (jobs.len() < request.most).then_some(news);
                    return Ok(jobs);
                }
            }
            if request.wait.is_zero() {
                thorough = true;
                continue;
            }
            let wait = async {
                if was_due {
                    tokio::time::sleep(CONTESTED).await;
                }
                self.wait(&mut news, deadline).await
            };
            // Dropping a query would close its connection, but an interrupted worker is ending.
            match request.interrupt.run_until_cancelled(wait).await.transpose()? {
                Some(Wakening::Due) => (thorough, was_due) = (true, true),
                Some(Wakening::News) => (thorough, was_due) = (false, false),
                Some(Wakening::Timeout) | None => return Ok(Vec::new()),
            }
        }
    }

    pub(super) async fn wait(
        &self,
        news: &mut watch::Receiver<()>,
        deadline: Instant,
    ) -> Result<Wakening> {
        (self.wakeups.listen)(&self.news);
        loop {
            let due = self.next_due().await?;
            if due == Some(Duration::ZERO) {
                return Ok(Wakening::Due);
            }
            let left = deadline.saturating_duration_since(Instant::now());
            let pause = due.unwrap_or(left).min(left).min(self.wakeups.poll);
            if tokio::time::timeout(pause, news.changed()).await.is_ok() {
                return Ok(Wakening::News);
            }
            if pause == left {
                return Ok(Wakening::Timeout);
            }
        }
    }

    /// How long until a job is due or a claim runs out. `None` if the queue is empty.
    pub(super) async fn next_due(&self) -> Result<Option<Duration>> {
        self.ready().await?;
        let dialect = self.pool.dialect;
        let first = |column: &str, state: &str| {
            format!(
                "(SELECT {} FROM {} WHERE queue = {} AND lease_until IS {state} ORDER BY {column} LIMIT 1)",
                dialect.until(column),
                self.by_state(),
                self.queue,
            )
        };
        let query =
            format!("SELECT {}, {}", first("run_at", "NULL"), first("lease_until", "NOT NULL"));
        let mut record = self.pool.one(dialect.reading(&query)).await?;
        let micros = [record.integer(), record.integer()].into_iter().flatten().min();
        Ok(micros.map(|micros| Duration::from_micros(micros.max(0).unsigned_abs())))
    }

    pub(super) fn by_state(&self) -> String {
        self.pool.dialect.through(JOBS, "procx_jobs_state")
    }

    /// A `thorough` claim first frees expired claims, and looks from the very start of the queue.
    async fn claim(&self, most: usize, thorough: bool) -> Result<Vec<Job>> {
        let Self { queue, worker, .. } = self;
        let dialect = self.pool.dialect;
        let now = dialect.now();
        if thorough && Instant::now() >= *self.truce.lock().unwrap() {
            // The token stays, so that a slow worker can still settle until the job is taken again.
            let expired = format!(
                "queue = {queue} AND lease_until <= {now} ORDER BY lease_until LIMIT {EXPIRED_AT_ONCE}"
            );
            self.update_unlocked(&expired, "lease_until = NULL", "seq").await?;
        }
        // PostgreSQL keeps the index entries of finished jobs until its next vacuum. Starting
        // behind them keeps a claim as cheap at the end of a long backlog as at its start.
        let behind = match self.position.lock().unwrap().take() {
            Some((micros, seq)) if dialect == Dialect::Postgres && !thorough => format!(
                "AND (run_at, seq) > (timestamptz 'epoch' + interval '{micros} microseconds', {seq})"
            ),
            _ => String::new(),
        };
        let due = format!(
            "queue = {queue} AND lease_until IS NULL AND run_at <= {now} {behind} ORDER BY run_at, seq LIMIT {most}"
        );
        let salt = fastrand::i64(0..1 << 62);
        let set = format!(
            "attempts = attempts + 1, token = seq + {salt}, worker = {worker}, claimed_at = {now}, lease_until = {}",
            dialect.later(self.lease)
        );
        let columns = format!(
            "seq, {}, {}, job_id, attempts + {}, payload, attributes",
            dialect.micros("run_at"),
            dialect.micros("created_at"),
            u8::from(dialect == Dialect::Mysql),
        );
        let records = self.update_unlocked(&due, &set, &columns).await?;
        let mut jobs: Vec<_> = records.into_iter().map(|record| job(record, salt)).collect();
        jobs.sort_unstable_by_key(|(position, _)| *position);
        if jobs.len() == most {
            *self.position.lock().unwrap() = jobs.last().map(|(position, _)| *position);
        }
        Ok(jobs.into_iter().map(|(_, job)| job).collect())
    }

    /// Updates the jobs that `choice` finds and nobody has locked, and returns their `columns`.
    /// On MySQL those are the values from before the update.
    async fn update_unlocked(&self, choice: &str, set: &str, columns: &str) -> Result<Vec<Record>> {
        let dialect = self.pool.dialect;
        let chosen = match dialect {
            Dialect::Sqlite => format!("seq IN (SELECT seq FROM {JOBS} WHERE {choice})"),
            Dialect::Postgres => format!(
                "ctid = ANY (ARRAY (SELECT ctid FROM {JOBS} WHERE {choice} FOR UPDATE SKIP LOCKED))"
            ),
            Dialect::Mysql => {
                return self.select_then_update(choice, set, columns).await.map_err(as_permanent);
            }
        };
        self.pool.run(dialect.atomically(&dialect.update(JOBS, set, &chosen, columns))).await
    }

    async fn select_then_update(
        &self,
        choice: &str,
        set: &str,
        columns: &str,
    ) -> Result<Vec<Record>> {
        let (begin, table) = (self.pool.dialect.begin(), self.by_state());
        let mut session = self.pool.session().await?;
        let select = format!(
            "{begin} SELECT seq, {columns} FROM {table} WHERE {choice} FOR UPDATE SKIP LOCKED"
        );
        let mut records = session.script(select).await?;
        let found = list(records.iter_mut().filter_map(Record::integer));
        let table = self.pool.dialect.through(JOBS, "PRIMARY");
        let update = format!("UPDATE {table} SET {set} WHERE seq IN ({found}); COMMIT");
        session.script(if records.is_empty() { "COMMIT".into() } else { update }).await?;
        session.finish();
        Ok(records)
    }
}

pub(super) enum Wakening {
    Due,
    /// Someone has added or returned a job.
    News,
    Timeout,
}

/// The job, and its position in the queue.
fn job(mut record: Record, salt: i64) -> ((i64, i64), Job) {
    let (seq, run_at, created_at) = (record.count(), record.count(), record.count());
    let id = record.text().unwrap_or_else(|| i64::to_string(&seq));
    let (attempt, payload) = (record.count(), record.value().into_bytes().unwrap_or_default());
    let mut job = Job::new(id, attempt, payload, Receipt { seq, token: seq + salt });
    job.sent_at = Some(UNIX_EPOCH + Duration::from_micros(created_at));
    match attributes(record.text()) {
        Ok(attributes) => job.attributes = attributes,
        Err(defect) => job.defect = Some(defect),
    }
    ((run_at, seq), job)
}
