//! JSON as Go writes it, which is what programs written for the Go procx were given.

use bytes::Bytes;
use serde_json::Value;

/// Compact, in the order given, with the characters that matter to HTML escaped.
pub fn encode(value: &Value) -> Bytes {
    let mut escaped = String::new();
    // These characters occur only inside strings.
    for character in value.to_string().chars() {
        match character {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                escaped += &format!("\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    escaped.into()
}

/// An object with its members in byte order, as for a Go map.
pub fn sorted_object(members: impl IntoIterator<Item = (String, Value)>) -> Value {
    let mut object = serde_json::Map::from_iter(members);
    object.sort_keys();
    object.into()
}
