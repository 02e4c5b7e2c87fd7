use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::{Secret, Span};

/// A crontab and its messages.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FeedSettings {
    /// The crontab itself.
    #[schemars(length(min = 1, max = 100_000), extend("x-flag" = "crontab-text"))]
    pub crontab: Option<String>,
    /// Where the crontab is: an http, https or s3 URL.
    #[schemars(length(min = 1, max = 2048), extend("x-flag" = "crontab-url", "x-value" = "URL"))]
    pub url: Option<String>,
    /// The same, for a URL that holds a credential.
    #[schemars(extend("x-flag" = "crontab-secret-url"))]
    pub secret_url: Option<Secret>,
    /// A template in Go's syntax that gives each message as a JSON object.
    #[schemars(length(min = 1, max = 100_000), extend("x-flag" = "template-text"))]
    pub template: Option<String>,
    /// The zone of entries that no CRON_TZ covers, such as Europe/Berlin. The default is the
    /// process's own, which in a pod is UTC.
    #[schemars(length(min = 1, max = 64), extend("x-value" = "ZONE"))]
    pub time_zone: Option<String>,
    /// How often the crontab and the template file are read again; 0s is never.
    #[serde_inline_default(Span::secs(60))]
    pub check_interval: Span,
    /// Missed ticks this recent are all sent; of older ones, only each entry's latest. Keep it
    /// below the time for which the sink deduplicates.
    #[serde_inline_default(Span::secs(240))]
    pub catch_up: Span,
}

/// How one `procx feed` process runs. In a pod the operator chooses these.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FeederSettings {
    /// Short for -driver aws-sqs -aws-sqs-queue-url URL.
    #[schemars(extend("x-value" = "URL"))]
    pub queue_url: Option<String>,
    /// A file that holds the message template.
    #[schemars(extend("x-value" = "PATH"))]
    pub message_template: Option<String>,
    /// Send exactly what sqsjfr sends, so that the two can feed one queue: entry_id 0, one group.
    #[serde(default)]
    pub sqsjfr_compat: bool,
    /// Take entry ids from content, and deduplicate by this name, the entry and the time, so that
    /// feeders agree while a crontab is edited.
    #[schemars(extend("x-value" = "NAME"))]
    pub feed_name: Option<String>,
    /// A file in which to note how far ticks were sent, so that a restart resumes exactly there.
    #[schemars(extend("x-value" = "PATH"))]
    pub state_file: Option<String>,
    /// Never send a tick earlier than this RFC 3339 time.
    #[schemars(extend("x-value" = "TIME"))]
    pub not_before: Option<String>,
    /// Send every entry once and exit, as the Kubernetes Job of this name. The time is the one in
    /// a CronJob's suffix, or else now.
    #[schemars(extend("x-value" = "NAME"))]
    pub kubernetes_job: Option<String>,
    /// That Job's uid, which tells a retry of a Job made by hand from a new one.
    pub kubernetes_job_uid: Option<String>,
    /// The port of /stats/metrics; 0 is none. The default is 8061, if that is free.
    pub stats_port: Option<u16>,
    /// The address on which that port opens.
    #[serde_inline_default("127.0.0.1".into())]
    #[schemars(extend("x-value" = "HOST"))]
    pub stats_host: String,
    /// Check everything, show each entry's next times and message, and send nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// With -dry-run: print one JSON object for each entry.
    #[serde(default)]
    pub json: bool,
    /// With -dry-run: how many times to show.
    #[serde_inline_default(3)]
    #[schemars(range(min = 1, max = 10_000))]
    pub next: u32,
    /// With -dry-run: show times later than this RFC 3339 time, not than now.
    #[schemars(extend("x-value" = "TIME"))]
    pub after: Option<String>,
}
