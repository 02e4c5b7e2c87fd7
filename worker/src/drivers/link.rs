use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::Mutex;

use crate::{Error, Result};

/// How long a broker may take to answer before its connection counts as stalled.
pub const PATIENCE: Duration = Duration::from_secs(15);

type Connect<C> = Box<dyn Fn() -> BoxFuture<'static, Result<C>> + Send + Sync>;

/// A connection that is made on first use, and made again after it fails or stalls.
pub struct Link<C> {
    connect: Connect<C>,
    /// The number tells a failure on an old connection from one on its replacement.
    current: Mutex<(u64, Option<C>)>,
}

impl<C: Clone> Link<C> {
    pub fn new<F>(connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<C>> + Send + 'static,
    {
        Self { connect: Box::new(move || Box::pin(connect())), current: Mutex::new((0, None)) }
    }

    /// Runs one exchange with the broker.
    pub async fn run<T, F>(&self, exchange: impl FnOnce(C) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.run_blocking(Duration::ZERO, exchange).await
    }

    /// Runs an exchange that may rightly take `wait` longer than usual.
    pub async fn run_blocking<T, F>(
        &self,
        wait: Duration,
        exchange: impl FnOnce(C) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (number, connection) = within(PATIENCE, self.connection()).await?;
        let result = within(wait + PATIENCE, exchange(connection)).await;
        if result.as_ref().is_err_and(Error::is_transient) {
            let mut current = self.current.lock().await;
            if current.0 == number {
                current.1 = None;
            }
        }
        result
    }

    /// The connection, if there is one.
    pub async fn current(&self) -> Option<C> {
        self.current.lock().await.1.clone()
    }

    /// Forgets the connection, and returns it if there was one.
    pub async fn take(&self) -> Option<C> {
        self.current.lock().await.1.take()
    }

    async fn connection(&self) -> Result<(u64, C)> {
        let mut current = self.current.lock().await;
        if let (number, Some(connection)) = &*current {
            return Ok((*number, connection.clone()));
        }
        let connection = (self.connect)().await?;
        *current = (current.0 + 1, Some(connection.clone()));
        Ok((current.0, connection))
    }
}

/// Splits messages into runs that are sent before waiting for confirms, each with the extra time
/// that its upload may take.
pub fn batches<T>(mut rest: &[T], size: fn(&T) -> usize) -> impl Iterator<Item = (&[T], Duration)> {
    const MOST_MESSAGES: usize = 2000;
    const MOST_BYTES: usize = 8 << 20;
    std::iter::from_fn(move || {
        let (mut count, mut bytes) = (0, 0);
        while count < rest.len().min(MOST_MESSAGES) && bytes < MOST_BYTES {
            bytes += size(&rest[count]);
            count += 1;
        }
        let batch = rest.split_off(..count).filter(|batch| !batch.is_empty())?;
        Some((batch, Duration::from_secs((bytes >> 20) as u64)))
    })
}

/// Turns a call that takes longer than `limit` into a transient error.
pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let stalled =
        |_| Err(Error::transient(format_args!("the broker did not answer within {limit:.0?}")));
    tokio::time::timeout(limit, call).await.unwrap_or_else(stalled)
}
