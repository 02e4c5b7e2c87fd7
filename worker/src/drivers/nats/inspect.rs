//! Counting, from the consumer's figures.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use procx_crds::status::Backlog;

use super::{Nats, streams};
use crate::{
    Result,
    dead_letter::{DeadLetter, Selection},
    queue::{DeadAction, Inspector},
};

const POLL: Duration = Duration::from_millis(200);

#[async_trait]
impl Inspector for Nats {
    async fn backlog(&self) -> Result<Backlog> {
        let (waiting, delivered) = self.count().await?;
        let dead =
            self.run(Duration::ZERO, |bus| async move { self.count_dead(&bus).await }).await?;
        Ok(Backlog { waiting, running: Some(delivered), dead: Some(dead), ..Backlog::default() })
    }

    async fn wait_for_jobs(&self, longest: Duration) -> Result<()> {
        // With no worker running, nothing else would give producers a stream to fill.
        self.run(Duration::ZERO, |bus| async move { self.stream(&bus).await.map(drop) }).await?;
        let start = Instant::now();
        while self.count().await?.0 == 0
            && let Some(left) = longest.checked_sub(start.elapsed())
        {
            tokio::time::sleep(POLL.min(left)).await;
        }
        Ok(())
    }

    async fn dead_letters(
        &self,
        action: DeadAction,
        selection: &Selection,
        report: &mut (dyn FnMut(DeadLetter) + Send),
    ) -> Result<()> {
        self.sift(action, selection, report).await
    }
}

impl Nats {
    /// The jobs that were never delivered, and those that were and are not done.
    pub(super) async fn count(&self) -> Result<(u64, u64)> {
        self.run(Duration::ZERO, |bus| async move {
            let Some(stream) = self.find_stream(&bus).await? else { return Ok((0, 0)) };
            Ok(match self.consumer_info(&bus, stream).await? {
                Some(info) => (info.num_pending, info.num_ack_pending),
                None => (streams::count(&bus, &stream.name, &self.subject).await?, 0),
            })
        })
        .await
    }
}
