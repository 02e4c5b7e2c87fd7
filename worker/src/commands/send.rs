//! `procx send`.

use std::{io::Read, os::unix::ffi::OsStringExt, process::ExitCode, sync::Arc};

use bytes::Bytes;
use procx_crds::settings::{Codec, SendSettings, WireSettings};
use tokio::sync::mpsc;

use crate::{
    Error, ErrorKind, Result,
    cli::{Command, Invocation, group},
    codec,
    job::{LARGEST_PAYLOAD, Message},
    queue::Queue,
};

pub const COMMAND: Command = Command {
    name: "send",
    usage: "[flags] [PAYLOAD…]",
    summary: "Send each argument as a job, or else standard input.",
    groups: &[group::<SendSettings>, group::<WireSettings>],
    seconds: &[],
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
    let attribute = |text: &String| match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err(Error::setting("attr", "takes NAME=VALUE")),
    };
    let sender = Sender {
        queue: invocation.open()?,
        codec: invocation.settings::<WireSettings>()?.codec,
        template: Message {
            attributes: invocation.repeated("attr").iter().map(attribute).collect::<Result<_>>()?,
            delay: settings.delay.map(|delay| delay.0).filter(|delay| !delay.is_zero()),
            group: settings.group,
            deduplication_id: settings.deduplication_id,
            ..Message::default()
        },
    };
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

struct Sender {
    queue: Arc<dyn Queue>,
    codec: Codec,
    template: Message,
}

impl Sender {
    async fn send(&self, payloads: impl IntoIterator<Item = Bytes>) -> Result<usize> {
        let message = |payload| Message {
            payload: codec::encode(self.codec, payload),
            ..self.template.clone()
        };
        let messages: Vec<_> = payloads.into_iter().map(message).collect();
        if messages.iter().any(|message| message.payload.len() > LARGEST_PAYLOAD) {
            return Err(too_large());
        } else if !messages.is_empty() {
            self.queue.send(&messages).await?;
        }
        Ok(messages.len())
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
