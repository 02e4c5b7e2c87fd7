//! Where a crontab or a template is read from.

use std::{fmt, path::PathBuf, time::Duration};

use jiff::Timestamp;
use procx_crds::{crontab::LARGEST_CRONTAB, endpoint::AwsConnection};
use tokio::io::{AsyncRead, AsyncReadExt};
use url::Url;

use crate::{Error, ErrorKind, Result};

const PATIENCE: Duration = Duration::from_secs(30);

pub enum Origin {
    Text(String),
    File(PathBuf),
    #[cfg(feature = "http")]
    Http(reqwest::Client, Url),
    #[cfg(feature = "aws-s3")]
    S3 {
        link: crate::drivers::link::Link<aws_sdk_s3::Client>,
        bucket: String,
        key: String,
    },
}

pub struct Document {
    pub text: String,
    pub modified: Option<Timestamp>,
}

fn bad(problem: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Settings, problem)
}

impl Origin {
    /// `place` is a path or a URL.
    pub fn at(place: &str, aws: &AwsConnection) -> Result<Self> {
        match place.split_once("://") {
            None => Ok(Self::File(place.into())),
            Some(("file", _)) => {
                let path = Url::parse(place).ok().and_then(|url| url.to_file_path().ok());
                path.map(Self::File).ok_or_else(|| bad("write file:///PATH"))
            }
            Some(_) => Self::remote(place, aws),
        }
    }

    /// No error quotes the URL.
    #[cfg_attr(not(feature = "aws-s3"), expect(unused_variables))]
    pub fn remote(url: &str, aws: &AwsConnection) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            #[cfg(feature = "http")]
            "http" | "https" => {
                // A Referer would carry the URL's query, and so a token, to another host.
                let client = crate::tls::http_client()?.referer(false).build();
                let url = Url::parse(url)
                    .map_err(|error| bad(format_args!("the crontab's URL: {error}")))?;
                Ok(Self::Http(client.map_err(Error::permanent)?, url))
            }
            #[cfg(feature = "aws-s3")]
            "s3" => {
                let (bucket, key) =
                    rest.split_once('/').ok_or_else(|| bad("write s3://BUCKET/KEY"))?;
                let link = crate::drivers::aws::link(aws, |config| {
                    let builder = aws_sdk_s3::config::Builder::from(config);
                    let by_path = config.endpoint_url().is_some();
                    aws_sdk_s3::Client::from_conf(builder.force_path_style(by_path).build())
                })?;
                Ok(Self::S3 { link, bucket: bucket.into(), key: key.into() })
            }
            _ => Err(bad(
                "the crontab's URL must be http, https or s3, in a build that has that feature",
            )),
        }
    }

    /// A pipe gives its text only once, and reads as empty afterwards.
    pub fn can_change(&self) -> bool {
        match self {
            Self::Text(_) => false,
            Self::File(path) => path.is_file(),
            #[allow(unreachable_patterns, reason = "reached when a remote origin is built in")]
            _ => true,
        }
    }

    pub async fn read(&self) -> Result<Document> {
        let late = |_| Err(Error::transient(format_args!("no answer within {PATIENCE:?}")));
        let (bytes, modified) =
            tokio::time::timeout(PATIENCE, self.fetch()).await.unwrap_or_else(late)?;
        if bytes.len() > LARGEST_CRONTAB {
            return Err(bad(format_args!(
                "is larger than the limit of {} MiB",
                LARGEST_CRONTAB >> 20
            )));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = memchr::memchr_iter(b'\n', valid).count() + 1;
            bad(format_args!("line {line}: is not UTF-8; save the file as UTF-8"))
        })?;
        Ok(Document { text, modified })
    }

    /// Stops soon after the size limit.
    async fn fetch(&self) -> Result<(Vec<u8>, Option<Timestamp>)> {
        match self {
            Self::Text(text) => Ok((text.clone().into_bytes(), None)),
            Self::File(path) => {
                let file = tokio::fs::File::open(path).await.map_err(bad)?;
                let modified = file.metadata().await.and_then(|metadata| metadata.modified());
                let modified = modified.ok().and_then(|time| time.try_into().ok());
                Ok((read_to_limit(file).await.map_err(bad)?, modified))
            }
            #[cfg(feature = "http")]
            Self::Http(client, url) => {
                let failed = |error| Error::transient(crate::handlers::http::describe(error));
                let mut response = client.get(url.clone()).send().await.map_err(failed)?;
                if response.status() != reqwest::StatusCode::OK {
                    return Err(Error::transient(format_args!(
                        "the server answered {}",
                        response.status()
                    )));
                }
                let modified =
                    crate::handlers::http::header_time(&response, reqwest::header::LAST_MODIFIED);
                let mut bytes = Vec::new();
                while bytes.len() <= LARGEST_CRONTAB
                    && let Some(chunk) = response.chunk().await.map_err(failed)?
                {
                    bytes.extend_from_slice(&chunk);
                }
                Ok((bytes, modified))
            }
            #[cfg(feature = "aws-s3")]
            Self::S3 { link, bucket, key } => {
                link.run(|client| async move {
                    let object = client.get_object().bucket(bucket).key(key).send().await;
                    let object = object.map_err(crate::drivers::aws::error)?;
                    let modified = object
                        .last_modified
                        .and_then(|time| Timestamp::from_second(time.secs()).ok());
                    Ok((
                        read_to_limit(object.body.into_async_read())
                            .await
                            .map_err(Error::transient)?,
                        modified,
                    ))
                })
                .await
            }
        }
    }
}

async fn read_to_limit(reader: impl AsyncRead + Unpin) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(LARGEST_CRONTAB as u64 + 1).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

/// A URL's user, path and query may each hold a credential, so only its host is shown.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(_) => f.write_str("given as text"),
            Self::File(path) => path.display().fmt(f),
            #[cfg(feature = "http")]
            Self::Http(_, url) => write!(f, "from {}", url.origin().ascii_serialization()),
            #[cfg(feature = "aws-s3")]
            Self::S3 { bucket, key, .. } => write!(f, "s3://{bucket}/{key}"),
        }
    }
}
