//! An item's key and payload, found by gjson paths into its typed form.

use std::collections::HashMap;

use aws_sdk_dynamodb::{primitives::Blob, types::AttributeValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use gjson::Kind;
use serde_json::{Value, json};

use crate::{
    Error, Result,
    drivers::database::{
        go_json,
        rows::{Key, Row},
    },
};

pub type Item = HashMap<String, AttributeValue>;

pub struct Paths {
    pub key: Option<String>,
    pub data: Option<String>,
}

impl Paths {
    pub fn row(&self, item: &Item) -> Result<Row<AttributeValue>> {
        let whole = go_json::encode(&members(item));
        let json = str::from_utf8(&whole).expect("JSON is text");
        let key = match &self.key {
            Some(path) => key(json, path)?,
            None => Key::of_payload(&whole, AttributeValue::Null(true)),
        };
        let data =
            self.data.as_ref().map(|path| gjson::get(json, path)).filter(gjson::Value::exists);
        let payload = data.map_or_else(|| whole.clone(), |data| data.str().to_owned().into());
        Ok(Row { key, payload: Ok(payload) })
    }

    /// The attribute that is the key, if the path names one plainly.
    pub fn key_attribute(&self) -> Option<&str> {
        let (name, kind) = self.key.as_ref()?.split_once('.')?;
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
        (is_plain && matches!(kind, "S" | "N" | "B")).then_some(name)
    }
}

fn key(json: &str, path: &str) -> Result<Key<AttributeValue>> {
    let found = gjson::get(json, path);
    if found.kind() != Kind::String {
        let problem = format_args!(
            "{path} finds no key in an item: the query must select it, and the path must end in its type, as in id.S or id.N"
        );
        return Err(Error::setting("aws-dynamo-key-path", problem));
    }
    let text = found.str();
    let value = match (path.rsplit('.').next(), BASE64_STANDARD.decode(text)) {
        (Some("N"), _) => AttributeValue::N(text.into()),
        (Some("B"), Ok(bytes)) => AttributeValue::B(Blob::new(bytes)),
        _ => AttributeValue::S(text.into()),
    };
    Ok(Key::new(text.as_bytes(), value))
}

fn members(item: &Item) -> Value {
    go_json::sorted_object(item.iter().map(|(name, value)| (name.clone(), typed(value))))
}

/// Every type's letter is there, as the Go SDK writes an attribute.
fn typed(value: &AttributeValue) -> Value {
    let base64 = |blob: &Blob| BASE64_STANDARD.encode(blob);
    json!({
        "B": value.as_b().ok().map(base64),
        "BOOL": value.as_bool().ok(),
        "BS": value.as_bs().ok().map(|set| set.iter().map(base64).collect::<Vec<_>>()),
        "L": value.as_l().ok().map(|list| list.iter().map(typed).collect::<Vec<_>>()),
        "M": value.as_m().ok().map(members),
        "N": value.as_n().ok(),
        "NS": value.as_ns().ok(),
        "NULL": value.as_null().ok(),
        "S": value.as_s().ok(),
        "SS": value.as_ss().ok(),
    })
}
