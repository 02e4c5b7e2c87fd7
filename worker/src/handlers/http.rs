//! Posts each job to an application.

use std::{
    fmt::Write,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures::future::BoxFuture;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use procx_crds::Span;
use reqwest::{
    Client, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    redirect,
};
use tokio::net::TcpStream;
use url::{Position, Url};

use super::{Setup, exec::oversized_result, process::excerpt};
use crate::{
    Error, Result,
    error::with_causes,
    handler::{Handler, LARGEST_RESULT, Outcome, Output, Task},
    job::Failure,
    tls,
};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Below the 5 s after which many servers close an idle connection, perhaps under a request.
const IDLE_TIME: Duration = Duration::from_secs(4);
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// While the application listens, one probe in this many is made.
const PROBES_WHEN_UP: u32 = 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(86_400);
/// Servers refuse a request whose headers are much larger.
const ATTRIBUTE_BYTES: usize = 7 << 10;

pub struct Http(Arc<Inner>);

struct Inner {
    client: Client,
    url: Url,
    /// `HOST:PORT`.
    address: String,
    slots: usize,
    timeout: Option<Span>,
    wants_results: bool,
    obstacle: Mutex<Option<String>>,
}

impl Http {
    pub fn new(setup: Setup) -> Result<Self> {
        let url = setup
            .settings
            .http_url
            .as_deref()
            .ok_or_else(|| Error::setting("http-url", "is required by the http handler"))?;
        let url = crate::drivers::web::http_url("http-url", url)?;
        if !setup.command_line.is_empty() {
            return Err(Error::setting(
                "handler",
                "http runs no program; start the application beside procx",
            ));
        }
        let client =
            if url.scheme() == "https" { tls::http_client() } else { tls::plain_http_client() };
        let client = client?
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIME)
            .pool_idle_timeout(IDLE_TIME);
        let host = &url[Position::BeforeHost..Position::AfterHost];
        let address = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let inner = Arc::new(Inner {
            client: client.build().map_err(Error::permanent)?,
            obstacle: Mutex::new(Some(format!(
                "the application at {address} has not answered yet"
            ))),
            url,
            address,
            slots: setup.settings.concurrency as usize,
            timeout: setup.settings.timeout,
            wants_results: setup.wants_results,
        });
        tokio::spawn(watch(Arc::downgrade(&inner)));
        Ok(Self(inner))
    }
}

impl Handler for Http {
    fn slots(&self) -> usize {
        self.0.slots
    }

    fn obstacle(&self) -> Option<String> {
        self.0.obstacle.lock().unwrap().clone()
    }

    fn run(&self, task: Task) -> BoxFuture<'static, Outcome> {
        let inner = self.0.clone();
        Box::pin(async move {
            tokio::select! {
                biased;
                outcome = inner.post(&task) => outcome,
                outcome = task.interruption(inner.timeout) => outcome,
            }
        })
    }
}

