//! What the drivers of web services share.

use std::time::Duration;

use url::Url;

use crate::{Error, Result, job::Job, queue::Request};

/// Lets an answer that is on its way arrive, since it holds claims.
const LINGER: Duration = Duration::from_millis(500);

/// Parses the value of `flag` without repeating it, since a wrong one may hold a password.
pub fn http_url(flag: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    match url {
        Some(url) if url.username().is_empty() && url.password().is_none() => Ok(url),
        Some(_) => Err(Error::setting(flag, "must not hold a user name or password")),
        None => Err(Error::setting(flag, "is not an http:// or https:// URL")),
    }
}

/// Runs a long poll, which can only be interrupted by hanging up.
pub async fn long_poll(
    request: &Request,
    poll: impl Future<Output = Result<Vec<Job>>>,
) -> Result<Vec<Job>> {
    let hang_up = async {
        request.interrupt.cancelled().await;
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        biased;
        jobs = poll => jobs,
        () = hang_up => Ok(Vec::new()),
    }
}
