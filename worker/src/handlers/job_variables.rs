//! The variables that describe a job to its process.

use super::launch::Launch;
use crate::job::Job;

/// Linux's limit on one argument or `NAME=value`, less the closing NUL.
const LONGEST_STRING: usize = 131_071;

pub const PAYLOAD: &str = "PROCX_PAYLOAD";
pub const JOB_ID: &str = "PROCX_JOB_ID";
pub const JOB_FILE: &str = "PROCX_JOB_FILE";
/// Names a file in which a job may write a result of its own for the result key.
pub const RESULT_FILE: &str = "PROCX_JOB_RESULT_FILE";

/// Whether `name` describes a job, and so is neither a setting nor something to inherit.
pub fn describes_job(name: &str) -> bool {
    [PAYLOAD, "PROCX_ATTEMPT"].contains(&name)
        || name.starts_with("PROCX_JOB_")
        || name.starts_with("PROCX_ATTR_")
}

/// Why `value` cannot be the variable `name`.
pub fn misfit(name: &str, value: &[u8]) -> Option<String> {
    let longest = LONGEST_STRING.saturating_sub(name.len() + 1);
    if value.len() > longest {
        Some(format!("is {} bytes, and {name} holds at most {longest}", value.len()))
    } else {
        value.contains(&0).then(|| format!("has a NUL byte, which {name} cannot hold"))
    }
}

/// Sets all but the payload.
pub fn describe(job: &Job, launch: &mut Launch) {
    launch.set("PROCX_ATTEMPT", job.attempt.to_string());
    let mut set = |name: &str, value: &str| match misfit(name, value.as_bytes()) {
        Some(problem) => tracing::warn!(
            id = job.id.as_str(),
            "a value is left out of the job's variables: it {problem}"
        ),
        None => launch.set(name, value),
    };
    set(JOB_ID, &job.id);
    for (name, value) in &job.attributes {
        let name =
            name.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        set(&format!("PROCX_ATTR_{name}"), value);
        if name == "TRACEPARENT" || name == "TRACESTATE" {
            set(&name, value);
        }
    }
}
