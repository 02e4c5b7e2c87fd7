//! From a verdict to the clear or fail query and the end of the claim.

use std::{sync::atomic::Ordering, time::Duration};

use futures::{StreamExt, stream};

use super::{Outcome, Receipt, Row, Rows, Table};
use crate::{
    Result,
    drivers::database::claims::{Ending, PARKED},
    queue::{Fate, Settlement, Verdict},
};

/// Clear and fail queries in progress. It leaves connections free for claims and renewals.
const AT_ONCE: usize = 3;

impl<T: Table> Rows<T> {
    /// Renews the claims, and says of each whether it is still ours.
    pub(super) async fn extend(&self, receipts: &[&Receipt<T::Value>]) -> Result<Vec<bool>> {
        let claimed = receipts.iter().filter(|receipt| !receipt.self_claimed);
        let tickets: Vec<_> = claimed.map(|receipt| &receipt.ticket).collect();
        if tickets.is_empty() {
            return Ok(vec![true; receipts.len()]);
        }
        let ours = self.claims(false).renew(&tickets).await?;
        let is_ours =
            |receipt: &&Receipt<_>| receipt.self_claimed || ours.contains(&receipt.ticket.token);
        Ok(receipts.iter().map(is_ours).collect())
    }

    pub(super) async fn finish(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        let receipts: Vec<_> =
            settlements.iter().map(|settlement| settlement.job.receipt()).collect();
        let ours = self.extend(&receipts).await?;
        let queries: Vec<_> = settlements
            .iter()
            .zip(ours)
            .map(|(settlement, ours)| self.report(settlement, ours))
            .collect();
        let fates: Vec<_> = stream::iter(queries).buffered(AT_ONCE).collect().await;
        for self_claimed in [false, true] {
            let mut endings = Vec::new();
            for ((settlement, receipt), fate) in settlements.iter().zip(&receipts).zip(&fates) {
                if receipt.self_claimed == self_claimed && matches!(fate, Fate::Confirmed) {
                    endings.push((&receipt.ticket, ending(&settlement.verdict)));
                }
            }
            if !endings.is_empty() {
                self.claims(self_claimed).end(&endings).await?;
            }
        }
        Ok(fates)
    }

    async fn report(&self, Settlement { job, verdict }: &Settlement, ours: bool) -> Fate {
        let receipt: &Receipt<T::Value> = job.receipt();
        if !ours {
            return Fate::Lost;
        }
        if receipt.finished.load(Ordering::Relaxed) {
            return Fate::Confirmed;
        }
        let result = match verdict {
            Verdict::Done => self.table.finish(&receipt.key, Outcome::Succeeded).await,
            Verdict::Retry(_) | Verdict::Dead(_) => {
                self.table.finish(&receipt.key, Outcome::Failed).await
            }
            Verdict::Defer(_) | Verdict::Release => Ok(()),
        };
        if let Err(error) = result {
            return Fate::Failed(error);
        }
        receipt.finished.store(true, Ordering::Relaxed);
        if receipt.self_claimed {
            let mut taken = self.taken.lock().await;
            match verdict {
                // The query's own recovery may have offered the row again while it ran.
                Verdict::Done => taken.retain(|row| row.key.name != receipt.key.name),
                Verdict::Defer(_) | Verdict::Release => {
                    let payload = job.defect.clone().map_or_else(|| Ok(job.payload.clone()), Err);
                    taken.push(Row { key: receipt.key.clone(), payload });
                }
                Verdict::Retry(_) | Verdict::Dead(_) => {}
            }
        }
        Fate::Confirmed
    }

    /// The fail query is the only way to return a row that the retrieve query has claimed.
    pub(super) async fn hand_back(&self) {
        let rows = std::mem::take(&mut *self.taken.lock().await);
        if !rows.is_empty() {
            tracing::warn!(
                rows = rows.len(),
                "passing claimed rows that will not run to the fail query"
            );
        }
        for Row { key, .. } in rows {
            if let Err(error) = self.table.finish(&key, Outcome::Failed).await {
                tracing::error!(id = key.id, "cannot hand back a row: {error}");
            }
        }
    }
}

fn ending(verdict: &Verdict) -> Ending {
    match *verdict {
        Verdict::Done => Ending::Forget,
        Verdict::Retry(delay) => Ending::Rest { delay, refund: false },
        Verdict::Defer(delay) => Ending::Rest { delay, refund: true },
        Verdict::Release => Ending::Rest { delay: Duration::ZERO, refund: true },
        Verdict::Dead(_) => Ending::Rest { delay: PARKED, refund: false },
    }
}
