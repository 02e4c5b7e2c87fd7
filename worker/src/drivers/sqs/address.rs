use url::Url;

use crate::{Error, Result, drivers::web::http_url};

const FLAG: &str = "aws-sqs-queue-url";

/// A queue's URL, and what can be read from it.
pub struct Address(Url);

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let address = Self(http_url(FLAG, text)?);
        if address.name().is_empty() {
            let example = "https://sqs.us-east-1.amazonaws.com/123456789012/jobs";
            return Err(Error::setting(FLAG, format_args!("names no queue, as {example} does")));
        }
        Ok(address)
    }

    pub fn url(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    pub fn name(&self) -> &str {
        self.0.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default()
    }

    pub fn is_fifo(&self) -> bool {
        self.name().ends_with(".fifo")
    }

    /// Another queue of the same account and region.
    pub fn sibling(&self, name: &str) -> Self {
        let mut url = self.0.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().pop().push(name);
        }
        Self(url)
    }

    pub fn region(&self) -> Option<String> {
        let labels: Vec<_> = self.host_within_aws()?.split('.').collect();
        labels.windows(2).find_map(|pair| match pair {
            ["sqs" | "sqs-fips", region] | [region, "queue"] => Some((*region).to_owned()),
            _ => None,
        })
    }

    /// The server of a queue that is not at AWS, such as an emulator.
    pub fn foreign_server(&self) -> Option<String> {
        self.host_within_aws().is_none().then(|| self.0.origin().ascii_serialization())
    }

    fn host_within_aws(&self) -> Option<&str> {
        let host = self.0.host_str()?;
        let domains = [".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".api.aws"];
        domains.iter().find_map(|domain| host.strip_suffix(domain))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_region_from_each_form_of_host() {
        for (host, region) in [
            ("sqs.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("sqs.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("vpce-1a-b.sqs.us-east-2.vpce.amazonaws.com", Some("us-east-2")),
            ("ap-south-1.queue.amazonaws.com", Some("ap-south-1")),
            ("queue.amazonaws.com", None),
            ("sqs.internal.example", None),
        ] {
            let address = Address::parse(&format!("https://{host}/012345678901/a.fifo/")).unwrap();
            assert_eq!(address.region().as_deref(), region, "{host}");
            assert_eq!(address.foreign_server().is_some(), host.ends_with("example"));
            assert!(address.is_fifo());
            assert_eq!(address.sibling("b").url(), format!("https://{host}/012345678901/b"));
        }
    }
}
