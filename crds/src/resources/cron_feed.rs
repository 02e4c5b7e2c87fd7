use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    PodSettings, Progress, Worker,
    schema::{Column, Rule},
};
use crate::{
    Endpoint,
    flags::{Variable, variables},
    settings::{FeedSettings, LogSettings, WireSettings, defaults},
};

/// A crontab, and the queue that gets its messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "procx.dev",
    version = "v1alpha1",
    kind = "CronFeed",
    namespaced,
    status = "CronFeedStatus",
    doc = "Sends a message to a queue at each tick of each entry of a crontab."
)]
#[serde(rename_all = "camelCase")]
pub struct CronFeedSpec {
    #[serde(flatten)]
    pub feed: FeedSettings,
    /// Where the messages go.
    pub target: Endpoint,
    /// Send nothing for now.
    #[serde(default)]
    pub suspend: bool,
    /// What sends the messages. Without it, CronJobs wherever they give the right ticks.
    pub mode: Option<FeedMode>,
    #[serde(flatten)]
    pub wire: WireSettings,
    #[serde(flatten)]
    pub log: LogSettings,
    #[serde(flatten)]
    pub pod: PodSettings,
    /// The procx that runs in the pods.
    #[serde(default = "defaults::<Worker>")]
    pub worker: Worker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FeedMode {
    CronJobs,
    Deployment,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CronFeedStatus {
    #[serde(flatten)]
    pub progress: Progress,
    /// What sends the messages.
    pub mode: Option<FeedMode>,
    /// Why that is so.
    pub mode_reason: Option<String>,
    /// The number of scheduled commands.
    pub entries: Option<u64>,
    /// The latest tick that was sent, or that a Job was started for.
    pub last_run: Option<Time>,
    /// The next tick of any entry.
    pub next_run: Option<Time>,
    /// Ticks that a Deployment's pod has left out under the catch-up rule.
    pub skipped_ticks: Option<u64>,
    /// The line that keeps the crontab from being used.
    pub bad_line: Option<u64>,
}

impl CronFeedSpec {
    /// The variables that give `procx feed` these settings.
    pub fn variables(&self) -> Vec<Variable> {
        let target = self.target.variables("");
        [target, variables(&self.feed), variables(&self.wire), variables(&self.log)].concat()
    }
}

pub(super) const COLUMNS: &[Column] = &[
    ("Mode", "string", ".status.mode"),
    ("Entries", "integer", ".status.entries"),
    ("Last", "date", ".status.lastRun"),
    ("Next", "string", ".status.nextRun"),
];

pub(super) const RULES: &[Rule] = &[
    Rule {
        field: ".crontab",
        holds: "[has(self.crontab), has(self.url), has(self.secretUrl)].exists_one(given, given)",
        message: "give exactly one of crontab, url and secretUrl",
    },
    Rule {
        field: ".url",
        holds: "!has(self.url) || self.url.matches('^(https?|s3)://[^/@]+(/|$)')",
        message: "must be an http, https or s3 URL; one with a password belongs in secretUrl",
    },
    Rule {
        field: ".mode",
        holds: "has(self.crontab) || !has(self.mode) || self.mode != 'CronJobs'",
        message: "only an inline crontab can become CronJobs",
    },
];
