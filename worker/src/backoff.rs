//! Growing pauses between tries.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::Result;

/// `first` doubled `doublings` times up to `longest`, less up to a fifth so that workers spread out.
pub fn doubled(first: Duration, doublings: u32, longest: Duration) -> Duration {
    let full = first.saturating_mul(2u32.saturating_pow(doublings)).min(longest.max(first));
    full.mul_f64(1.0 - fastrand::f64() / 5.0)
}

/// The pause before calling a broker again that has failed `failures` times in a row.
pub fn reconnect(failures: u32) -> Duration {
    doubled(Duration::from_millis(100), failures.saturating_sub(1), Duration::from_secs(3))
}

/// Repeats `call` while its error is transient. `None` if `give_up` came first.
pub async fn persist<T, F>(
    action: &str,
    give_up: &CancellationToken,
    mut call: impl FnMut() -> F,
) -> Option<Result<T>>
where
    F: Future<Output = Result<T>>,
{
    let mut failures = 0u32;
    loop {
        match give_up.run_until_cancelled(call()).await? {
            Err(error) if error.is_transient() => {
                failures += 1;
                if failures.is_power_of_two() {
                    tracing::warn!(%error, failures, "cannot {action}; trying again");
                }
                give_up.run_until_cancelled(tokio::time::sleep(reconnect(failures))).await?;
            }
            result => return Some(result),
        }
    }
}
