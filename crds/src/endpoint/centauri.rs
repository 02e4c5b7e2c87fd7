use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Secret;

/// A channel of a Centauri network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Centauri {
    /// The peer's URL.
    pub peer_url: String,
    /// The private key, as PEM.
    pub key: Secret,
}
