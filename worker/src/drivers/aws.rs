//! The identity and client settings that SQS, DynamoDB and S3 share.

use std::sync::Arc;

use aws_config::{
    BehaviorVersion, Region, SdkConfig, environment::EnvironmentVariableRegionProvider,
    meta::region::RegionProviderChain, profile::ProfileFileRegionProvider, sts::AssumeRoleProvider,
};
use aws_credential_types::provider::{SharedCredentialsProvider, error::CredentialsError};
use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, TlsContext, TrustStore, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::{
    http::SharedHttpClient, orchestrator::HttpResponse, result::SdkError,
};
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use procx_crds::endpoint::AwsConnection;
use tokio::sync::OnceCell;

use super::link::Link;
pub use super::web::http_url;
use crate::{Error, Result, error::with_causes, job::new_id, tls::Pems};

/// Codes that come with a 4xx status although the same call may work later.
const PASSING: &[&str] = &[
    "KmsThrottled",
    "LimitExceededException",
    "OverLimit",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestTimeout",
    "SlowDown",
    "TransactionConflictException",
];

/// Checks the settings, and returns a client that is made on first use, such as
/// `link(connection, aws_sdk_dynamodb::Client::new)`.
pub fn link<C: Clone>(
    connection: &AwsConnection,
    client: impl Fn(&SdkConfig) -> C + Send + Sync + 'static,
) -> Result<Link<C>> {
    if let Some(endpoint) = &connection.endpoint {
        http_url("aws-endpoint", endpoint)?;
    }
    // The configuration outlives a failed call, because it caches the credentials.
    let shared = Arc::new((connection.clone(), client, OnceCell::new()));
    Ok(Link::new(move || {
        let shared = shared.clone();
        async move {
            let (connection, client, config) = &*shared;
            config.get_or_try_init(|| load(connection)).await.map(client)
        }
    }))
}

async fn load(connection: &AwsConnection) -> Result<SdkConfig> {
    // The SDK's own chain would end by asking the instance metadata service.
    let mut region = RegionProviderChain::first_try(connection.region.clone().map(Region::new))
        .or_else(EnvironmentVariableRegionProvider::new());
    if connection.load_config {
        region = region.or_else(ProfileFileRegionProvider::new());
    }
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .region(region.or_else("us-east-1"))
        .http_client(http_client()?);
    if let Some(endpoint) = &connection.endpoint {
        loader = loader.endpoint_url(endpoint);
    }
    let config = loader.load().await;
    let Some(role) = &connection.role_arn else { return Ok(config) };
    let session = format!("procx-{}", new_id());
    let role = AssumeRoleProvider::builder(role).session_name(session).configure(&config).build();
    let credentials = SharedCredentialsProvider::new(role.await);
    Ok(config.into_builder().credentials_provider(credentials).build())
}

/// The SDK's default client, but for the authorities that it trusts.
fn http_client() -> Result<SharedHttpClient> {
    let roots = TrustStore::empty().with_pem_certificate(Pems::default().roots_pem()?);
    let tls = TlsContext::builder().with_trust_store(roots).build().map_err(Error::permanent)?;
    Ok(aws_smithy_http_client::Builder::new().build_with_connector_fn(move |settings, runtime| {
        let mut connector = Connector::builder()
            .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
            .tls_context(tls.clone())
            .proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(runtime.and_then(|runtime| runtime.sleep_impl()));
        connector.build()
    }))
}

/// Says what went wrong with a call, and whether it is worth another try.
pub fn error<E>(error: SdkError<E, HttpResponse>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let (passing, line) = match &error {
        SdkError::ServiceError(answer) => {
            let status = answer.raw().status().as_u16();
            let code = error.code().map_or_else(|| format!("HTTP {status}"), str::to_owned);
            // A signature error goes on to quote the request, session token included.
            let message = error.message().and_then(|message| message.lines().next());
            let line = format!("AWS answered {code}: {}", message.unwrap_or("no reason given"));
            (status >= 500 || matches!(status, 408 | 429) || is_passing(&code), line)
        }
        SdkError::ConstructionFailure(_) => (false, with_causes(&error)),
        _ if has_no_credentials(&error) => {
            (false, format!("no usable AWS credentials: {}", with_causes(&error)))
        }
        _ => (true, format!("cannot reach AWS: {}", with_causes(&error))),
    };
    let line = line.lines().next().unwrap_or_default();
    if passing { Error::transient(line) } else { Error::permanent(line) }
}

/// Whether an error code, of a call or of one entry in a batch, only means "not now".
pub fn is_passing(code: &str) -> bool {
    code.contains("Throttl") || PASSING.contains(&code)
}

/// True if there are none or they were refused, but not if their source is out of reach.
fn has_no_credentials(error: &(dyn std::error::Error + 'static)) -> bool {
    let causes = std::iter::successors(Some(error), |cause| cause.source());
    causes.filter_map(|cause| cause.downcast_ref()).any(|cause| {
        matches!(
            cause,
            CredentialsError::CredentialsNotLoaded(_)
                | CredentialsError::InvalidConfiguration(_)
                | CredentialsError::NonRecoverable(_)
                | CredentialsError::SourceExpired(_)
        )
    })
}
