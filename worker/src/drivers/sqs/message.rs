//! How a message looks on SQS.

use std::collections::HashMap;

use aws_sdk_sqs::types::{MessageAttributeValue, SendMessageBatchRequestEntry};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::whole_seconds;
use crate::{
    Error, Result,
    dead_letter::CAUSE_ATTRIBUTE,
    job::{Attributes, ID_ATTRIBUTE, Message, new_id},
};

/// The most bytes in a message, attributes included, and in a batch of them.
pub const LARGEST: usize = 1 << 20;
const MOST_ATTRIBUTES: usize = 10;
const LONGEST_DELAY_SECONDS: i32 = 900;
/// Holds, as a JSON object, the attributes that SQS has no room for or would refuse.
const OVERFLOW_ATTRIBUTE: &str = "procx-attributes";
const DEFAULT_GROUP: &str = "procx";
const STRING: &str = "String";

/// The entry numbered `number` of a send, and its size.
pub fn entry(
    number: usize,
    message: &Message,
    fifo: bool,
) -> Result<(SendMessageBatchRequestEntry, usize)> {
    let body = str::from_utf8(&message.payload).ok().filter(|text| is_xml_text(text));
    let body = body.ok_or_else(|| {
        Error::refused("SQS carries only text without control characters: use -codec base64")
    })?;
    if body.is_empty() {
        return Err(Error::refused("SQS carries no empty message"));
    }
    let mut attributes = message.attributes.clone();
    let id = message.id.as_ref().or(message.deduplication_id.as_ref().filter(|_| !fifo));
    attributes.extend(id.map(|id| (ID_ATTRIBUTE.to_owned(), id.clone())));
    let attributes = pack(attributes);
    let sizes = attributes.iter().map(|(name, value)| name.len() + STRING.len() + value.len());
    let size = body.len() + sizes.sum::<usize>();
    if size > LARGEST {
        return Err(Error::refused(format_args!("SQS carries at most 1 MiB, not {size} bytes")));
    }

    let group = match &message.group {
        Some(group) => Some(identifier(group)),
        // In one group, only the first dead letter could be listed.
        None if fifo && message.attributes.contains_key(CAUSE_ATTRIBUTE) => Some(new_id()),
        None => fifo.then(|| DEFAULT_GROUP.to_owned()),
    };
    let mut entry = SendMessageBatchRequestEntry::builder()
        .id(number.to_string())
        .message_body(body)
        .set_delay_seconds(delay_seconds(message, fifo)?)
        .set_message_group_id(group);
    if fifo {
        // Left to itself the queue would refuse the message, or drop it if an earlier one is alike.
        let id = message.deduplication_id.as_deref().map_or_else(new_id, identifier);
        entry = entry.message_deduplication_id(id);
    }
    for (name, value) in attributes {
        let value = MessageAttributeValue::builder().data_type(STRING).string_value(value);
        entry = entry.message_attributes(name, value.build().map_err(Error::refused)?);
    }
    Ok((entry.build().map_err(Error::refused)?, size))
}

/// The attributes of a received message. Binary ones are given in base64.
pub fn attributes(received: HashMap<String, MessageAttributeValue>) -> Attributes {
    let text = |value: MessageAttributeValue| {
        value.string_value.or(value.binary_value.map(|bytes| BASE64_STANDARD.encode(bytes)))
    };
    unpack(received.into_iter().filter_map(|(name, value)| Some((name, text(value)?))).collect())
}

fn delay_seconds(message: &Message, fifo: bool) -> Result<Option<i32>> {
    match message.delay.map(whole_seconds) {
        None | Some(0) => Ok(None),
        Some(_) if fifo => Err(Error::refused("a FIFO queue cannot delay a single message")),
        Some(seconds @ ..=LONGEST_DELAY_SECONDS) => Ok(Some(seconds)),
        Some(_) => Err(Error::refused("SQS delays a message for at most 15m")),
    }
}

/// A group or deduplication id as it is if SQS takes it, and otherwise its hash.
fn identifier(text: &str) -> String {
    if (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        text.to_owned()
    } else {
        hex::encode(Sha256::digest(text))
    }
}

fn pack(attributes: Attributes) -> Attributes {
    let (mut plain, mut overflow): (Attributes, Attributes) = attributes
        .into_iter()
        .partition(|(name, value)| is_plain_name(name) && !value.is_empty() && is_xml_text(value));
    while plain.len() + usize::from(!overflow.is_empty()) > MOST_ATTRIBUTES {
        overflow.extend(plain.pop_last());
    }
    if !overflow.is_empty() {
        let json = serde_json::to_string(&overflow).expect("attributes are plain data");
        plain.insert(OVERFLOW_ATTRIBUTE.into(), json);
    }
    plain
}

fn unpack(mut attributes: Attributes) -> Attributes {
    let packed = attributes.get(OVERFLOW_ATTRIBUTE);
    if let Some(overflow) = packed.and_then(|json| serde_json::from_str::<Attributes>(json).ok()) {
        attributes.remove(OVERFLOW_ATTRIBUTE);
        attributes.extend(overflow);
    }
    attributes
}

fn is_plain_name(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let is_word = |word: &str| {
        !word.is_empty()
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    name.len() <= 256
        && name.split('.').all(is_word)
        && !["aws.", "amazon."].iter().any(|reserved| lower.starts_with(reserved))
        && name != OVERFLOW_ATTRIBUTE
}

fn is_xml_text(text: &str) -> bool {
    text.chars().all(|c| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_map, prelude::*};

    use super::*;

    proptest! {
        #[test]
        fn any_attributes_fit_and_come_back(
            attributes in btree_map("[a-c. ]{0,3}|AWS.x|procx-attributes", "[a-z\\x00{}]{0,3}", 0..20)
        ) {
            let packed = pack(attributes.clone());
            prop_assert!(packed.len() <= MOST_ATTRIBUTES);
            prop_assert!(packed.values().all(|value| !value.is_empty() && is_xml_text(value)));
            prop_assert_eq!(unpack(packed), attributes);
        }
    }
}
