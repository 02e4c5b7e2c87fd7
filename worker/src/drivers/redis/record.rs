//! How a message is stored. A payload with nothing else to carry is stored bare, so that a list
//! stays plain for every other client.

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::job::{Attributes, Job, Message};

/// Followed by a [`Header`] as one line of JSON, and the payload. No UTF-8 text begins like this.
const ENVELOPE: &[u8] = b"\xffprocx1";

/// The two fields of a stream entry that procx sent.
pub const PAYLOAD_FIELD: &str = "payload";
pub const HEADER_FIELD: &str = "procx";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Header {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Attributes::is_empty")]
    attributes: Attributes,
}

pub fn header(message: &Message) -> Vec<u8> {
    let header = Header { id: message.id.clone(), attributes: message.attributes.clone() };
    serde_json::to_vec(&header).expect("a header is plain data")
}

pub fn encode(message: &Message) -> Cow<'_, [u8]> {
    if message.id.is_none()
        && message.attributes.is_empty()
        && !message.payload.starts_with(ENVELOPE)
    {
        return Cow::Borrowed(&message.payload);
    }
    Cow::Owned(enveloped(message))
}

pub fn enveloped(message: &Message) -> Vec<u8> {
    [ENVELOPE, &header(message), b"\n", &message.payload].concat()
}

/// Takes the job's payload out of its envelope, if it is in one.
pub fn unwrap(job: &mut Job) {
    let Some(rest) = job.payload.strip_prefix(ENVELOPE) else { return };
    let Some(end) = memchr::memchr(b'\n', rest) else { return };
    if let Ok(header) = serde_json::from_slice(&rest[..end]) {
        let payload = job.payload.slice_ref(&rest[end + 1..]);
        apply(job, header, payload);
    }
}

/// Like [`unwrap`], for a stream. An entry is stored as its names and values, each behind its
/// length in four bytes. Another producer's entry becomes a JSON object of the `wanted` fields.
pub fn unwrap_entry(job: &mut Job, wanted: &[String]) {
    if job.payload.starts_with(ENVELOPE) {
        return unwrap(job);
    }
    let mut rest = job.payload.clone();
    let mut next = || {
        let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        (rest.len() >= 4 + length).then(|| rest.split_to(4 + length).slice(4..))
    };
    let fields: BTreeMap<Bytes, Bytes> = std::iter::from_fn(|| next().zip(next())).collect();
    let field = |name: &str| fields.get(name.as_bytes());
    let header = field(HEADER_FIELD).and_then(|header| serde_json::from_slice(header).ok());
    if let (Some(header), Some(payload)) = (header, field(PAYLOAD_FIELD)) {
        return apply(job, header, payload.clone());
    }
    let chosen =
        |name: &Bytes| wanted.is_empty() || wanted.iter().any(|wanted| wanted.as_bytes() == name);
    let texts = fields.iter().filter(|(name, _)| chosen(name));
    let texts: Option<BTreeMap<_, _>> = texts
        .map(|(name, value)| str::from_utf8(name).ok().zip(str::from_utf8(value).ok()))
        .collect();
    match texts {
        Some(texts) => {
            job.payload = serde_json::to_vec(&texts).expect("strings are plain data").into()
        }
        None => {
            job.defect =
                Some("a field of the entry is not UTF-8, so it cannot be given as JSON".into())
        }
    }
    if let Some(missing) = wanted.iter().find(|name| field(name).is_none()) {
        job.defect = Some(format!(
            "the entry has no field {missing:?}, which -redis-stream-value-keys names"
        ));
    }
}

fn apply(job: &mut Job, header: Header, payload: Bytes) {
    job.payload = payload;
    job.attributes = header.attributes;
    if let Some(id) = header.id {
        job.id = id;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_message_comes_back_whole(
            looks_wrapped: bool,
            bytes: Vec<u8>,
            id: Option<String>,
            attributes in prop::collection::btree_map(".*", "(?s).*", 0..3),
        ) {
            let start = if looks_wrapped { b"\xffprocx1{}\n".as_slice() } else { b"" };
            let message = Message { id, attributes, ..Message::new([start, &bytes].concat()) };
            let mut job = Job::new("given".into(), 1, encode(&message).into_owned().into(), ());
            unwrap(&mut job);
            prop_assert_eq!(job.id, message.id.unwrap_or("given".into()));
            prop_assert_eq!((job.payload, job.attributes), (message.payload, message.attributes));
        }
    }
}
