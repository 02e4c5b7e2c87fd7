//! A channel of a Centauri network. It has no claims, so only this worker knows what it runs.

mod identity;

use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use procx_crds::endpoint::Centauri;
use reqwest::{Client, Method, StatusCode, header::HeaderValue, redirect::Policy};
use serde::Deserialize;
use url::Url;

use self::identity::Identity;
use super::{
    Context,
    database::rows::{self, Key, Outcome, Row, Table, Width},
    link::PATIENCE,
    web::http_url,
};
use crate::{
    Error, ErrorKind, Result,
    error::with_causes,
    queue::{Abilities, Queue},
    tls::{Pems, connection_failure},
};

pub const ABILITIES: &[&Abilities] = &[&rows::abilities("centauri", false, "a stand-in peer")];

const FETCHES_AT_ONCE: usize = 4;

struct Channel {
    client: Client,
    peer: Url,
    name: String,
    identity: Identity,
    token: Option<HeaderValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    id: String,
    created_at: Timestamp,
}

pub fn open(settings: &Centauri, _: &Context) -> Result<Arc<dyn Queue>> {
    let client = Client::builder()
        .use_preconfigured_tls(Pems::read(&settings.tls, "centauri-")?.client_config()?)
        // One signature is good for every request, so it goes to this peer alone.
        .redirect(Policy::none())
        .connect_timeout(PATIENCE)
        .read_timeout(PATIENCE);
    let token = settings
        .token
        .as_ref()
        .map(|token| HeaderValue::from_str(token.expose().trim()))
        .transpose();
    let stored = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    let channel = Channel {
        client: client.build().map_err(Error::permanent)?,
        peer: http_url("centauri-peer-url", &settings.peer_url)?,
        name: settings.channel.chars().map(stored).collect(),
        identity: identity(settings)?,
        token: token.map_err(|_| Error::setting("centauri-token", "cannot be sent as a header"))?,
    };
    Ok(rows::open(channel, None, ABILITIES[0]))
}

fn identity(settings: &Centauri) -> Result<Identity> {
    let (flag, pem) = match (&settings.key, &settings.key_base64) {
        (Some(key), None) => ("centauri-key", Some(key.expose().into())),
        (None, Some(key)) => (
            "centauri-key-base64",
            BASE64_STANDARD.decode(String::from_iter(key.expose().split_whitespace())).ok(),
        ),
        _ => {
            return Err(Error::setting(
                "centauri-key",
                "is required, or else -centauri-key-base64",
            ));
        }
    };
    let problem = "must hold an unencrypted RSA private key of 2048 to 8192 bits, as PEM text rather than a path";
    pem.and_then(|pem: Vec<u8>| Identity::read(&pem)).ok_or_else(|| Error::setting(flag, problem))
}

impl Channel {
    /// A peer answers 400 to whatever it dislikes, which is an [`ErrorKind::Refused`] here.
    async fn call(&self, method: Method, path: &[&str]) -> Result<Bytes> {
        let mut url = self.peer.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(path);
        if path.len() == 1 {
            url.query_pairs_mut().append_pair("channel", &self.name);
        }
        let mut request =
            self.client.request(method, url).header("X-Signature", self.identity.signature()?);
        if let Some(token) = &self.token {
            request = request.header("X-Token", token);
        }
        let response = request.send().await.map_err(unreachable_peer)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(unreachable_peer)?);
        let kind = match status {
            StatusCode::OK => return Ok(body),
            StatusCode::BAD_REQUEST => ErrorKind::Refused,
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => ErrorKind::Transient,
            _ if status.is_server_error() => ErrorKind::Transient,
            _ => ErrorKind::Permanent,
        };
        let reason = String::from_utf8_lossy(&body[..body.len().min(200)]);
        Err(Error::new(
            kind,
            format_args!("the Centauri peer answered {status}: {}", reason.trim()),
        ))
    }

    /// The ids of the channel's messages, oldest first.
    async fn list(&self) -> Result<Vec<String>> {
        let body = self.call(Method::GET, &["messages"]).await?;
        let listed: Option<Vec<Listed>> = serde_json::from_slice(&body).map_err(|error| {
            Error::setting("centauri-peer-url", format_args!("gave no list of messages: {error}"))
        })?;
        let mut listed = listed.unwrap_or_default();
        listed.sort_by(|a, b| (a.created_at, &a.id).cmp(&(b.created_at, &b.id)));
        Ok(listed.into_iter().map(|message| message.id).collect())
    }

    /// `None` if the message is gone. Only the list tells that from any other refusal.
    async fn on_message(&self, method: Method, id: &str) -> Result<Option<Bytes>> {
        match self.call(method, &["message", &self.identity.id, &self.name, id]).await {
            Err(error) if error.kind() == ErrorKind::Refused => {
                if self.list().await?.iter().any(|listed| listed == id) {
                    Err(error)
                } else {
                    Ok(None)
                }
            }
            answer => answer.map(Some),
        }
    }

    async fn fetch(&self, key: &Key<String>) -> Result<Option<Row<String>>> {
        let payload = match self.on_message(Method::GET, &key.value).await {
            Ok(None) => return Ok(None),
            Ok(Some(envelope)) => {
                self.identity.open(&envelope).ok_or_else(|| "it cannot be decrypted".into())
            }
            Err(error) if error.kind() == ErrorKind::Refused => Err(error.to_string()),
            Err(error) => return Err(error),
        };
        Ok(Some(Row { key: key.clone(), payload }))
    }
}

#[async_trait]
impl Table for Channel {
    type Value = String;

    fn width(&self) -> Width {
        Width::Any
    }

    /// A peer lists everything or nothing.
    async fn keys(&self, _: usize) -> Result<Option<Vec<Key<String>>>> {
        Ok(Some(
            self.list().await?.into_iter().map(|id| Key::new(id.as_bytes(), id.clone())).collect(),
        ))
    }

    async fn read(&self, keys: &[&Key<String>], _: usize) -> Result<Vec<Row<String>>> {
        let fetches: Vec<_> = keys.iter().map(|key| self.fetch(key)).collect();
        let rows: Vec<_> = stream::iter(fetches).buffered(FETCHES_AT_ONCE).try_collect().await?;
        Ok(rows.into_iter().flatten().collect())
    }

    async fn finish(&self, key: &Key<String>, outcome: Outcome) -> Result<()> {
        match outcome {
            Outcome::Succeeded => self.on_message(Method::DELETE, &key.value).await.map(drop),
            Outcome::Failed => Ok(()),
        }
    }

    async fn count(&self) -> Result<Option<u64>> {
        Ok(None)
    }
}

fn unreachable_peer(error: reqwest::Error) -> Error {
    connection_failure(format!(
        "cannot reach the Centauri peer: {}",
        with_causes(&error.without_url())
    ))
}
