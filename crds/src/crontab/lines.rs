//! Reads a crontab's text.

use std::collections::{BTreeMap, HashMap};

use jiff::tz::TimeZone;
use sha2::{Digest, Sha256};

use super::{Crontab, Entry, LineError, Schedule, time_zone};

const LONGEST_LINE: usize = 64 << 10;
const MOST_ENTRIES: usize = 100_000;
/// Every message carries all of them.
const LARGEST_VARIABLES: usize = 128 << 10;

impl Crontab {
    /// `zone` is for entries that no `CRON_TZ` covers.
    pub fn parse(text: &str, zone: &TimeZone) -> Result<Self, LineError> {
        let mut reader = Reader {
            crontab: Self { entries: Vec::new(), variables: BTreeMap::new() },
            default_zone: zone,
            named_zone: None,
            variable_bytes: 0,
            schedules: HashMap::new(),
            copies: HashMap::new(),
        };
        for (line, text) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
            reader.read(line, text).map_err(|problem| LineError { line, problem })?;
        }
        Ok(reader.crontab)
    }
}

struct Reader<'a> {
    crontab: Crontab,
    default_zone: &'a TimeZone,
    named_zone: Option<TimeZone>,
    variable_bytes: usize,
    /// Each schedule as written, with its printed form.
    schedules: HashMap<&'a str, (Schedule, String)>,
    /// How often each line has been seen, so that equal lines get ids of their own.
    copies: HashMap<String, u32>,
}

impl<'a> Reader<'a> {
    fn read(&mut self, line: usize, text: &'a str) -> Result<(), String> {
        let text = text.trim_start_matches('\u{feff}').trim_start();
        if text.is_empty() || text.starts_with('#') {
            return Ok(());
        }
        if text.len() > LONGEST_LINE {
            return Err("is longer than the limit of 64 KiB".into());
        }
        if text.contains('\0') {
            return Err("holds a NUL character; save the crontab as UTF-8".into());
        }
        let Some((name, value)) = assignment(text) else {
            return self.add_entry(line, text, self.named_zone.clone());
        };
        let (zone, rest) = split_words(value, 1);
        match name {
            "CRON_TZ" | "TZ" if rest.starts_with(|c: char| "*?@".contains(c) || c.is_numeric()) => {
                return self.add_entry(line, rest, Some(time_zone(&unquote(zone)?)?));
            }
            "CRON_TZ" => {
                let name = Some(unquote(value)?).filter(|name| !name.is_empty());
                self.named_zone = name.as_deref().map(time_zone).transpose()?;
            }
            _ => {
                let value = unquote(value).map_err(|why| format!("the value of {name} {why}"))?;
                self.variable_bytes += name.len() + value.len();
                if self.variable_bytes > LARGEST_VARIABLES {
                    return Err("the variables are larger than the limit of 128 KiB".into());
                }
                self.crontab.variables.insert(name.into(), value);
            }
        }
        Ok(())
    }

