//! `procx send`.

use std::{io::Read, os::unix::ffi::OsStringExt, process::ExitCode, sync::Arc, time::Duration};

use bytes::Bytes;
use procx_crds::settings::{AwaitSettings, Codec, SendSettings, WireSettings};
use tokio::sync::mpsc;

use crate::{
    Error, ErrorKind, Result,
    cli::{Command, Invocation, group, print},
    codec,
    job::{LARGEST_PAYLOAD, Message},
    queue::Queue,
    results::{Outlets, RESULT},
};

pub const COMMAND: Command = Command {
    name: "send",
    usage: "[flags] [PAYLOAD…]",
    summary: "Send each argument as a job, or else standard input.",
    groups: &[group::<SendSettings>, group::<AwaitSettings>, group::<WireSettings>],
    seconds: &[RESULT],
    run: |invocation| Box::pin(run(invocation)),
};

const READ_SIZE: usize = 128 << 10;

async fn run(invocation: Invocation) -> Result<ExitCode> {
    let settings: SendSettings = invocation.settings()?;
    if settings.lines && !invocation.words.is_empty() {
        return Err(Error::setting(
            "lines",
            "reads standard input, and so takes no payload arguments",
        ));
    } else if settings.deduplication_id.is_some() && (settings.lines || invocation.words.len() > 1)
    {
        return Err(Error::setting(
            "deduplication-id",
            "is for one job: it would drop all but the first",
        ));
    }
    let awaits = invocation.settings::<AwaitSettings>()?.awaits;
    if awaits && (settings.lines || invocation.words.len() > 1) {
        return Err(Error::setting("await", "is for one job"));
    }
    let sender = Sender::new(&invocation, awaits)?;
    if awaits {
        let argument = invocation.words.into_iter().next().map(|word| Ok(word.into_vec().into()));
        let result = sender.call(argument.unwrap_or_else(read_input)?).await;
        if let Some(outlets) = &sender.outlets {
            outlets.close().await;
        }
        return print(&result?).map(|()| ExitCode::SUCCESS);
    }
    if settings.lines {
        sender.queue.prepare().await?;
        sender.send_lines().await?;
    } else if invocation.words.is_empty() {
        sender.send([read_input()?]).await?;
    } else {
        sender.send(invocation.words.into_iter().map(|word| word.into_vec().into())).await?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) struct Sender {
    queue: Arc<dyn Queue>,
    codec: Codec,
    template: Message,
    outlets: Option<Outlets>,
    /// How long to wait for a result.
    wait: Duration,
}

impl Sender {
    /// `-result` is read only if the sender `awaits`, since a worker's variables may set it.
    pub fn new(invocation: &Invocation, awaits: bool) -> Result<Self> {
        let settings: SendSettings = invocation.settings()?;
        let attribute = |text: &String| match text.split_once('=') {
            Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
            _ => Err(Error::setting("attr", "takes NAME=VALUE")),
        };
        Ok(Self {
            queue: invocation.open()?,
            codec: invocation.settings::<WireSettings>()?.codec,
            template: Message {
                attributes: invocation
                    .repeated("attr")
                    .iter()
                    .map(attribute)
                    .collect::<Result<_>>()?,
                delay: settings.delay.map(|delay| delay.0).filter(|delay| !delay.is_zero()),
                group: settings.group,
                deduplication_id: settings.deduplication_id,
                ..Message::default()
            },
            outlets: if awaits { Outlets::given(invocation)? } else { None },
            wait: invocation.settings::<AwaitSettings>()?.wait.map_or(Duration::MAX, |wait| wait.0),
        })
    }

    pub async fn send(&self, payloads: impl IntoIterator<Item = Bytes>) -> Result<usize> {
        self.send_messages(payloads.into_iter().map(|payload| self.message(payload))).await
    }

    pub async fn send_messages(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<usize> {
        let messages =
            messages.into_iter().map(|message| self.encode(message)).collect::<Result<Vec<_>>>()?;
        if !messages.is_empty() {
            self.queue.send(&messages).await?;
        }
        Ok(messages.len())
    }

    /// Sends a job and waits for its result.
    pub async fn call(&self, payload: Bytes) -> Result<Bytes> {
        let Some(outlets) = &self.outlets else {
            return Err(Error::setting(
                "result",
                "is required to await a result: give the worker's",
            ));
        };
        outlets.call(&*self.queue, self.encode(self.message(payload))?, self.wait).await
    }

    fn message(&self, payload: Bytes) -> Message {
        Message { payload, ..self.template.clone() }
    }

    fn encode(&self, mut message: Message) -> Result<Message> {
        message.payload = codec::encode(self.codec, message.payload);
        if message.payload.len() > LARGEST_PAYLOAD { Err(too_large()) } else { Ok(message) }
    }

    /// Sends what has arrived as soon as the broker is free, so a slow producer's lines do not wait.
    async fn send_lines(&self) -> Result<()> {
        let (blocks, mut arrived) = mpsc::channel(1);
        std::thread::spawn(move || {
            if let Err(error) = read_whole_lines(|block| blocks.blocking_send(Ok(block)).is_ok()) {
                let _ = blocks.blocking_send(Err(error));
            }
        });
        let (mut sent, mut first) = (0, true);
        while let Some(block) = arrived.recv().await {
            let after = |error: Error| error.context(format_args!("after {sent} confirmed jobs"));
            let mut block: Bytes = block.map_err(after)?;
            if std::mem::take(&mut first) && block.starts_with("\u{feff}".as_bytes()) {
                block = block.slice(3..);
            }
            let lines = block
                .split(|byte| *byte == b'\n')
                .map(|line| line.strip_suffix(b"\r").unwrap_or(line));
            sent += self
                .send(lines.filter(|line| !line.is_empty()).map(|line| block.slice_ref(line)))
                .await
                .map_err(after)?;
        }
        Ok(())
    }
}

/// Passes on standard input in blocks that end at a line's end, until `take` has had enough.
fn read_whole_lines(mut take: impl FnMut(Bytes) -> bool) -> Result<()> {
    let (mut pending, mut chunk) = (Vec::new(), vec![0; READ_SIZE]);
    loop {
        let read = std::io::stdin().read(&mut chunk).map_err(unreadable)?;
        let chunk = &chunk[..read];
        match memchr::memrchr(b'\n', chunk) {
            Some(end) => {
                pending.extend_from_slice(&chunk[..end]);
                if !take(std::mem::replace(&mut pending, chunk[end + 1..].to_vec()).into()) {
                    return Ok(());
                }
            }
            None if read == 0 => {
                take(pending.into());
                return Ok(());
            }
            None if pending.len() > LARGEST_PAYLOAD => return Err(too_large()),
            None => pending.extend_from_slice(chunk),
        }
    }
}

fn read_input() -> Result<Bytes> {
    let mut input = Vec::new();
    std::io::stdin()
        .take(LARGEST_PAYLOAD as u64 + 1)
        .read_to_end(&mut input)
        .map_err(unreadable)?;
    Ok(input.into())
}

fn unreadable(error: std::io::Error) -> Error {
    Error::permanent(error).context("cannot read standard input")
}

fn too_large() -> Error {
    Error::new(
        ErrorKind::Refused,
        format_args!("a payload is over the limit of {} MiB", LARGEST_PAYLOAD >> 20),
    )
}
