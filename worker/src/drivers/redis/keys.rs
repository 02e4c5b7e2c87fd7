//! The names of the keys that procx keeps beside a queue.

/// `key` with `suffix`, in the same cluster slot as `key`.
pub fn beside(key: &str, suffix: &str) -> String {
    if tag(key).is_some() {
        format!("{key}:{suffix}")
    } else if key.contains('}') {
        // The whole key is hashed, yet braces cannot enclose it. A number in its slot stands in.
        let stand_in =
            (0u32..).map(|number| number.to_string()).find(|number| slot(number) == slot(key));
        format!("{{{}}}{key}:{suffix}", stand_in.expect("numbers reach every slot"))
    } else {
        format!("{{{key}}}:{suffix}")
    }
}

pub fn slot(key: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag(key).unwrap_or(key).as_bytes()) % 16384
}

fn tag(key: &str) -> Option<&str> {
    Some(key.split_once('{')?.1.split_once('}')?.0).filter(|tag| !tag.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn slots_agree_with_redis() {
        assert_eq!(slot("123456789"), 12739);
    }

    proptest! {
        #[test]
        fn helper_keys_share_the_slot(key in "[ab{}]{1,6}") {
            prop_assert_eq!(slot(&beside(&key, "dead")), slot(&key));
        }
    }
}
