//! Reading the dead letters in place: those that stay are never acknowledged, and the broker puts
//! them back in their order when the channel closes.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::try_join_all};
use lapin::{Channel, message::Delivery, protocol::constants::REPLY_SUCCESS};

use super::{
    Rabbitmq,
    letter::Letter,
    place::Place,
    required,
    server::{call, judge},
};
use crate::{
    Error, Result,
    dead_letter::{CAUSE_ATTRIBUTE, DeadLetter, Selection},
    job::new_id,
    queue::DeadAction,
};

const PAGE: u64 = 64;

impl Rabbitmq {
    pub(super) async fn sift(
        &self,
        action: DeadAction,
        selection: &Selection,
        report: &mut (dyn FnMut(DeadLetter) + Send),
    ) -> Result<()> {
        let queue = required(&self.queue)?;
        let store = Place::Dead(queue.into()).routing_key();
        // Letters that die again during a replay are beyond this count.
        let mut unread = self.count(&store).await?.unwrap_or(0);
        let mut wanted = selection.count.unwrap_or(u64::MAX);
        let channel = self
            .inspector
            .run(|client| async move { client.connection.create_channel().await.map_err(judge) })
            .await?;
        while unread > 0 && wanted > 0 {
            let size = unread.min(PAGE);
            let page = call(read_page(&channel, &store, size as u16)).await?;
            unread = if page.is_empty() { 0 } else { unread.saturating_sub(page.len() as u64) };
            let chosen: Vec<_> = page
                .into_iter()
                .map(|delivery| {
                    let (tag, letter) = (delivery.delivery_tag, Letter::received(delivery));
                    let job = letter.to_job(letter.id().unwrap_or_else(new_id), 1, ());
                    (tag, letter, DeadLetter::from_job(&job))
                })
                .filter(|(_, _, dead)| selection.matches(&dead.cause))
                .take(wanted.min(PAGE) as usize)
                .collect();
            wanted -= chosen.len() as u64;
            if action == DeadAction::Replay {
                let again = chosen.iter().map(|(_, letter, dead)| {
                    let copy = letter.copy(&dead.cause.id, 0).with(CAUSE_ATTRIBUTE, None);
                    (Place::Queue(queue.into()), copy)
                });
                if self.put_back(again.collect()).await?.contains(&false) {
                    return Err(Error::transient(format_args!("queue {queue} rejected a job")));
                }
            }
            if action != DeadAction::List {
                let acks = chosen.iter().map(|(tag, ..)| channel.basic_ack(*tag, <_>::default()));
                call(try_join_all(acks)).await?;
            }
            chosen.into_iter().for_each(|(_, _, dead)| report(dead));
        }
        call(channel.close(REPLY_SUCCESS, "".into())).await
    }
}

/// A prefetch counts for one consumer, so a new one reads on past what is still unacknowledged.
async fn read_page(channel: &Channel, store: &str, size: u16) -> lapin::Result<Vec<Delivery>> {
    channel.basic_qos(size, <_>::default()).await?;
    let mut consumer =
        channel.basic_consume(store.into(), "".into(), <_>::default(), <_>::default()).await?;
    // Another reader may have taken some since they were counted.
    let patience = tokio::time::sleep(Duration::from_secs(5));
    let mut page: Vec<_> =
        consumer.by_ref().take(size.into()).take_until(patience).try_collect().await?;
    channel.basic_cancel(consumer.tag(), <_>::default()).await?;
    page.extend(consumer.try_collect::<Vec<_>>().await?);
    Ok(page)
}
