//! Between text and CQL's types.

use bytes::Bytes;
use jiff::{Timestamp, civil::Date};
use scylla::{
    frame::response::result::{ColumnType, NativeType},
    value::{CqlDate, CqlTimestamp, CqlTimeuuid, CqlValue},
};

#[derive(Clone)]
pub enum Parameter {
    Text(String),
    Typed(CqlValue),
}

impl Parameter {
    /// The value for a placeholder of this type, if there is one.
    pub fn for_column(self, kind: &ColumnType) -> Option<CqlValue> {
        let text = match (self, kind) {
            (Self::Typed(value), ColumnType::Native(NativeType::Text)) => {
                String::from_utf8(bytes(value).into()).ok()?
            }
            (Self::Typed(value), _) => return Some(value),
            (Self::Text(text), _) => text,
        };
        let ColumnType::Native(kind) = kind else { return None };
        Some(match kind {
            NativeType::Text => CqlValue::Text(text),
            NativeType::Ascii => CqlValue::Ascii(text),
            NativeType::Blob => CqlValue::Blob(text.into()),
            NativeType::Boolean => CqlValue::Boolean(text.to_ascii_lowercase().parse().ok()?),
            NativeType::TinyInt => CqlValue::TinyInt(text.parse().ok()?),
            NativeType::SmallInt => CqlValue::SmallInt(text.parse().ok()?),
            NativeType::Int => CqlValue::Int(text.parse().ok()?),
            NativeType::BigInt => CqlValue::BigInt(text.parse().ok()?),
            NativeType::Counter => CqlValue::Counter(scylla::value::Counter(text.parse().ok()?)),
            NativeType::Float => CqlValue::Float(text.parse().ok()?),
            NativeType::Double => CqlValue::Double(text.parse().ok()?),
            NativeType::Inet => CqlValue::Inet(text.parse().ok()?),
            NativeType::Uuid => CqlValue::Uuid(text.parse().ok()?),
            NativeType::Timeuuid => CqlValue::Timeuuid(text.parse::<CqlTimeuuid>().ok()?),
            NativeType::Timestamp => {
                CqlValue::Timestamp(CqlTimestamp(text.parse::<Timestamp>().ok()?.as_millisecond()))
            }
            NativeType::Date => {
                let days =
                    text.parse::<Date>().ok()?.since(Date::constant(1970, 1, 1)).ok()?.get_days();
                CqlValue::Date(CqlDate((1_u32 << 31).checked_add_signed(days)?))
            }
            _ => return None,
        })
    }
}

/// Text and blobs as they are, and anything else as CQL writes it, without quotes.
pub fn bytes(value: CqlValue) -> Bytes {
    match value {
        CqlValue::Text(text) | CqlValue::Ascii(text) => text.into(),
        CqlValue::Blob(bytes) => bytes.into(),
        CqlValue::Empty => Bytes::new(),
        other => other.to_string().trim_matches('\'').to_owned().into(),
    }
}
