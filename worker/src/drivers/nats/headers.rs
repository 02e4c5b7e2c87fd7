//! Attributes as NATS headers.

use async_nats::{HeaderMap, HeaderName};

use crate::job::Attributes;

/// Holds, as a JSON object, the attributes that a header cannot carry unchanged.
const ESCAPED: &str = "procx-attributes";

pub fn write(attributes: &Attributes) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let mut escaped = Attributes::new();
    for (name, value) in attributes {
        let plain = !value.is_empty() && value.trim() == value && !value.contains(char::is_control);
        let free = !name.is_empty() && !is_the_servers(name) && name != ESCAPED;
        match name.parse::<HeaderName>() {
            Ok(name) if plain && free => headers.insert(name, value.as_str()),
            _ => drop(escaped.insert(name.clone(), value.clone())),
        }
    }
    if !escaped.is_empty() {
        headers.insert(ESCAPED, serde_json::to_string(&escaped).expect("text is JSON").as_str());
    }
    headers
}

pub fn read(headers: &HeaderMap) -> Attributes {
    let mut attributes: Attributes = headers
        .iter()
        .map(|(name, values)| {
            let values: Vec<_> = values.iter().map(|value| value.as_str()).collect();
            (name.to_string(), values.join(", "))
        })
        .filter(|(name, _)| !is_the_servers(name))
        .collect();
    let escaped =
        attributes.get(ESCAPED).and_then(|json| serde_json::from_str::<Attributes>(json).ok());
    if let Some(escaped) = escaped {
        attributes.remove(ESCAPED);
        attributes.extend(escaped);
    }
    attributes
}

/// Such headers are orders to the server, and one of them purges the stream.
fn is_the_servers(name: &str) -> bool {
    name.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("nats-"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_attributes_come_back(
            attributes in prop::collection::btree_map("(Nats-)?(?s).{0,4}|procx-attributes", "(?s).{0,6}", 0..5),
        ) {
            let headers = write(&attributes);
            prop_assert!(headers.iter().all(|(name, _)| !is_the_servers(name.as_ref())));
            prop_assert_eq!(read(&headers), attributes);
        }
    }
}