    fn add_entry(
        &mut self,
        line: usize,
        text: &'a str,
        zone: Option<TimeZone>,
    ) -> Result<(), String> {
        if self.crontab.entries.len() == MOST_ENTRIES {
            return Err(format!("is past the limit of {MOST_ENTRIES} entries"));
        }
        let words = match split_words(text, 1).0 {
            "export" => return Err("write NAME=value, without export".into()),
            word if word.eq_ignore_ascii_case("@every") => 2,
            word if word.starts_with('@') => 1,
            _ => 5,
        };
        let (fields, rest) = split_words(text, words);
        if !self.schedules.contains_key(fields) {
            let schedule: Schedule = fields.parse()?;
            self.schedules.insert(fields, (schedule.clone(), schedule.to_string()));
        }
        let (schedule, printed) = &self.schedules[fields];
        // A space behind a backslash belongs to the command.
        let command = Some(rest.trim_end()).filter(|text| !text.ends_with('\\')).unwrap_or(rest);
        match split_words(command, 1).0 {
            "" => return Err("has no command".into()),
            "*" | "?" => return Err("has six fields; there are five, with no seconds".into()),
            _ => {}
        }
        let zone_name = zone.as_ref().and_then(TimeZone::iana_name).unwrap_or_default();
        let content = format!("{printed}\n{zone_name}\n{command}\n");
        let digest = Sha256::new().chain_update(&content);
        let copy = self.copies.entry(content).and_modify(|copies| *copies += 1).or_default();
        let digest = digest.chain_update(copy.to_string()).finalize();
        self.crontab.entries.push(Entry {
            line,
            number: self.crontab.entries.len() as u64 + 1,
            content_id: digest[..6].iter().fold(0, |id, byte| id << 8 | u64::from(*byte)),
            schedule: schedule.clone(),
            names_zone: zone.is_some(),
            zone: zone.unwrap_or_else(|| self.default_zone.clone()),
            command: command.into(),
            trailing_space: rest[command.len()..].into(),
        });
        Ok(())
    }
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim_end();
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some((name, value.trim_start()))
}

/// The first `count` words, and what follows the space behind them.
fn split_words(text: &str, count: usize) -> (&str, &str) {
    let mut rest = text;
    for _ in 0..count {
        rest = rest.trim_start().trim_start_matches(|c: char| !c.is_whitespace());
    }
    (&text[..text.len() - rest.len()], rest.trim_start())
}

/// Joins bare, 'literal' and "JSON" parts, up to a bare `#`.
fn unquote(mut text: &str) -> Result<String, String> {
    let mut value = String::new();
    loop {
        let (bare, rest) = text.split_at(text.find(['\'', '"', '#']).unwrap_or(text.len()));
        if !rest.starts_with(['\'', '"']) {
            return Ok(value + bare.trim_end());
        }
        value += bare;
        let end = closing_quote(rest).ok_or("has a quote that is not closed")?;
        if rest.starts_with('\'') {
            value += &rest[1..end];
        } else {
            value += &serde_json::from_str::<String>(&rest[..=end].replace('\t', "\\t"))
                .map_err(|_| "has an unknown escape; use single quotes to keep a backslash")?;
        }
        text = &rest[end + 1..];
    }
}

