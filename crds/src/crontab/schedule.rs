//! When an entry fires.

use std::{fmt, str::FromStr};

use jiff::{
    SignedDuration, Timestamp,
    tz::{AmbiguousOffset, Offset, TimeZone},
};

use super::{fields::Fields, quote};
use crate::{Span, flags::nearest};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

const DESCRIPTORS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

/// Five fields, a descriptor such as `@daily`, or `@every D`. It prints as five fields of numbers,
/// which Kubernetes reads the same way, or as `@every D`.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule(Rule);

#[derive(Clone, Debug, PartialEq)]
enum Rule {
    Calendar(Fields),
    /// Seconds. Counted from the Unix epoch, so that feeders agree whenever they started.
    Every(i64),
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["@every", period] => match period.parse::<Span>()?.0 {
                period if period.is_zero() || period.subsec_nanos() != 0 => {
                    Err("@every takes whole seconds, at least 1s".into())
                }
                period => Ok(Self(Rule::Every(period.as_secs() as i64))),
            },
            ["@every"] => Err("@every needs a duration such as 30s or 1h30m".into()),
            ["@reboot"] => Err("@reboot names no time that feeders could agree on".into()),
            [word] if word.starts_with('@') => {
                match DESCRIPTORS.iter().find(|(name, _)| *name == word) {
                    Some((_, fields)) => fields.parse(),
                    None => Err(unknown_descriptor(word)),
                }
            }
            [minute, hour, day, month, weekday] => {
                Ok(Self(Rule::Calendar(Fields::parse([minute, hour, day, month, weekday])?)))
            }
            _ => Err("expected five fields and a command, or NAME=value".into()),
        }
    }
}

fn unknown_descriptor(word: &str) -> String {
    let names = || DESCRIPTORS.iter().map(|(name, _)| *name).chain(["@every"]);
    match nearest(word, names()) {
        Some(name) => format!("there is no {}; did you mean {name}?", quote(word)),
        None => format!("{} is not one of {}", quote(word), names().collect::<Vec<_>>().join(", ")),
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Rule::Calendar(fields) => fields.fmt(f),
            Rule::Every(seconds) => write!(f, "@every {}", Span::secs(*seconds as u64)),
        }
    }
}

impl Schedule {
    /// The first tick later than `after`; none for a date that never comes.
    ///
    /// A fixed time that a clock change skips fires at the change, and one that it repeats fires
    /// the first time. Other schedules fire whenever the wall clock shows one of their minutes.
    pub fn next(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match &self.0 {
            Rule::Every(period) => {
                Timestamp::from_second((after.as_second().div_euclid(*period) + 1) * period).ok()
            }
            Rule::Calendar(fields) if fields.is_fixed_time => next_once(fields, after, zone),
            Rule::Calendar(fields) => next_shown(fields, after, zone),
        }
    }

    /// The last tick later than `after` and no later than `until`.
    pub fn last(&self, after: Timestamp, until: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let next = |after| self.next(after, zone).filter(|tick| *tick <= until);
        // Bisects: no tick lies in (limit, until].
        let (mut last, mut limit) = (next(after)?, until);
        while let Some(later) = next(last) {
            let middle = later + limit.duration_since(later) / 2;
            (last, limit) = next(middle).map_or((later, middle), |tick| (tick, limit));
        }
        Some(last)
    }

    pub fn is_interval(&self) -> bool {
        matches!(self.0, Rule::Every(_))
    }

    /// The first clock change within the period that skips or repeats one of its fixed times.
    pub(super) fn disturbance(
        &self,
        after: Timestamp,
        until: Timestamp,
        zone: &TimeZone,
    ) -> Option<Timestamp> {
        let Rule::Calendar(fields @ Fields { is_fixed_time: true, .. }) = &self.0 else {
            return None;
        };
        let changes = zone.following(after).map(|change| change.timestamp());
        changes.take_while(|change| *change <= until).find(|change| {
            let old = wall_clock(*change, zone.to_offset(*change - SECOND));
            let new = wall_clock(*change, zone.to_offset(*change));
            fields.next(old.min(new) - SECOND).is_some_and(|wall| wall < old.max(new))
        })
    }
}

