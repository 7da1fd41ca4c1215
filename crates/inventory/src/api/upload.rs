//! Receives the manifest of a fit request. An upload holds only the memory of the bytes that have arrived, so one that
//! stalls does not delay other requests.

use std::time::Duration;

use axum::{body::Body, http::StatusCode};
use futures_util::StreamExt;
use nodekeep_manifest::MAX_MANIFEST_BYTES;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::Problem;

const DEADLINE: Duration = Duration::from_secs(30);
/// Each upload may hold this much by itself, so a small manifest is accepted even while the shared bytes are in use.
const OWN_BYTES: usize = 64 << 10;

/// The memory that all uploads share for their bytes beyond [`OWN_BYTES`].
static SHARED_BYTES: Semaphore = Semaphore::const_new(4 * MAX_MANIFEST_BYTES);

/// A request's body. Its part of the shared memory is released when it is dropped.
#[derive(Default)]
pub(super) struct Upload {
    bytes: Vec<u8>,
    shared: Option<SemaphorePermit<'static>>,
}

impl Upload {
    pub(super) async fn receive(body: Body) -> Result<Self, Problem> {
        let receiving = async {
            let mut upload = Self::default();
            let mut chunks = body.into_data_stream();
            while let Some(chunk) = chunks.next().await {
                upload.append(&chunk.map_err(|error| Problem::parameter("manifest", error))?)?;
            }
            Ok(upload)
        };
        let late = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the manifest did not arrive in time");
        timeout(DEADLINE, receiving).await.map_err(late)?
    }

    fn append(&mut self, chunk: &[u8]) -> Result<(), Problem> {
        let size = self.bytes.len() + chunk.len();
        if size > MAX_MANIFEST_BYTES {
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the manifest is larger than 10 MiB"));
        }
        let more = size.saturating_sub(OWN_BYTES.max(self.bytes.len()));
        let Ok(permit) = SHARED_BYTES.try_acquire_many(more.try_into().unwrap_or(u32::MAX)) else {
            let why = "other large manifests are being uploaded: try again";
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, why));
        };
        match &mut self.shared {
            Some(held) => held.merge(permit),
            None => self.shared = Some(permit),
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }
}

impl std::ops::Deref for Upload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_uploads_share_a_limit_that_small_ones_do_not_need() {
        let start = |size| {
            let mut upload = Upload::default();
            upload.append(&vec![0; size]).ok().map(|()| upload)
        };
        let mut stalled: Vec<_> = (0..4).map(|_| start(MAX_MANIFEST_BYTES).unwrap()).collect();
        stalled.push(start(5 * OWN_BYTES).unwrap());
        assert!(start(OWN_BYTES + 1).is_none());
        assert!(start(OWN_BYTES).is_some());
        stalled.remove(0);
        assert!(start(MAX_MANIFEST_BYTES).is_some());
    }
}