fn closing_quote(quoted: &str) -> Option<usize> {
    let mut bytes = quoted.bytes().enumerate();
    let (_, quote) = bytes.next()?;
    loop {
        match bytes.next()? {
            (index, byte) if byte == quote => return Some(index),
            (_, b'\\') if quote == b'"' => drop(bytes.next()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<Crontab, LineError> {
        Crontab::parse(text, &TimeZone::UTC)
    }

    fn ids(text: &str) -> Vec<u64> {
        parse(text).unwrap().entries.iter().map(|entry| entry.content_id).collect()
    }

    #[test]
    fn reads_a_file_as_editors_save_it() {
        let clean = parse("A=b c\n0 9 * * 0 echo  '#1' 50%\n").unwrap();
        for text in [
            "\u{feff}A = b c\r\n0 9 * * 7 echo  '#1' 50%\r\n",
            "\tA=\"b c\" # note\r  0\t9  *\u{a0}*\tSun\techo  '#1' 50%",
        ] {
            assert_eq!(parse(text).unwrap(), clean, "{text:?}");
        }
        assert_eq!(ids("@daily run \t"), ids("0 0 * * * run"));
    }

    #[test]
    fn values_join_their_parts() {
        for (text, value) in [
            ("", ""),
            ("a#b", "a"),
            (r#"'a\n#' "\t\u00e9\""$X "#, "a\\n# \té\"$X"),
            ("' a ' # note", " a "),
        ] {
            assert_eq!(parse(&format!("V=old\nV={text}")).unwrap().variables["V"], value);
        }
    }

    #[test]
    fn cron_tz_covers_later_lines_or_its_own() {
        let text = "@daily a\nCRON_TZ=Asia/Tokyo\n@daily b\nTZ=Europe/Paris 0 0 * * * c\n\
                    TZ=Europe/Rome\n@daily d\nCRON_TZ=\n@daily e";
        let crontab = parse(text).unwrap();
        let zones: Vec<_> = crontab.entries.iter().map(Entry::zone_name).collect();
        assert_eq!(zones, ["UTC", "Asia/Tokyo", "Europe/Paris", "Asia/Tokyo", "UTC"]);
        assert_eq!(crontab.variables, [("TZ".into(), "Europe/Rome".into())].into());
    }

    #[test]
    fn a_bad_line_is_named_and_no_value_is_quoted() {
        for (line, problem) in [
            ("* * * * *", "has no command"),
            ("* * * hunter2", "expected five fields"),
            ("0 0 12 * * ? hunter2", "six fields"),
            ("PASSWORD='hunter2", "not closed"),
            (r#"PASSWORD="hunter2\q""#, "unknown escape"),
            ("export PASSWORD=hunter2", "without export"),
            ("CRON_TZ=Mars/Olympus", "not a time zone"),
            ("@reboot hunter2", "@reboot"),
            (&format!("@daily {}", "x".repeat(LONGEST_LINE)), "64 KiB"),
        ] {
            let error = parse(&format!("# comment\r\n\r\n{line}")).unwrap_err().to_string();
            assert!(error.starts_with("line 3: ") && error.contains(problem), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn content_ids_outlast_other_edits_and_releases() {
        let before = ids("@daily a\n@daily a\n@hourly a");
        assert_eq!(ids("@weekly new\nX=1\n@daily a\n@daily a\n@hourly a")[1..], before);
        assert!(before[0] != before[1] && before[0] != before[2]);
        assert_eq!(before[0], 246_199_786_101_540);
    }

    #[test]
    fn the_limit_on_variables_is_exact() {
        let quarter = |name| format!("{name}={}\n", "x".repeat(LARGEST_VARIABLES / 4 - 1));
        let full = ["A", "B", "C", "D"].map(quarter).concat();
        assert_eq!(parse(&full).unwrap().variables.len(), 4);
        assert!(
            parse(&(full + "E=")).unwrap_err().to_string().starts_with("line 5: the variables")
        );
    }

    proptest! {
        #[test]
        fn layout_changes_nothing(
            commands in prop::collection::vec(r##"[a-z$][ -\[\]-~é]{0,20}[a-z"#%]"##, 1..5),
            gap in "[ \t]{1,3}",
            margin in "[ \t]{0,2}",
            end in "\n|\r\n|\r",
            mark in "\u{feff}?",
        ) {
            let write = |gap: &str, margin: &str, end: &str| -> String {
                let line = |command| format!("V{margin}={margin}'a b'{end}{margin}5{gap}4{gap}*{gap}*{gap}sun{gap}{command}{end}");
                commands.iter().map(line).collect()
            };
            let saved = parse(&(mark + &write(&gap, &margin, &end))).unwrap();
            prop_assert_eq!(&saved, &parse(&write(" ", "", "\n")).unwrap());
            prop_assert!(saved.entries.iter().map(|entry| &entry.command).eq(&commands));
        }

        #[test]
        fn any_text_is_read_or_blamed_on_a_line(
            lines in prop::collection::vec(r#"(A=|TZ=|CRON_TZ=UTC|@daily|\* \* \* \* \*)?[ \t'"\\#=*a1é\u{a0}]{0,9}"#, 0..4),
        ) {
            match parse(&lines.join("\n")) {
                Ok(crontab) => prop_assert!(crontab.entries.len() <= lines.len()),
                Err(error) => prop_assert!((1..=lines.len()).contains(&error.line)),
            }
        }

        #[test]
        fn a_json_string_is_read_back(value: String) {
            let text = format!("V={}", serde_json::to_string(&value).unwrap());
            prop_assert_eq!(&parse(&text).unwrap().variables["V"], &value);
        }
    }
}
