use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::Span;

/// How a job reaches the program.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HandlerSettings {
    /// exec starts a process for each job, stream feeds JSON lines to long-lived processes, http
    /// posts to a server, and command runs a cron message's command in a shell.
    #[serde(default)]
    pub handler: HandlerKind,
    /// Programs running at once.
    #[serde_inline_default(1)]
    #[schemars(range(min = 1, max = 10_000))]
    pub concurrency: u32,
    /// Stop a job that runs longer than this: TERM to its process group, then KILL.
    pub timeout: Option<Span>,
    /// Exit codes that make a job a dead letter without a retry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 255), inner(range(min = 1, max = 255)))]
    pub fatal_exit_codes: Vec<u8>,
    /// Exit codes that put a job off without charging an attempt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 255), inner(range(min = 1, max = 255)))]
    pub defer_exit_codes: Vec<u8>,
    /// Sent to running jobs as soon as the worker is told to stop, so that they can checkpoint.
    pub stop_signal: Option<StopSignal>,
    /// Add the payload to the program's arguments.
    #[serde(default)]
    pub pass_work_as_arg: bool,
    /// Give the payload on standard input.
    #[serde(default)]
    pub pass_work_as_stdin: bool,
    /// Write the payload to this file, named in PROCX_JOB_FILE. Jobs that run at once get a file
    /// each, beside it.
    #[schemars(extend("x-value" = "PATH"))]
    pub payload_file: Option<String>,
    /// Leave the payload file in place after the job.
    #[serde(default)]
    pub keep_payload_file: bool,
    /// With the stream handler: jobs that each process is given at a time.
    #[serde_inline_default(1)]
    #[schemars(range(min = 1, max = 10_000))]
    pub pipeline: u32,
    /// With the stream handler: replace a process after this many jobs.
    #[schemars(range(min = 1))]
    pub recycle_after: Option<u32>,
    /// With the http handler: where jobs are posted.
    #[schemars(extend("x-value" = "URL"))]
    pub http_url: Option<String>,
}

impl HandlerSettings {
    /// The jobs that one worker runs at once.
    pub fn slots(&self) -> u32 {
        let depth = if self.handler == HandlerKind::Stream { self.pipeline } else { 1 };
        self.concurrency.saturating_mul(depth)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HandlerKind {
    #[default]
    Exec,
    Stream,
    Http,
    Command,
}

/// A signal, with or without SIG before its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[schemars(extend("x-value" = "SIGNAL", "enum" = [
    "TERM", "INT", "HUP", "QUIT", "USR1", "USR2",
    "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2",
]))]
pub enum StopSignal {
    #[serde(alias = "SIGTERM")]
    Term,
    #[serde(alias = "SIGINT")]
    Int,
    #[serde(alias = "SIGHUP")]
    Hup,
    #[serde(alias = "SIGQUIT")]
    Quit,
    #[serde(alias = "SIGUSR1")]
    Usr1,
    #[serde(alias = "SIGUSR2")]
    Usr2,
}