fn next_once(fields: &Fields, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let mut wall = wall_clock(after, zone.to_offset(after));
    loop {
        wall = fields.next(wall)?;
        let tick = match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(wall)).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Fold { before: offset, .. } => instant(wall, offset),
            AmbiguousOffset::Gap { after: offset, .. } => {
                zone.following(instant(wall, offset)).next()?.timestamp()
            }
        };
        if tick > after {
            return Some(tick);
        }
    }
}

fn next_shown(fields: &Fields, mut after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let mut offset = zone.to_offset(after);
    for change in zone.following(after) {
        match fields.next(wall_clock(after, offset)).map(|wall| instant(wall, offset))? {
            tick if tick < change.timestamp() => return Some(tick),
            _ => (after, offset) = (change.timestamp() - SECOND, change.offset()),
        }
    }
    fields.next(wall_clock(after, offset)).map(|wall| instant(wall, offset))
}

fn wall_clock(time: Timestamp, offset: Offset) -> Timestamp {
    time.checked_add(offset.duration_since(Offset::UTC)).unwrap_or(time)
}

fn instant(wall: Timestamp, offset: Offset) -> Timestamp {
    wall - offset.duration_since(Offset::UTC)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::crontab::time_zone;

    fn ticks(schedule: &str, zone: &str, after: &str, count: usize) -> String {
        let (schedule, zone) = (schedule.parse::<Schedule>().unwrap(), time_zone(zone).unwrap());
        let next = |time: &Timestamp| schedule.next(*time, &zone);
        let ticks = std::iter::successors(next(&after.parse().unwrap()), next).take(count);
        ticks.map(|tick| tick.strftime("%m-%dT%H:%M").to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn days_and_weekdays_are_alternatives_unless_one_is_a_star() {
        let ticks = |schedule| ticks(schedule, "UTC", "2030-05-01T12:00Z", 3);
        assert_eq!(ticks("0 6 4 * thu"), "05-02T06:00 05-04T06:00 05-09T06:00");
        assert_eq!(ticks("0 6 * * thu"), "05-02T06:00 05-09T06:00 05-16T06:00");
        assert_eq!(ticks("0 6 1-31 * thu"), "05-02T06:00 05-03T06:00 05-04T06:00");
        assert_eq!(ticks("0 6 */10 * 7"), "05-05T06:00 05-11T06:00 05-12T06:00");
        assert_eq!(ticks("0 0 30 feb *"), "");
    }

    #[test]
    fn a_fixed_time_fires_once_when_clocks_go_back() {
        let ticks = |schedule, after| ticks(schedule, "Europe/Berlin", after, 2);
        assert_eq!(ticks("30 2 * * *", "2026-10-24T12:00Z"), "10-25T00:30 10-26T01:30");
        assert_eq!(ticks("30 2 * * *", "2026-10-25T01:10Z"), "10-26T01:30 10-27T01:30");
        assert_eq!(ticks("30 * * * *", "2026-10-25T00:00Z"), "10-25T00:30 10-25T01:30");
    }

    #[test]
    fn a_fixed_time_fires_at_the_change_when_clocks_go_forward() {
        let ticks = |schedule| ticks(schedule, "America/New_York", "2027-03-14T06:45Z", 2);
        assert_eq!(ticks("30 2 * * *"), "03-14T07:00 03-15T06:30");
        assert_eq!(ticks("0,30 2 * * *"), "03-14T07:00 03-15T06:00");
        assert_eq!(ticks("30 * * * *"), "03-14T07:30 03-14T08:30");
    }

    #[test]
    fn intervals_count_from_the_epoch() {
        let ticks = ticks("@every 1h30m", "Asia/Tokyo", "2030-05-01T00:10Z", 2);
        assert_eq!(ticks, "05-01T01:30 05-01T03:00");
    }

    #[test]
    fn prints_one_form_for_each_set_of_times() {
        for (text, form) in [
            ("@Daily", "0 0 * * *"),
            ("0,15,30,45 09-17 ? JAN,feb mon-5", "*/15 9-17 * 1-2 1-5"),
            ("*/60 0 * * fri-sun", "0 0 * * 0,5-6"),
            ("5/20 0 * * 0-7", "5,25,45 0 * * *"),
            ("@every 90s", "@every 1m30s"),
        ] {
            assert_eq!(text.parse::<Schedule>().unwrap().to_string(), form);
        }
    }

    #[test]
    fn errors_name_the_field() {
        for (text, problem) in [
            ("61 * * * *", r#"minute "61": expected a number from 0 to 59"#),
            ("* 22-2 * * *", "from low to high"),
            ("* * L * *", r#"day "l""#),
            ("* * * * 1,,2", "weekday"),
            ("* * * */0 *", "a step"),
            ("@dialy", "did you mean @daily"),
            ("@every 500ms", "whole seconds"),
        ] {
            let error = text.parse::<Schedule>().unwrap_err();
            assert!(error.contains(problem), "{text}: {error}");
        }
    }

    fn field(least: u32, most: u32) -> impl Strategy<Value = String> {
        let item = (least..=most, least..=most, 1..9u32, 0..5).prop_map(|(a, b, step, form)| {
            let (a, b) = (a.min(b), a.max(b));
            let forms = [format!("{a}"), format!("{a}-{b}"), format!("{a}-{b}/{step}")];
            forms.into_iter().chain([format!("*/{step}"), "*".into()]).nth(form as usize).unwrap()
        });
        prop::collection::vec(item, 1..3).prop_map(|items| items.join(","))
    }

    fn any_schedule() -> impl Strategy<Value = Schedule> {
        [field(0, 59), field(0, 23), field(1, 31), field(1, 12), field(0, 7)]
            .prop_map(|fields| fields.join(" ").parse().unwrap())
    }

    fn any_zone() -> impl Strategy<Value = TimeZone> {
        let names = &["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"][..];
        prop::sample::select(names).prop_map(|name| time_zone(name).unwrap())
    }

    fn any_time() -> impl Strategy<Value = Timestamp> {
        (1_700_000_000..2_000_000_000i64).prop_map(|time| Timestamp::from_second(time).unwrap())
    }

    proptest! {
        #[test]
        fn any_text_is_read_or_refused(text in r"([0-9*?/,@a-z-]{1,6} ){0,5}\PC{0,4}") {
            if let Ok(schedule) = text.parse::<Schedule>() {
                prop_assert!(schedule.to_string().parse::<Schedule>().is_ok());
            }
        }

        #[test]
        fn the_printed_form_has_the_same_ticks(schedule in any_schedule(), time in any_time()) {
            let printed: Schedule = schedule.to_string().parse().unwrap();
            prop_assert_eq!(printed.to_string(), schedule.to_string());
            prop_assert_eq!(printed.next(time, &TimeZone::UTC), schedule.next(time, &TimeZone::UTC));
        }

        #[test]
        fn ticks_do_not_depend_on_when_one_asks(
            schedule in any_schedule(), zone in any_zone(), time in any_time(), part in 1..100,
        ) {
            let time = zone.following(time).next().map_or(time, |it| it.timestamp() - SECOND * 5000);
            if let Some(tick) = schedule.next(time, &zone) {
                prop_assert!(tick > time);
                let between = time + tick.duration_since(time) / 100 * part;
                prop_assert_eq!(schedule.next(between, &zone), Some(tick));
            }
        }

        #[test]
        fn the_last_tick_is_the_last(schedule in any_schedule(), zone in any_zone(), time in any_time()) {
            let until = time + SECOND * 40_000;
            let next = |time: &Timestamp| schedule.next(*time, &zone).filter(|tick| *tick <= until);
            let last = std::iter::successors(next(&time), next).last();
            prop_assert_eq!(schedule.last(time, until, &zone), last);
        }

        #[test]
        fn a_daily_time_fires_once_a_day_around_a_clock_change(
            minute in 0..60, hour in 0..5, zone in any_zone(), time in any_time(),
        ) {
            let schedule: Schedule = format!("{minute} {hour} * * *").parse().unwrap();
            let change = zone.following(time).next().map_or(time, |change| change.timestamp());
            let next = |time: &Timestamp| schedule.next(*time, &zone);
            let ticks = std::iter::successors(next(&(change - SECOND * 200_000)), next).take(5);
            let dates: Vec<_> = ticks.map(|tick| zone.to_datetime(tick).date()).collect();
            prop_assert!(dates.windows(2).all(|pair| pair[0].tomorrow().unwrap() == pair[1]));
        }
    }
}
