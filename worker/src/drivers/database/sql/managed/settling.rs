//! Renewing and ending claims, a batch in one round trip.

use std::{collections::HashSet, sync::Arc};

use super::{JOBS, Managed, Receipt};
use crate::{
    Result,
    dead_letter::DeadLetter,
    drivers::database::sql::Dialect,
    job::Job,
    queue::{Fate, Settlement, Verdict},
};

impl Managed {
    pub(super) async fn extend(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>> {
        let dialect = self.pool.dialect;
        let receipts: Vec<_> = jobs.iter().map(|job| job.receipt()).collect();
        let set = format!("lease_until = {}", dialect.later(self.lease));
        self.fates(&dialect.update(JOBS, &set, &self.ours(&receipts), "seq"), &receipts).await
    }

    pub(super) async fn apply(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        let dialect = self.pool.dialect;
        let mut script = String::new();
        let (mut all, mut removed, mut returned) = (Vec::new(), Vec::new(), Vec::new());
        let (mut delays, mut refunds) = (String::new(), Vec::new());
        for Settlement { job, verdict } in settlements {
            let receipt: &Receipt = job.receipt();
            all.push(receipt);
            match verdict {
                Verdict::Done | Verdict::Dead(_) => removed.push(receipt),
                Verdict::Retry(_) | Verdict::Defer(_) | Verdict::Release => returned.push(receipt),
            }
            if let Verdict::Dead(letter) = verdict {
                script += &self.burying(receipt, letter);
            }
            if let Verdict::Retry(delay) | Verdict::Defer(delay) = verdict {
                delays += &format!(" WHEN {} THEN {}", receipt.token, dialect.later(*delay));
            }
            if let Verdict::Defer(_) | Verdict::Release = verdict {
                refunds.push(receipt.token);
            }
        }
        if !removed.is_empty() {
            script += &dialect.delete(JOBS, &self.ours(&removed), "seq");
        }
        if returned.is_empty() {
            return self.fates(&script, &all).await;
        }
        // MySQL assigns from left to right, so the token goes last.
        let mut set = String::new();
        if !delays.is_empty() {
            set += &format!("run_at = CASE token{delays} ELSE run_at END, ");
        }
        if !refunds.is_empty() {
            let refunded = dialect.among("token", refunds);
            set += &format!("attempts = attempts - CASE WHEN {refunded} THEN 1 ELSE 0 END, ");
        }
        set += "lease_until = NULL, token = NULL";
        script += &dialect.update(JOBS, &set, &self.ours(&returned), "seq");
        if dialect == Dialect::Postgres {
            script += &format!("NOTIFY {JOBS}, {};", self.queue);
        }
        let fates = self.fates(&script, &all).await;
        *self.position.lock().unwrap() = None;
        self.news.send_replace(());
        fates
    }

    /// The statement that copies a job to the dead letters.
    fn burying(&self, receipt: &Receipt, DeadLetter { cause, .. }: &DeadLetter) -> String {
        let dialect = self.pool.dialect;
        let [id, error, stderr] =
            [&cause.id, &cause.error, &cause.stderr].map(|text| dialect.text(text));
        format!(
            "INSERT INTO procx_dead (queue, job_id, attempts, error, stderr, attributes, payload) \
             SELECT queue, {id}, {}, {error}, {stderr}, attributes, payload FROM {JOBS} WHERE {} {};",
            cause.attempts,
            self.ours(&[receipt]),
            dialect.for_update(),
        )
    }

    /// Runs `script`, which returns the `seq` of each job that was still ours.
    async fn fates(&self, script: &str, receipts: &[&Receipt]) -> Result<Vec<Fate>> {
        if receipts.is_empty() {
            return Ok(Vec::new());
        }
        let records = self.pool.run(self.pool.dialect.atomically(script)).await?;
        let changed: HashSet<_> =
            records.into_iter().filter_map(|mut record| record.integer()).collect();
        let fate = |receipt: &&Receipt| {
            if changed.contains(&receipt.seq) { Fate::Confirmed } else { Fate::Lost }
        };
        Ok(receipts.iter().map(fate).collect())
    }

    fn ours(&self, receipts: &[&Receipt]) -> String {
        let dialect = self.pool.dialect;
        let jobs = dialect.among("seq", receipts.iter().map(|receipt| receipt.seq));
        let tokens = dialect.among("token", receipts.iter().map(|receipt| receipt.token));
        format!("{jobs} AND {tokens}")
    }
}
