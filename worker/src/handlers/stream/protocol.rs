//! The lines that pass between the worker and a process.

use std::{borrow::Cow, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    dead_letter::json_payload,
    handler::{LARGEST_RESULT, Outcome, Output, Task},
    handlers::{exec::oversized_result, process::excerpt},
    job::{Attributes, Failure},
};

/// The longest line that a process may write: room for the largest result, escaped.
pub const LONGEST_LINE: usize = 2 * LARGEST_RESULT;
const LONGEST_DELAY: f64 = 86_400.0;

#[derive(Serialize)]
struct JobLine<'a> {
    id: &'a str,
    attempt: u32,
    #[serde(flatten, serialize_with = "json_payload::serialize")]
    payload: &'a Bytes,
    attributes: &'a Attributes,
}

pub fn write_job(out: &mut Vec<u8>, id: &str, task: &Task) {
    let line = JobLine {
        id,
        attempt: task.job.attempt,
        payload: &task.payload,
        attributes: &task.job.attributes,
    };
    serde_json::to_writer(&mut *out, &line).expect("a job is plain data");
    out.push(b'\n');
}

/// The optional members take any type, so that a slip in one cannot turn an answer into a log line.
#[derive(Deserialize)]
pub struct Answer<'a> {
    #[serde(borrow)]
    pub id: Cow<'a, str>,
    ok: bool,
    result: Option<&'a RawValue>,
    result_base64: Option<&'a RawValue>,
    stored_result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
    fatal: Option<&'a RawValue>,
    retry_after: Option<&'a RawValue>,
}

impl<'a> Answer<'a> {
    pub fn read(line: &'a [u8]) -> Option<Self> {
        // A struct would also be read from an array.
        line.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(line).ok())?
    }

    pub fn outcome(&self, wants_results: bool) -> Outcome {
        if self.ok {
            return if wants_results { self.success() } else { Outcome::Done(Output::default()) };
        }
        let error = self
            .error
            .map_or_else(|| "the program gave no error".into(), |error| excerpt(&text(error)));
        match self.retry_after.and_then(|seconds| seconds.get().parse::<f64>().ok()) {
            _ if self.fatal.is_some_and(|fatal| fatal.get() == "true") => {
                Outcome::Fatal(Failure::new(error))
            }
            Some(seconds) => {
                Outcome::Deferred(Some(Duration::from_secs_f64(seconds.clamp(0.0, LONGEST_DELAY))))
            }
            None => Outcome::Failed(Failure::new(error)),
        }
    }

    fn success(&self) -> Outcome {
        let result = match self.result_base64.map(|encoded| BASE64_STANDARD.decode(text(encoded))) {
            Some(Ok(bytes)) => bytes.into(),
            Some(Err(_)) => return Outcome::Failed(Failure::new("result_base64 is not base64")),
            None => self.result.map(text).unwrap_or_default(),
        };
        let stored = self.stored_result.map(text);
        if result.len().max(stored.as_ref().map_or(0, Bytes::len)) > LARGEST_RESULT {
            return oversized_result();
        }
        Outcome::Done(Output { result, stored })
    }
}

/// A string's text, or any other value's JSON.
fn text(value: &RawValue) -> Bytes {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned()).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_optional_member_can_hide_an_answer_or_turn_a_failure_into_success(
            ok: bool,
            member in "result|result_base64|stored_result|error|fatal|retry_after|other",
            value in r#"null|true|\[\]|\{\}|"\w{0,4}"|-?[1-9]\.[0-9](e-?[0-9]{1,3})?"#,
        ) {
            let line = format!(r#"{{"id":"7","ok":{ok},"{member}":{value}}}"#);
            let answer = Answer::read(line.as_bytes()).unwrap();
            prop_assert_eq!(matches!(answer.outcome(false), Outcome::Done(_)), ok);
            prop_assert!(ok || !matches!(answer.outcome(true), Outcome::Done(_)));
        }
    }
}
