use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::{Duplicates, TlsFiles};
use crate::Secret;

/// A channel of a Centauri network.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.key) != has(self.keyBase64)", "message": "give either key or keyBase64"}
]))]
pub struct Centauri {
    /// The peer's URL.
    #[schemars(length(min = 1), extend("x-value" = "URL"))]
    pub peer_url: String,
    /// The channel.
    #[serde_inline_default("default".into())]
    pub channel: String,
    /// The private RSA key, as unencrypted PEM.
    pub key: Option<Secret>,
    /// The same PEM text, in base64.
    #[schemars(extend("x-flag" = "centauri-key-base64"))]
    pub key_base64: Option<Secret>,
    /// The token of a peer that demands one.
    pub token: Option<Secret>,
    #[serde(flatten)]
    pub tls: TlsFiles,
    #[serde(flatten)]
    pub duplicates: Duplicates,
}
