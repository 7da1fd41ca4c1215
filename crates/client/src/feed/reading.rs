//! Reads the body of a list or watch.

use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::time::{Instant, sleep, timeout};

use super::Sink;
use crate::{Error, Wire, decode::WatchDecoder};

/// Waking up with cold caches costs several times as much as handling an event. So while events keep coming, we let
/// them gather for this long. One that comes alone is not delayed.
const GATHERING: Duration = Duration::from_millis(25);
/// A chunk that took less than this was there already.
const NO_WAIT: Duration = Duration::from_micros(100);

pub(super) async fn within<T>(limit: Duration, reading: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(limit, reading).await.map_err(|_| Error::Unreachable("the reply has stalled".into()))?
}

async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, Error> {
    let frame = body.frame().await.transpose().map_err(|error| Error::unreachable(&error))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Hands each chunk to `consume`, waiting no longer for one than `patience`.
pub(super) async fn read_list(
    response: Response<Body>,
    patience: Duration,
    mut consume: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut body = response.into_body();
    while let Some(chunk) = within(patience, next_chunk(&mut body)).await? {
        consume(&chunk)?;
    }
    Ok(())
}

pub(super) async fn read_watch<W: Wire>(
    response: Response<Body>,
    decoder: &mut WatchDecoder<W>,
    sink: &mut Sink<'_, W>,
) -> Result<(), Error> {
    let mut body = response.into_body();
    loop {
        let (starts_event, asked) = (!decoder.is_mid_event(), Instant::now());
        let Some(chunk) = next_chunk(&mut body).await? else { return Ok(()) };
        // Having caught up, we were soon woken again.
        if starts_event && (NO_WAIT..GATHERING).contains(&asked.elapsed()) {
            sleep(GATHERING).await;
        }
        decoder.push(&chunk, sink)?;
    }
}
