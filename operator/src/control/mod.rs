//! The loop that watches, applies, prunes and reports, for every kind of resource.

mod apply;
mod cache;
mod metrics;
mod poll;
mod reconcile;
mod status;
mod watch;

use std::sync::Arc;

use futures::future::join_all;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
    runtime::events::Recorder,
};
use kube_lease_manager::{LeaseManagerBuilder, LeaseManagerError};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use self::{cache::Cache, metrics::Metrics};
use crate::{cli::Options, kinds, plan::Installation};

/// The field manager of every write, and the source of every Event.
const MANAGER: &str = "procx-operator";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start: {0}")]
    Start(#[from] std::io::Error),
    #[error("cannot find the cluster: {0}")]
    Cluster(#[from] kube::Error),
    #[error("cannot use the Lease: {0}")]
    Lease(#[from] LeaseManagerError),
    #[error("another replica took the Lease")]
    Deposed,
}

struct Context {
    client: Client,
    /// The one namespace that is watched, if not all.
    namespace: Option<String>,
    installation: Installation,
    cache: Cache,
    recorder: Recorder,
    metrics: Arc<Metrics>,
}

impl Context {
    fn api(&self, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        }
    }
}

/// Runs until a signal, or until another replica leads.
pub fn run(options: &Options) -> Result<(), Error> {
    // The work is waiting on the API server; more threads would only cost memory.
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(campaign(options))
}

async fn campaign(options: &Options) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate())?;
    // It fails only if a provider is installed already.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let client = Client::try_default().await?;
    let mut election = LeaseManagerBuilder::new(client.clone(), &options.lease)
        .with_namespace(client.default_namespace())
        .with_field_manager(MANAGER)
        .with_duration(15)
        .with_grace(5);
    if let Ok(pod) = std::env::var("POD_NAME") {
        election = election.with_identity(pod);
    }
    let (mut leads, election) = election.build().await?.watch().await;
    let metrics = Arc::new(Metrics::new());
    let listener = TcpListener::bind(&options.listen[..]).await?;
    tokio::spawn(metrics::serve(listener, metrics.clone()));

    let term = async {
        leads.wait_for(|leads| *leads).await.ok();
        tracing::info!("this replica leads");
        metrics.leader.set(1);
        tokio::select! {
            _ = leads.wait_for(|leads| !leads) => {}
            () = lead(client, options, metrics) => {}
        }
    };
    let outcome = tokio::select! {
        () = term => Err(Error::Deposed),
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    // Closing the channel hands the Lease over now, and not when it runs out.
    drop(leads);
    election.await.ok();
    outcome
}

async fn lead(client: Client, options: &Options, metrics: Arc<Metrics>) {
    let kinds = kinds::all();
    let (cache, changes) = Cache::new(kinds.iter().map(|kind| kind.resource.kind.clone()));
    let context = Arc::new(Context {
        recorder: Recorder::new(client.clone(), MANAGER.into()),
        client,
        namespace: options.namespace.clone(),
        installation: options.installation.clone(),
        cache,
        metrics,
    });
    let reconcile = async {
        // Until then a child would seem to be missing, and a replica count unknown.
        context.cache.filled().await;
        let controllers = kinds.into_iter().zip(changes);
        join_all(controllers.map(|(kind, changes)| reconcile::run(kind, changes, &context))).await
    };
    tokio::join!(
        watch::run(&context),
        poll::run(&context.cache, options.poll_interval.0),
        reconcile
    );
}
