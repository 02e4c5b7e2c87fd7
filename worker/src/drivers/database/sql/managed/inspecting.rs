//! Counts, running jobs and dead letters.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use procx_crds::status::Backlog;

use super::{JOBS, Managed, attributes};
use crate::{
    Result,
    dead_letter::{Cause, DeadLetter, Selection},
    drivers::database::sql::{Record, dialect::list},
    queue::{Claim, DeadAction, Inspector},
};

const DEAD: &str = "procx_dead";
const LETTERS_A_PAGE: u64 = 1000;
const BYTES_A_PAGE: u64 = 16 << 20;

#[async_trait]
impl Inspector for Managed {
    async fn backlog(&self) -> Result<Backlog> {
        self.ready().await?;
        let dialect = self.pool.dialect;
        let (now, jobs) =
            (dialect.now(), format!("FROM {} WHERE queue = {}", self.by_state(), self.queue));
        let due = format!("{jobs} AND lease_until IS NULL AND run_at <= {now}");
        let figures = list([
            format!("(SELECT count(*) {due})"),
            format!("(SELECT count(*) {jobs} AND lease_until <= {now})"),
            format!("(SELECT count(*) {jobs} AND lease_until > {now})"),
            format!("(SELECT count(*) {jobs} AND lease_until IS NULL AND run_at > {now})"),
            format!("(SELECT count(*) FROM {DEAD} WHERE queue = {})", self.queue),
            format!("(SELECT {} {due} ORDER BY run_at LIMIT 1)", dialect.until("run_at")),
            format!("(SELECT {} {jobs} AND lease_until <= {now})", dialect.until("min(run_at)")),
        ]);
        let mut record = self.pool.one(dialect.reading(&format!("SELECT {figures}"))).await?;
        let waiting = record.count::<u64>() + record.count::<u64>();
        Ok(Backlog {
            waiting,
            running: Some(record.count()),
            delayed: Some(record.count()),
            dead: Some(record.count()),
            oldest_seconds: (waiting > 0).then(|| record.seconds_ago().max(record.seconds_ago())),
        })
    }

    async fn wait_for_jobs(&self, longest: Duration) -> Result<()> {
        self.wait(&mut self.news.subscribe(), Instant::now() + longest).await.map(drop)
    }

    async fn claims(&self) -> Result<Vec<Claim>> {
        self.ready().await?;
        let dialect = self.pool.dialect;
        let query = format!(
            "SELECT seq, job_id, attempts, worker, {} FROM {} WHERE queue = {} AND lease_until > {} \
             ORDER BY claimed_at, seq LIMIT 1000",
            dialect.until("claimed_at"),
            self.by_state(),
            self.queue,
            dialect.now(),
        );
        let claim = |mut record: Record| {
            let seq = record.text();
            Claim {
                id: record.text().or(seq).unwrap_or_default(),
                attempt: record.count(),
                worker: record.text().unwrap_or_default(),
                seconds: record.seconds_ago(),
            }
        };
        Ok(self.pool.run(query).await?.into_iter().map(claim).collect())
    }

    async fn dead_letters(
        &self,
        action: DeadAction,
        selection: &Selection,
        report: &mut (dyn FnMut(DeadLetter) + Send),
    ) -> Result<()> {
        self.ready().await?;
        // A replayed job that dies again gets a later number, and so is not replayed for ever.
        let newest: i64 = self.pool.one(format!("SELECT max(seq) FROM {DEAD}")).await?.count();
        let selected = format!("{} AND seq <= {newest}", self.selecting(selection));
        let (mut after, mut left) = (0, selection.count.unwrap_or(u64::MAX));
        while left > 0 {
            let page = self.page(&format!("{selected} AND seq > {after}"), left).await?;
            let Some(last) = page.last() else { break };
            after = *last;
            let records = self.pool.run(self.acting(action, &page)).await?;
            let mut letters: Vec<_> = records.into_iter().map(letter).collect();
            letters.sort_by_key(|(seq, _)| *seq);
            left -= letters.len() as u64;
            letters.into_iter().for_each(|(_, letter)| report(letter));
        }
        Ok(())
    }
}

impl Managed {
    fn selecting(&self, selection: &Selection) -> String {
        let dialect = self.pool.dialect;
        let mut filter = format!("queue = {}", self.queue);
        if !selection.ids.is_empty() {
            filter += &format!(
                " AND job_id IN ({})",
                list(selection.ids.iter().map(|id| dialect.text(id)))
            );
        }
        for (time, comparison) in [(selection.failed_before, "<="), (selection.failed_after, ">=")]
        {
            if let Some(time) = time {
                let failed = dialect.micros("failed_at");
                filter += &format!(" AND {failed} {comparison} {}", time.as_microsecond());
            }
        }
        filter
    }

    /// The numbers of the first letters that pass `filter` and fit in memory together.
    async fn page(&self, filter: &str, most: u64) -> Result<Vec<i64>> {
        let dialect = self.pool.dialect;
        let (table, most) = (dialect.through(DEAD, "procx_dead_queue"), most.min(LETTERS_A_PAGE));
        let query = format!(
            "SELECT seq, length(payload) FROM {table} WHERE {filter} ORDER BY seq LIMIT {most}"
        );
        let (mut page, mut bytes) = (Vec::new(), 0);
        for mut record in self.pool.run(dialect.reading(&query)).await? {
            page.push(record.count());
            bytes += record.count::<u64>();
            if bytes >= BYTES_A_PAGE {
                break;
            }
        }
        Ok(page)
    }

    /// The script that acts on a page and returns its letters.
    fn acting(&self, action: DeadAction, page: &[i64]) -> String {
        let dialect = self.pool.dialect;
        let filter = format!("seq IN ({})", list(page));
        let columns = format!(
            "seq, job_id, attempts, error, stderr, {}, payload, attributes",
            dialect.micros("failed_at")
        );
        let delete = dialect.delete(DEAD, &filter, &columns);
        match action {
            DeadAction::List => dialect.reading(&format!("SELECT {columns} FROM {DEAD} WHERE {filter}")),
            DeadAction::Purge => dialect.atomically(&delete),
            DeadAction::Replay => dialect.atomically(&format!(
                "INSERT INTO {JOBS} (queue, job_id, attributes, payload) \
                 SELECT queue, job_id, attributes, payload FROM {DEAD} WHERE {filter} ORDER BY seq {}; {delete}",
                dialect.for_update(),
            )),
        }
    }
}

fn letter(mut record: Record) -> (i64, DeadLetter) {
    let seq = record.count();
    let cause = Cause {
        id: record.text().unwrap_or_default(),
        attempts: record.count(),
        error: record.text().unwrap_or_default(),
        stderr: record.text().unwrap_or_default(),
        failed_at: Timestamp::from_microsecond(record.count()).unwrap_or_default(),
    };
    let payload = record.value().into_bytes().unwrap_or_default();
    (seq, DeadLetter { cause, payload, attributes: attributes(record.text()).unwrap_or_default() })
}
