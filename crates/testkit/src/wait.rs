//! Waits for conditions.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Repeats `check` until it succeeds, for up to a minute.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(Duration::from_secs(60), what, check).await
}

/// Repeats `check` until it succeeds. After `limit`, returns the last error of `check`, with `what` as its context.
pub async fn eventually_within<T>(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match check().await {
            Ok(value) => return Ok(value),
            Err(error) if started.elapsed() > limit => {
                return Err(error.context(format!("gave up waiting until {what}")));
            }
            Err(_) => {
                let pause = (started.elapsed() / 20).clamp(Duration::from_millis(10), Duration::from_millis(250));
                tokio::time::sleep(pause).await;
            }
        }
    }
}
