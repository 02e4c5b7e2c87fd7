//! The five fields of a crontab line, adapted to the `cron` crate.
//!
//! That crate wants seconds, numbers Sunday as 1, ANDs the two day fields, and refuses forms such
//! as `thu-5` and `*/60`. So the fields are expanded here, and it is given plain lists of numbers.

use std::{fmt, sync::Arc};

use jiff::Timestamp;

use super::quote;

struct Unit {
    name: &'static str,
    least: u32,
    most: u32,
    words: &'static [&'static str],
}

#[rustfmt::skip]
const UNITS: [Unit; 5] = [
    Unit { name: "minute", least: 0, most: 59, words: &[] },
    Unit { name: "hour", least: 0, most: 23, words: &[] },
    Unit { name: "day", least: 1, most: 31, words: &[] },
    Unit { name: "month", least: 1, most: 12, words: &[
        "january", "february", "march", "april", "may", "june",
        "july", "august", "september", "october", "november", "december",
    ] },
    Unit { name: "weekday", least: 0, most: 6, words: &[
        "sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday",
    ] },
];
const HOUR: usize = 1;
const DAY: usize = 2;
const WEEKDAY: usize = 4;
const SECOND_SUNDAY: u32 = 7;

/// A set of wall-clock minutes. It prints in one form however it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Fields {
    /// One bit for each value.
    sets: [u64; 5],
    /// Neither minute nor hour begins with `*`, and some hour is left out.
    pub is_fixed_time: bool,
    /// Two if day and weekday are both restricted, since either one is then enough.
    alternatives: Arc<[cron::Schedule]>,
}

impl Fields {
    pub fn parse(texts: [&str; 5]) -> Result<Self, String> {
        let mut sets = [0; 5];
        let mut starred = [false; 5];
        for (index, (unit, text)) in UNITS.iter().zip(texts).enumerate() {
            for item in text.split(',') {
                let blame = |why| format!("{} {}: {why}", unit.name, quote(item));
                sets[index] |= unit.read(item).map_err(blame)?;
                starred[index] |= matches!(item, "*" | "?" | "*/1" | "?/1");
            }
        }
        let is_full = |sets: &[u64; 5], index: usize| sets[index] == UNITS[index].all();
        let everyday = |mut sets: [u64; 5], index: usize| {
            sets[index] = UNITS[index].all();
            sets
        };
        let alternatives = if starred[DAY] || starred[WEEKDAY] {
            vec![sets]
        } else if is_full(&sets, DAY) || is_full(&sets, WEEKDAY) {
            sets = everyday(everyday(sets, DAY), WEEKDAY);
            vec![sets]
        } else {
            vec![everyday(sets, DAY), everyday(sets, WEEKDAY)]
        };
        let has_wildcard = texts[..=HOUR].iter().any(|text| text.starts_with(['*', '?']));
        Ok(Self {
            sets,
            is_fixed_time: !has_wildcard && !is_full(&sets, HOUR),
            alternatives: alternatives.into_iter().map(adapt).collect(),
        })
    }

    /// The first match later than `wall`. Both are wall-clock readings, written as if in UTC.
    pub fn next(&self, wall: Timestamp) -> Option<Timestamp> {
        let wall = chrono::DateTime::from_timestamp(wall.as_second().max(0), 0)?;
        let matches = self.alternatives.iter().filter_map(|schedule| schedule.after(&wall).next());
        Timestamp::from_second(matches.min()?.timestamp()).ok()
    }
}

fn adapt(sets: [u64; 5]) -> cron::Schedule {
    let mut expression = String::from("0");
    for (index, (unit, set)) in UNITS.iter().zip(sets).enumerate() {
        let shift = u32::from(index == WEEKDAY);
        let list = || unit.values(set).map(|value| (value + shift).to_string()).collect::<Vec<_>>();
        expression += " ";
        expression += &if set == unit.all() { "*".into() } else { list().join(",") };
    }
    expression.parse().expect("the lists hold numbers within range")
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<_> =
            UNITS.iter().zip(self.sets).map(|(unit, set)| unit.write(set)).collect();
        f.write_str(&texts.join(" "))
    }
}

impl Unit {
    fn all(&self) -> u64 {
        bits(self.least, self.most, 1)
    }

    fn values(&self, set: u64) -> impl Iterator<Item = u32> {
        (self.least..=self.most).filter(move |value| set & (1 << value) != 0)
    }

    fn is_weekday(&self) -> bool {
        self.name == UNITS[WEEKDAY].name
    }

    /// Reads one item of a list.
    fn read(&self, item: &str) -> Result<u64, String> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => {
                let step = step.parse().ok().filter(|step| *step > 0);
                (range, Some(step.ok_or("a step is a number from 1")?))
            }
            None => (item, None),
        };
        let (first, last) = match range.split_once('-') {
            _ if matches!(range, "*" | "?") => (self.least, self.most),
            Some((first, last)) => match (self.value(first)?, self.value(last)?) {
                (first @ 1.., 0) if self.is_weekday() => (first, SECOND_SUNDAY),
                ends => ends,
            },
            None => {
                let first = self.value(range)?;
                (first, if step.is_some() { self.most.max(first) } else { first })
            }
        };
        if first > last {
            return Err("a range runs from low to high; write two ranges".into());
        }
        let set = bits(first, last, step.unwrap_or(1));
        Ok(if self.is_weekday() { (set | set >> SECOND_SUNDAY) & self.all() } else { set })
    }

    fn value(&self, text: &str) -> Result<u32, String> {
        let most = if self.is_weekday() { SECOND_SUNDAY } else { self.most };
        let lower = text.to_ascii_lowercase();
        let named = self.words.iter().position(|word| lower.len() >= 3 && word.starts_with(&lower));
        let value = named.map(|index| index as u32 + self.least).or(text.parse().ok());
        value.filter(|value| (self.least..=most).contains(value)).ok_or_else(|| {
            let name = self.words.first().map(|word| format!(" or a name such as {}", &word[..3]));
            format!("expected a number from {} to {most}{}", self.least, name.unwrap_or_default())
        })
    }

    fn write(&self, set: u64) -> String {
        let values: Vec<_> = self.values(set).collect();
        if set == self.all() {
            return "*".into();
        }
        if let [first, second, _, ..] = values[..]
            && set == bits(self.least, self.most, (second - first) as usize)
        {
            return format!("*/{}", second - first);
        }
        let runs = values.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        runs.collect::<Vec<_>>().join(",")
    }
}

fn bits(first: u32, last: u32, step: usize) -> u64 {
    (first..=last).step_by(step).fold(0, |set, value| set | 1 << value)
}
