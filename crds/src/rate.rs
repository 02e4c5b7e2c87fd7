use std::{borrow::Cow, num::NonZeroU32, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A number of jobs a second, minute or hour, written as `50/s`, `10/m` or `3/h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    jobs: NonZeroU32,
    period: Period,
}

type Period = (&'static str, u64);

const PERIODS: [Period; 3] = [("s", 1), ("m", 60), ("h", 3600)];

impl Rate {
    /// The time between two starts.
    pub fn interval(self) -> Duration {
        Duration::from_secs(self.period.1) / self.jobs.get()
    }
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (jobs, unit) = text.split_once('/').unwrap_or((&text, "s"));
        let period = PERIODS.into_iter().find(|(name, _)| *name == unit);
        match (jobs.parse(), period) {
            (Ok(jobs), Some(period)) => Ok(Self { jobs, period }),
            _ => Err(format!("{text:?} is not a rate such as 50/s, 10/m or 3/h")),
        }
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        format!("{}/{}", rate.jobs, rate.period.0)
    }
}

impl JsonSchema for Rate {
    fn schema_name() -> Cow<'static, str> {
        "Rate".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^[1-9][0-9]{0,8}/[smh]$", "x-value": "N/s"})
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn reads_all_that_the_schema_admits(text in "[1-9][0-9]{0,8}/[smh]") {
            let rate = Rate::try_from(text.clone()).unwrap();
            prop_assert!(rate.interval() > Duration::ZERO);
            prop_assert_eq!(String::from(rate), text);
        }
    }
}
