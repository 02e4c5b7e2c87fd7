//! A crontab as Kubernetes CronJobs.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Crontab, Entry, Schedule};

/// A crontab with more distinct schedules is better served by one process.
pub const MOST_CRON_JOBS: usize = 50;

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// Long enough for a date to fall on every weekday, so that a feed does not change mode by itself.
const DAYS_FORESEEN: i32 = 12 * 366;

/// One CronJob: the entries that share a schedule and a zone.
#[derive(Clone, Debug, PartialEq)]
pub struct CronJobPlan {
    /// It may be `@every D`, which [`Crontab::cron_job_obstacle`] objects to.
    pub schedule: Schedule,
    pub time_zone: String,
    /// Those entries and every variable. It gives the messages that the whole crontab would.
    pub crontab: String,
}

impl Crontab {
    /// Its CronJobs, in an order that does not depend on the order of lines.
    pub fn cron_jobs(&self) -> Vec<CronJobPlan> {
        let variable = |(name, value)| format!("{name}={}\n", serde_json::json!(value));
        let variables: String = self.variables.iter().map(variable).collect();
        let plan = |((schedule, zone), entries): ((String, &str), Vec<&Entry>)| {
            let line = |entry: &Entry| match entry.names_zone {
                true => format!("CRON_TZ={zone} {schedule} {}\n", entry.command),
                false => format!("{schedule} {}\n", entry.command),
            };
            let crontab = entries.iter().copied().map(line).collect::<String>() + &variables;
            CronJobPlan { schedule: entries[0].schedule.clone(), time_zone: zone.into(), crontab }
        };
        self.by_schedule().into_iter().map(plan).collect()
    }

    /// Why CronJobs would not give this crontab's ticks, if they would not.
    pub fn cron_job_obstacle(&self, now: Timestamp) -> Option<String> {
        let schedules = self.by_schedule().len();
        if schedules > MOST_CRON_JOBS {
            return Some(format!("it has {schedules} schedules, over {MOST_CRON_JOBS}"));
        }
        self.entries.iter().find_map(|entry @ Entry { line, schedule, zone, .. }| {
            if schedule.is_interval() {
                return Some(format!("line {line} uses @every"));
            }
            schedule.disturbance(now - DAY, now + DAY * DAYS_FORESEEN, zone)?;
            let zone = entry.zone_name();
            Some(format!("line {line} has a time that a clock change in {zone} skips or repeats"))
        })
    }

    fn by_schedule(&self) -> BTreeMap<(String, &str), Vec<&Entry>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for entry in &self.entries {
            groups.entry((entry.schedule.to_string(), entry.zone_name())).or_default().push(entry);
        }
        groups
    }
}

/// The tick that a CronJob made this Job for: its name ends in that time, in minutes. A Job made by
/// hand has none, even if its name ends in a number such as a date.
pub fn scheduled_time(job_name: &str, now: Timestamp) -> Option<Timestamp> {
    let minutes: u32 = job_name.rsplit_once('-')?.1.parse().ok()?;
    let time = Timestamp::from_second(i64::from(minutes) * 60).ok()?;
    (now - DAY * 400..now + DAY).contains(&time).then_some(time)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crontab::time_zone;

    fn parse(text: &str) -> Crontab {
        Crontab::parse(text, &time_zone("Europe/Berlin").unwrap()).unwrap()
    }

    fn now() -> Timestamp {
        "2030-05-01T00:00Z".parse().unwrap()
    }

    #[test]
    fn each_cron_job_keeps_its_entries_ids_and_the_variables() {
        let whole = parse(
            "@daily a\nV='x \"y\" #'\n0 0 * * 0-7 a\n@hourly b\nCRON_TZ=Europe/Berlin\n@daily a\n\
             CRON_TZ=Asia/Tokyo\n@daily a",
        );
        let plans = whole.cron_jobs();
        let keys: Vec<_> =
            plans.iter().map(|it| format!("{} {}", it.schedule, it.time_zone)).collect();
        assert_eq!(
            keys,
            ["0 * * * * Europe/Berlin", "0 0 * * * Asia/Tokyo", "0 0 * * * Europe/Berlin"]
        );
        let parts: Vec<_> = plans.iter().map(|plan| parse(&plan.crontab)).collect();
        assert!(parts.iter().all(|part| part.variables == whole.variables));
        let ids = |crontabs: &[Crontab]| -> BTreeMap<_, _> {
            let entries = crontabs.iter().flat_map(|crontab| &crontab.entries);
            entries.map(|entry| (entry.content_id, entry.command.clone())).collect()
        };
        assert_eq!(ids(&parts).len(), 5);
        assert_eq!(ids(&parts), ids(&[whole]));
    }

    #[test]
    fn says_why_cron_jobs_would_be_wrong() {
        let obstacle = |text: &str| parse(text).cron_job_obstacle(now());
        for text in
            ["0 3 * * *", "59 1 * * *", "30 2 * * 1-6", "*/5 * * * *", "CRON_TZ=UTC 0 2 * * *"]
        {
            assert_eq!(obstacle(&format!("{text} run")), None, "{text}");
        }
        assert!(obstacle("@daily a\n0 2 * * * b").unwrap().starts_with("line 2 has a time"));
        assert!(obstacle("59 2 25 10 * b").is_some());
        assert_eq!(obstacle("@every 5m run").unwrap(), "line 1 uses @every");
        let many = |count| (0..count).map(|n| format!("{n} 9 * * * run\n")).collect::<String>();
        assert_eq!(obstacle(&many(50)), None);
        assert_eq!(obstacle(&many(51)).unwrap(), "it has 51 schedules, over 50");
    }

    #[test]
    fn only_a_cron_jobs_own_suffix_is_a_time() {
        let name = format!("reports-4f2a-{}", now().as_second() / 60 - 90);
        assert_eq!(scheduled_time(&name, now()), "2030-04-30T22:30Z".parse().ok());
        for name in ["manual", "manual-1", "manual-20300501", "manual-1903824000"] {
            assert_eq!(scheduled_time(name, now()), None, "{name}");
        }
    }
}
