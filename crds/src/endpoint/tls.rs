use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Certificates for a server behind a private authority, or one that asks for the client's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TlsFiles {
    /// A PEM file of the authorities to trust, in place of the system's.
    #[schemars(extend("x-value" = "PATH"))]
    pub tls_ca_file: Option<String>,
    /// A PEM file with the client's certificate.
    #[schemars(extend("x-value" = "PATH"))]
    pub tls_cert_file: Option<String>,
    /// A PEM file with the client's key.
    #[schemars(extend("x-value" = "PATH"))]
    pub tls_key_file: Option<String>,
}
