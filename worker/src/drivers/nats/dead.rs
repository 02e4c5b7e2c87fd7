//! Dead letters, in a stream beside the source's, with a subject for each consumer.

use std::time::Duration;

use async_nats::jetstream::{message::StreamMessage, stream::RawMessage};
use futures::future::try_join_all;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    Nats,
    bus::Bus,
    headers,
    sink::record,
    source::{SUBJECT, claim_of},
    streams::{self, Stream, StreamInfo},
};
use crate::{
    Error, ErrorKind, Result,
    dead_letter::{DeadLetter, Selection},
    job::{Job, Message},
    queue::DeadAction,
};

/// The sequence number of a payload that left no room for the cause, and so is stored by itself.
const PAYLOAD_AT: &str = "procx-payload-at";
const PAGE: usize = 64;

struct Store {
    stream: String,
    subject: String,
}

/// A letter, and the sequence numbers of the messages that hold it.
type Stored = (DeadLetter, Vec<u64>);

impl Nats {
    fn store(&self, Stream { name, .. }: &Stream) -> Store {
        Store {
            stream: format!("{name}_procx_dead"),
            subject: format!("procx-dead.{name}.{}", self.consumer),
        }
    }

    pub(super) async fn bury(&self, bus: &Bus, job: &Job, letter: &DeadLetter) -> Result<()> {
        let source = self.stream(bus).await?;
        let store = self.store(source);
        bus.dead_stream.get_or_try_init(|| store.create(bus, source)).await?;
        // A settlement that is tried again must not add a second letter.
        let key =
            format!("{}.{}.{}", self.consumer, claim_of(job).sequence, letter.cause.failed_at);
        let mut message = Message { deduplication_id: Some(key), id: None, ..letter.to_message() };
        match bus.store(&[record(&store.subject, &message)]).await {
            Err(error) if error.kind() == ErrorKind::Refused => {}
            stored => return stored.map(drop),
        }
        let payload = Message::new(std::mem::take(&mut message.payload));
        let at = bus.store(&[record(&format!("{}.payload", store.subject), &payload)]).await?;
        message.attributes.insert(PAYLOAD_AT.into(), at.to_string());
        bus.store(&[record(&store.subject, &message)]).await.map(drop)
    }

    pub(super) async fn count_dead(&self, bus: &Bus) -> Result<u64> {
        let Some(source) = self.find_stream(bus).await? else { return Ok(0) };
        let Store { stream, subject } = self.store(source);
        streams::count(bus, &stream, &subject).await
    }

    pub(super) async fn sift(
        &self,
        action: DeadAction,
        selection: &Selection,
        report: &mut (dyn FnMut(DeadLetter) + Send),
    ) -> Result<()> {
        let found = self.run(Duration::ZERO, |bus| async move {
            let Some(source) = self.find_stream(&bus).await? else { return Ok(None) };
            let store = self.store(source);
            let info = store.info(&bus).await?;
            Ok(info.map(|info| (store, info.state.last_seq)))
        });
        // Letters that die again during a replay come after `last`.
        let Some((store, last)) = &found.await? else { return Ok(()) };
        let (mut next, mut wanted) = (1, selection.count.unwrap_or(u64::MAX));
        while next <= *last && wanted > 0 {
            let page = self.run(Duration::ZERO, |bus| async move {
                let (mut page, next) = store.read_page(&bus, next, *last).await?;
                page.retain(|(letter, _)| selection.matches(&letter.cause));
                page.truncate(wanted.min(PAGE as u64) as usize);
                self.act(&bus, store, action, &page).await?;
                Ok((page, next))
            });
            let (page, after) = page.await?;
            (next, wanted) = (after, wanted - page.len() as u64);
            page.into_iter().for_each(|(letter, _)| report(letter));
        }
        Ok(())
    }

    async fn act(
        &self,
        bus: &Bus,
        store: &Store,
        action: DeadAction,
        page: &[Stored],
    ) -> Result<()> {
        if action == DeadAction::Replay {
            let again = page.iter().map(|(letter, _)| {
                let mut message = letter.replay();
                let own =
                    self.has_wildcards().then(|| message.attributes.remove(SUBJECT)).flatten();
                // A sequence number stands in for an id, and a full payload has no room for it.
                message.id = Some(letter.cause.id.clone()).filter(|id| id.parse::<u64>().is_err());
                record(own.as_ref().unwrap_or(&self.subject), &message)
            });
            bus.store(&again.collect::<Vec<_>>()).await?;
        }
        if action != DeadAction::List {
            let call = format!("STREAM.MSG.DELETE.{}", store.stream);
            let delete = async |sequence| {
                bus.find::<IgnoredAny>(&call, &json!({"seq": sequence, "no_erase": true})).await
            };
            let sequences: Vec<u64> =
                page.iter().flat_map(|(_, sequences)| sequences.clone()).collect();
            try_join_all(sequences.into_iter().map(delete)).await?;
        }
        Ok(())
    }
}

impl Store {
    async fn info(&self, bus: &Bus) -> Result<Option<StreamInfo>> {
        bus.find(&format!("STREAM.INFO.{}", self.stream), &Value::Null).await
    }

    async fn create(&self, bus: &Bus, source: &Stream) -> Result<()> {
        if self.info(bus).await?.is_none() {
            let config = json!({
                "name": self.stream,
                "subjects": [format!("procx-dead.{}.>", source.name)],
                "storage": "file",
                "num_replicas": source.num_replicas,
            });
            bus.call::<IgnoredAny>(&format!("STREAM.CREATE.{}", self.stream), &config).await?;
        }
        Ok(())
    }

    /// Letters from `next` on, and where the following page begins.
    async fn read_page(&self, bus: &Bus, mut next: u64, last: u64) -> Result<(Vec<Stored>, u64)> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < PAGE && bytes < 8 << 20 {
            let message = self.get(bus, json!({"seq": next, "next_by_subj": self.subject})).await?;
            let Some(message) = message.filter(|message| message.sequence <= last) else {
                return Ok((page, last + 1));
            };
            next = message.sequence + 1;
            let mut job = Job::new(message.sequence.to_string(), 1, message.payload, ());
            job.attributes = headers::read(&message.headers);
            let apart = job.attributes.remove(PAYLOAD_AT).and_then(|at| at.parse::<u64>().ok());
            if let Some(at) = apart {
                let missing =
                    || Error::permanent(format_args!("{} has lost message {at}", self.stream));
                job.payload = self.get(bus, json!({"seq": at})).await?.ok_or_else(missing)?.payload;
            }
            bytes += job.payload.len();
            page.push((
                DeadLetter::from_job(&job),
                [message.sequence].into_iter().chain(apart).collect(),
            ));
        }
        Ok((page, next))
    }

    async fn get(&self, bus: &Bus, which: Value) -> Result<Option<StreamMessage>> {
        #[derive(Deserialize)]
        struct Answer {
            message: RawMessage,
        }
        let answer: Option<Answer> =
            bus.find(&format!("STREAM.MSG.GET.{}", self.stream), &which).await?;
        answer.map(|answer| answer.message.try_into().map_err(Error::permanent)).transpose()
    }
}