/// Keeps `obstacle` up to date for as long as the handler lives.
async fn watch(handler: Weak<Inner>) {
    let mut reported = None;
    for turn in (0..PROBES_WHEN_UP).cycle() {
        let Some(inner) = handler.upgrade() else { return };
        if turn == 0 || inner.obstacle.lock().unwrap().is_some() {
            let connection =
                tokio::time::timeout(CONNECT_TIME, TcpStream::connect(&inner.address)).await;
            let error = connection.unwrap_or_else(|late| Err(late.into())).err();
            let problem = error.map(|error| {
                format!("the application is not listening at {}: {error}", inner.address)
            });
            match &problem {
                _ if problem == reported => {}
                Some(problem) => tracing::warn!("{problem}; no job is taken until it is"),
                None => tracing::info!("the application is listening"),
            }
            reported.clone_from(&problem);
            *inner.obstacle.lock().unwrap() = problem;
        }
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
}

impl Inner {
    async fn post(&self, task: &Task) -> Outcome {
        let request =
            self.client.post(self.url.clone()).headers(headers(task)).body(task.payload.clone());
        let mut response = match request.send().await {
            Ok(response) => response,
            Err(error) if error.is_connect() => return self.unreachable(error),
            Err(error) => return Outcome::Failed(Failure::new(describe(error))),
        };
        let (status, retry_after) = (response.status(), retry_after(&response));
        // The body is read even if nobody wants it, so that the connection can be used again.
        let (mut body, mut size) = (Vec::new(), 0);
        let broken = loop {
            match response.chunk().await {
                Ok(Some(chunk)) if size <= LARGEST_RESULT => {
                    size += chunk.len();
                    if self.wants_results || !status.is_success() {
                        body.extend_from_slice(&chunk);
                    }
                }
                end => break end.err(),
            }
        };
        match (status, broken) {
            (StatusCode::TOO_MANY_REQUESTS, _) => Outcome::Deferred(retry_after),
            (StatusCode::SERVICE_UNAVAILABLE, _) if retry_after.is_some() => {
                Outcome::Deferred(retry_after)
            }
            _ if !status.is_success() => {
                Outcome::Failed(Failure { error: format!("HTTP {status}"), stderr: excerpt(&body) })
            }
            (_, Some(error)) => Outcome::Failed(Failure::new(describe(error))),
            _ if body.len() > LARGEST_RESULT => oversized_result(),
            _ => Outcome::Done(Output { result: body.into(), stored: None }),
        }
    }

    /// Nothing was sent, so the job is not charged.
    fn unreachable(&self, error: reqwest::Error) -> Outcome {
        let is_tls = has_tls_cause(&error);
        let problem =
            format!("cannot connect to the application at {}: {}", self.address, describe(error));
        if is_tls {
            return Outcome::Broken(Error::permanent(problem));
        }
        *self.obstacle.lock().unwrap() = Some(problem);
        Outcome::Untouched
    }
}

fn has_tls_cause(error: &(dyn std::error::Error + 'static)) -> bool {
    // The source of an I/O error leaves out the error that it wraps.
    let wrapped =
        error.downcast_ref::<std::io::Error>().and_then(|error| Some(error.get_ref()? as _));
    error.is::<rustls::Error>() || wrapped.or(error.source()).is_some_and(has_tls_cause)
}

/// The URL's query may hold a token.
pub fn describe(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}

fn headers(task: &Task) -> HeaderMap {
    let job = &task.job;
    let is_json = task.payload.trim_ascii_start().first().is_some_and(|byte| b"{[".contains(byte))
        && serde_json::from_slice::<serde::de::IgnoredAny>(&task.payload).is_ok();
    let mut headers = HeaderMap::new();
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static(if is_json {
            "application/json"
        } else {
            "application/octet-stream"
        }),
    );
    headers.insert("procx-job-id", header_value(&job.id));
    headers.insert("procx-attempt", job.attempt.into());
    let mut room = ATTRIBUTE_BYTES;
    for (name, value) in &job.attributes {
        let name =
            name.to_ascii_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        let (header, value) = (format!("procx-attr-{name}"), header_value(value));
        let Some(left) = room.checked_sub(header.len() + value.len()) else {
            tracing::warn!(
                id = job.id.as_str(),
                "an attribute is left out: the headers would be over 7 KiB"
            );
            continue;
        };
        room = left;
        let unprefixed = matches!(name.as_str(), "traceparent" | "tracestate").then_some(name);
        for name in [header].into_iter().chain(unprefixed) {
            headers.append(
                HeaderName::try_from(name).expect("letters, digits and dashes"),
                value.clone(),
            );
        }
    }
    headers
}

/// Percent-encodes whatever a header cannot carry unchanged.
fn header_value(text: &str) -> HeaderValue {
    let mut value = String::with_capacity(text.len());
    for (index, byte) in text.bytes().enumerate() {
        let is_inner_space = byte == b' ' && index != 0 && index + 1 != text.len();
        if is_inner_space || (byte.is_ascii_graphic() && byte != b'%') {
            value.push(byte.into());
        } else {
            let _ = write!(value, "%{byte:02X}");
        }
    }
    value.try_into().expect("visible ASCII")
}

fn retry_after(response: &Response) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok();
    let until_date = || {
        Some(
            header_time(response, RETRY_AFTER)?
                .duration_since(Timestamp::now())
                .try_into()
                .unwrap_or_default(),
        )
    };
    Some(seconds.map(Duration::from_secs).or_else(until_date)?.min(LONGEST_RETRY_AFTER))
}

pub fn header_time(response: &Response, name: HeaderName) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(response.headers().get(name)?).ok()
}
