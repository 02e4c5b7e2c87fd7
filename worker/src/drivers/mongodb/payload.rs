//! Documents as the plain JSON that Go's driver makes of them.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use mongodb::bson::{Bson, Document};
use serde_json::{Value, json};

use crate::drivers::database::go_json;

/// The document, or its field at `path`. A string or binary field is passed as it is.
pub fn of(document: Document, path: Option<&str>) -> Result<Bytes, String> {
    let mut value = Bson::from(document);
    for name in path.into_iter().flat_map(|path| path.split('.')) {
        let inner = value.as_document_mut().and_then(|members| members.remove(name));
        value = inner.ok_or_else(|| format!("the document has no field {name}"))?;
    }
    Ok(match value {
        Bson::Binary(binary) => binary.bytes.into(),
        other => match plain(other) {
            Value::String(text) => text.into(),
            json => go_json::encode(&json),
        },
    })
}

/// A value as text: a string without its quotes, and anything else as JSON.
pub fn text(value: &Bson) -> String {
    match plain(value.clone()) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

fn plain(value: Bson) -> Value {
    match value {
        Bson::Document(members) => {
            go_json::sorted_object(members.into_iter().map(|(name, value)| (name, plain(value))))
        }
        Bson::Array(items) => items.into_iter().map(plain).collect(),
        Bson::String(text) | Bson::Symbol(text) | Bson::JavaScriptCode(text) => text.into(),
        Bson::Boolean(value) => value.into(),
        Bson::Int32(number) => number.into(),
        Bson::Int64(number) => number.into(),
        Bson::Double(number) if number.fract() == 0.0 && number.abs() < 9e18 => {
            (number as i64).into()
        }
        Bson::Double(number) if number.is_finite() => number.into(),
        Bson::Double(number) => number.to_string().into(),
        Bson::Decimal128(number) => number.to_string().into(),
        Bson::ObjectId(id) => id.to_hex().into(),
        Bson::DateTime(time) => Timestamp::from_millisecond(time.timestamp_millis())
            .map_or_else(|_| time.timestamp_millis().into(), |time| time.to_string().into()),
        Bson::Binary(binary) => {
            json!({"Subtype": u8::from(binary.subtype), "Data": BASE64_STANDARD.encode(binary.bytes)})
        }
        Bson::Timestamp(time) => json!({"T": time.time, "I": time.increment}),
        Bson::RegularExpression(regex) => {
            json!({"Pattern": regex.pattern.as_str(), "Options": regex.options.as_str()})
        }
        Bson::JavaScriptCodeWithScope(code) => {
            json!({"Code": code.code, "Scope": plain(code.scope.into())})
        }
        Bson::Null | Bson::Undefined => Value::Null,
        Bson::MinKey | Bson::MaxKey | Bson::DbPointer(_) => json!({}),
    }
}
