//! Sends the results of jobs that end together as one batch, with one wait for the confirms.

use std::{slice, sync::Arc};

use tokio::sync::{mpsc, oneshot};

use crate::{Error, Result, job::Message, queue::Sink};

const MOST_MESSAGES: usize = 1000;
/// A larger result goes alone: if a sink refused it midway, its batch would be sent twice.
const LARGEST_IN_A_BATCH: usize = 64 << 10;

type Entry = (Message, oneshot::Sender<Result<()>>);

pub struct Outbox {
    sink: Arc<dyn Sink>,
    /// Bounded by the slots, since a job keeps its own until its result is sent.
    entries: mpsc::UnboundedSender<Entry>,
}

impl Outbox {
    pub fn new(sink: Arc<dyn Sink>) -> Self {
        let (entries, waiting) = mpsc::unbounded_channel();
        tokio::spawn(send_batches(sink.clone(), waiting));
        Self { sink, entries }
    }

    /// Returns once the sink has confirmed the message.
    pub async fn send(&self, message: Message) -> Result<()> {
        if message.payload.len() > LARGEST_IN_A_BATCH {
            return self.sink.send(&[message]).await;
        }
        let (answer, answered) = oneshot::channel();
        let _ = self.entries.send((message, answer));
        answered.await.map_err(Error::permanent)?
    }
}

async fn send_batches(sink: Arc<dyn Sink>, mut waiting: mpsc::UnboundedReceiver<Entry>) {
    let mut entries = Vec::new();
    while waiting.recv_many(&mut entries, MOST_MESSAGES).await > 0 {
        let (messages, answers): (Vec<_>, Vec<_>) =
            entries.drain(..).filter(|(_, answer)| !answer.is_closed()).unzip();
        if messages.is_empty() {
            continue;
        }
        let sent = sink.send(&messages).await;
        // A lasting error may be one message's fault, and only its job should pay.
        let singly = messages.len() > 1 && sent.as_ref().is_err_and(|error| !error.is_transient());
        for (message, answer) in messages.iter().zip(answers) {
            let own = if singly { sink.send(slice::from_ref(message)).await } else { sent.clone() };
            let _ = answer.send(own);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use async_trait::async_trait;
    use futures::future::join_all;

    use super::*;

    /// Records the size of each batch, and refuses one with an empty payload.
    #[derive(Default)]
    struct Picky(Mutex<Vec<usize>>);

    #[async_trait]
    impl Sink for Picky {
        async fn send(&self, messages: &[Message]) -> Result<()> {
            self.0.lock().unwrap().push(messages.len());
            let any_empty = messages.iter().any(|message| message.payload.is_empty());
            if any_empty { Err(Error::refused("empty")) } else { Ok(()) }
        }
    }

    #[tokio::test]
    async fn results_share_a_batch_and_not_a_refusal() {
        let sink = Arc::new(Picky::default());
        let outbox = Outbox::new(sink.clone());
        for payloads in [["a", "b", "c"], ["a", "", "c"]] {
            let sent = join_all(payloads.map(|payload| outbox.send(Message::new(payload)))).await;
            let refused: Vec<_> = sent.iter().map(Result::is_err).collect();
            assert_eq!(refused, payloads.map(str::is_empty));
        }
        assert_eq!(*sink.0.lock().unwrap(), [3, 3, 1, 1, 1]);
    }
}
