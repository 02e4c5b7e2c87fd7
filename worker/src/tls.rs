//! Certificates for every client. The worker runs in images that may have none of their own.

use std::sync::Arc;

use procx_crds::endpoint::TlsFiles;
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{Error, Result};

/// The contents of an endpoint's TLS files.
#[derive(Clone, Default)]
pub struct Pems {
    pub authorities: Option<Vec<u8>>,
    /// The client's certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    prefix: &'static str,
}

impl Pems {
    /// `prefix` begins the endpoint's flags, such as `redis-`.
    pub fn read(files: &TlsFiles, prefix: &'static str) -> Result<Self> {
        let read = |name: &str, path: &Option<String>| {
            let unreadable = |path, error| {
                Error::setting(
                    &format!("{prefix}{name}"),
                    format_args!("cannot read {path}: {error}"),
                )
            };
            path.as_ref()
                .map(|path| std::fs::read(path).map_err(|error| unreadable(path, error)))
                .transpose()
        };
        let identity = match (
            read("tls-cert-file", &files.tls_cert_file)?,
            read("tls-key-file", &files.tls_key_file)?,
        ) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => {
                let problem = format_args!("goes together with -{prefix}tls-key-file");
                return Err(Error::setting(&format!("{prefix}tls-cert-file"), problem));
            }
        };
        Ok(Self { authorities: read("tls-ca-file", &files.tls_ca_file)?, identity, prefix })
    }

    /// The authorities to trust: those given, else the system's, else the public ones built in.
    pub fn roots(&self) -> Result<Vec<CertificateDer<'static>>> {
        if let Some(pem) = &self.authorities {
            return self.certificates("tls-ca-file", pem);
        }
        let system = rustls_native_certs::load_native_certs().certs;
        Ok(if system.is_empty() {
            webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec()
        } else {
            system
        })
    }

    /// [`Self::roots`], for clients that take only PEM.
    pub fn roots_pem(&self) -> Result<String> {
        Ok(self.roots()?.iter().map(|der| pem("CERTIFICATE", der)).collect())
    }

    pub fn client_config(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots()?);
        let builder = trusting(roots)?;
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| self.blame("tls-key-file", "holds no PEM private key"))?;
        builder
            .with_client_auth_cert(self.certificates("tls-cert-file", chain)?, key)
            .map_err(|error| self.blame("tls-key-file", error))
    }

    fn certificates(&self, name: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
        certificates
            .ok()
            .filter(|found| !found.is_empty())
            .ok_or_else(|| self.blame(name, "holds no PEM certificate"))
    }

    fn blame(&self, name: &str, problem: impl std::fmt::Display) -> Error {
        Error::setting(&format!("{}{name}", self.prefix), problem)
    }
}

fn trusting(roots: RootCertStore) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    Ok(builder.map_err(Error::permanent)?.with_root_certificates(roots))
}

/// A PEM block as OpenSSL writes it.
pub fn pem(label: &str, der: &[u8]) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

/// A failure to connect, which is permanent if rustls did not accept the server's certificate.
pub fn connection_failure(line: String) -> Error {
    if line.contains("invalid peer certificate") {
        Error::permanent(line)
    } else {
        Error::transient(line)
    }
}

/// The start of an HTTP client that trusts [`Pems::roots`].
#[cfg(feature = "http")]
pub fn http_client() -> Result<reqwest::ClientBuilder> {
    Ok(reqwest::Client::builder().use_preconfigured_tls(Pems::default().client_config()?))
}

/// Like [`http_client`] without TLS, which spares reading the system's certificates.
#[cfg(feature = "http")]
pub fn plain_http_client() -> Result<reqwest::ClientBuilder> {
    let trusts_nobody = trusting(RootCertStore::empty())?.with_no_client_auth();
    Ok(reqwest::Client::builder().use_preconfigured_tls(trusts_nobody))
}
