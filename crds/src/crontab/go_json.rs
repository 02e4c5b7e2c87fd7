//! JSON as Go writes it. Deduplication ids are made from a message's bytes, so these must not change.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};

/// With `doubles`, whole numbers lose what a double cannot hold, as they do in Go.
pub fn to_string(value: &impl Serialize, doubles: bool) -> String {
    let mut bytes = Vec::new();
    let mut serializer = Serializer::with_formatter(&mut bytes, Go { doubles });
    value.serialize(&mut serializer).expect("messages are plain data");
    String::from_utf8(bytes).expect("JSON is UTF-8")
}

struct Go {
    doubles: bool,
}

impl Formatter for Go {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];
        for piece in text.split_inclusive(ESCAPED) {
            match piece.strip_suffix(ESCAPED).zip(piece.chars().next_back()) {
                Some((plain, last)) => write!(out, "{plain}\\u{:04x}", u32::from(last))?,
                None => out.write_all(piece.as_bytes())?,
            }
        }
        Ok(())
    }

    fn write_char_escape<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        let escape = match escape {
            CharEscape::Backspace => CharEscape::AsciiControl(8),
            CharEscape::FormFeed => CharEscape::AsciiControl(12),
            other => other,
        };
        CompactFormatter.write_char_escape(out, escape)
    }

    fn write_f64<W: Write + ?Sized>(&mut self, out: &mut W, number: f64) -> io::Result<()> {
        match number.abs() {
            1e21.. => out.write_all(format!("{number:e}").replace('e', "e+").as_bytes()),
            0.0 | 1e-6.. => write!(out, "{number}"),
            _ => write!(out, "{number:e}"),
        }
    }

    fn write_i64<W: Write + ?Sized>(&mut self, out: &mut W, number: i64) -> io::Result<()> {
        if self.doubles { self.write_f64(out, number as f64) } else { write!(out, "{number}") }
    }

    fn write_u64<W: Write + ?Sized>(&mut self, out: &mut W, number: u64) -> io::Result<()> {
        if self.doubles { self.write_f64(out, number as f64) } else { write!(out, "{number}") }
    }
}
