use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The two steps of stopping.
#[derive(Clone, Default)]
pub struct Shutdown {
    /// Take nothing new and finish what runs.
    pub stopping: CancellationToken,
    /// Stop running jobs and release them.
    pub aborting: CancellationToken,
}

impl Shutdown {
    /// Stops on SIGTERM or Ctrl-C, and aborts on a second one or `grace` later.
    pub fn on_signals(grace: Option<Duration>) -> Self {
        let listen = |kind| signal(kind).expect("TERM and INT can be caught");
        let (mut term, mut interrupt) =
            (listen(SignalKind::terminate()), listen(SignalKind::interrupt()));
        let shutdown = Self::default();
        let Self { stopping, aborting } = shutdown.clone();
        tokio::spawn(async move {
            let mut next_signal = async || {
                tokio::select! {
                    _ = term.recv() => {}
                    _ = interrupt.recv() => {}
                }
            };
            stopping.run_until_cancelled(next_signal()).await;
            tracing::info!("stopping: running jobs may finish, unless a second signal comes");
            stopping.cancel();
            let _ = tokio::time::timeout(grace.unwrap_or(Duration::MAX), next_signal()).await;
            tracing::warn!("stopping now: running jobs are ended and released");
            aborting.cancel();
        });
        shutdown
    }
}
