use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TlsFiles;
use crate::Secret;

/// How to reach NATS.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NatsConnection {
    /// One or more URLs, separated by commas; nats://localhost:4222 if not given.
    #[schemars(extend("x-server" = true))]
    pub url: Option<Secret>,
    /// The user name.
    pub username: Option<String>,
    /// The user's password.
    pub password: Option<Secret>,
    /// An authentication token.
    pub token: Option<Secret>,
    /// A credentials file, with a user's JWT and seed.
    #[schemars(extend("x-value" = "PATH"))]
    pub creds_file: Option<String>,
    /// A file with a user's JWT. Its seed is in the NKey file.
    #[schemars(extend("x-value" = "PATH"))]
    pub jwt_file: Option<String>,
    /// A file with an NKey seed.
    #[schemars(extend("x-value" = "PATH"))]
    pub nkey_file: Option<String>,
    /// Insist on TLS. A tls:// URL or any of the TLS files implies it.
    #[serde(default)]
    pub enable_tls: bool,
    #[serde(flatten)]
    pub tls: TlsFiles,
}

/// A subject of a NATS JetStream stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.jwtFile) || has(self.nkeyFile)",
    "message": "jwtFile needs nkeyFile",
}]))]
pub struct Nats {
    #[serde(flatten)]
    pub connection: NatsConnection,
    /// The subject. A source's may have wildcards. If no stream holds it, a work-queue stream is
    /// made.
    #[schemars(length(min = 1, max = 200))]
    pub subject: String,
    /// The durable pull consumer that workers share. A missing one is made. The default is named
    /// after the subject.
    #[schemars(length(min = 1, max = 200))]
    pub queue_group: Option<String>,
}
