//! Pub/Sub takes 1,024 bytes in an attribute, which is less than the cause of a dead letter needs.
//! A longer value goes on in `NAME~1`, `NAME~2` and so on.

use crate::job::Attributes;

const LONGEST_VALUE: usize = 1024;

pub fn split(attributes: Attributes) -> Attributes {
    let mut parts = Attributes::new();
    for (name, value) in attributes {
        let mut rest = value.as_str();
        for number in 0.. {
            let part;
            (part, rest) = rest.split_at(rest.floor_char_boundary(LONGEST_VALUE));
            let name = if number == 0 { name.clone() } else { format!("{name}~{number}") };
            parts.insert(name, part.to_owned());
            if rest.is_empty() {
                break;
            }
        }
    }
    parts
}

pub fn join(mut parts: Attributes) -> Attributes {
    let mut attributes = Attributes::new();
    // A name sorts before its continuations.
    while let Some((name, mut value)) = parts.pop_first() {
        let was_cut = value.len() > LONGEST_VALUE - char::MAX.len_utf8();
        if was_cut {
            value.extend((1..).map_while(|number| parts.remove(&format!("{name}~{number}"))));
        }
        attributes.insert(name, value);
    }
    attributes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_values_fit_and_come_back() {
        let values = [("a", "é😀x".repeat(2000)), ("b", "short".into()), ("b~1", String::new())];
        let attributes: Attributes = values.map(|(name, value)| (name.to_owned(), value)).into();
        let parts = split(attributes.clone());
        assert!(parts.values().all(|value| value.len() <= LONGEST_VALUE));
        assert_eq!(join(parts), attributes);
    }
}
