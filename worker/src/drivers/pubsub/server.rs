use google_cloud_auth::credentials::{self, Credentials, anonymous};
use google_cloud_gax::error::CredentialsError;
use procx_crds::endpoint::GcpConnection;
use tokio::sync::OnceCell;

use crate::{Error, Result, drivers::web::http_url, error::with_causes};

/// Where Pub/Sub is, and who we are to it.
pub struct Server {
    pub url: String,
    credentials: OnceCell<Credentials>,
}

impl Server {
    pub fn new(settings: &GcpConnection) -> Result<Self> {
        let emulator = std::env::var("PUBSUB_EMULATOR_HOST").ok().filter(|host| !host.is_empty());
        let url = match (&settings.endpoint, emulator) {
            (Some(url), _) => http_url("gcp-endpoint", url)?,
            (None, Some(host)) => {
                let host = host.trim_start_matches("http://");
                http_url("gcp-endpoint", &format!("http://{host}"))
                    .map_err(|error| error.context("PUBSUB_EMULATOR_HOST"))?
            }
            (None, None) => http_url("gcp-endpoint", "https://pubsub.googleapis.com")?,
        };
        let server = Self { url: url.origin().ascii_serialization(), credentials: OnceCell::new() };
        #[cfg(target_os = "linux")]
        if server.is_encrypted() {
            lend_roots()?;
        }
        Ok(server)
    }

    pub fn is_encrypted(&self) -> bool {
        self.url.starts_with("https:")
    }

    pub async fn credentials(&self) -> Result<Credentials> {
        let load = || async {
            if !self.is_encrypted() {
                return Ok(anonymous::Builder::new().build());
            }
            credentials::Builder::default().build().map_err(|error| {
                // The parser's message may quote the file.
                let why = if error.is_parsing() {
                    "the credentials file is malformed".to_owned()
                } else {
                    with_causes(&error)
                };
                Error::permanent(format_args!("no usable Google credentials: {why}"))
            })
        };
        self.credentials.get_or_try_init(load).await.cloned()
    }
}

pub fn credentials_error(error: &CredentialsError) -> Error {
    let line = format!("no usable Google credentials: {}", with_causes(error));
    if error.is_transient() { Error::transient(line) } else { Error::permanent(line) }
}

/// Google's libraries read only the system's authorities, and panic in an image that has none.
/// This points them at the built-in ones, in a file that needs no writable folder.
#[cfg(target_os = "linux")]
fn lend_roots() -> Result<()> {
    use std::{fs::File, io::Write, os::fd::IntoRawFd};

    use nix::sys::memfd::{MFdFlags, memfd_create};

    if !rustls_native_certs::load_native_certs().certs.is_empty() {
        return Ok(());
    }
    let roots = crate::tls::Pems::default().roots_pem()?;
    let failed = |error| Error::permanent(format_args!("cannot hold CA certificates: {error}"));
    let file = memfd_create("roots", MFdFlags::MFD_CLOEXEC).map_err(|error| failed(error.into()));
    let mut file = File::from(file?);
    file.write_all(roots.as_bytes()).map_err(failed)?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.into_raw_fd());
    // SAFETY: endpoints are opened before anything connects, so no C code is reading the
    // environment, and Rust's readers take its lock.
    unsafe { std::env::set_var("SSL_CERT_FILE", path) };
    Ok(())
}
