//! Reads the body of a registry's reply, within limits on its size and duration.

use std::time::Duration;

use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

/// The time limit for the status line and headers of a reply. The body gets the same amount of time again.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 16 << 20;
/// A body above this size needs a permit from [`LARGE_BODIES`], which bounds the memory that all replies use together.
const LARGE_BODY_BYTES: usize = 512 << 10;
static LARGE_BODIES: Semaphore = Semaphore::const_new(2);

pub(in crate::source) type Reply = Response<Body>;

#[derive(Default)]
pub(in crate::source) struct Body {
    bytes: Vec<u8>,
    /// A large body holds its permit until it is dropped.
    permit: Option<SemaphorePermit<'static>>,
}

/// Returns the body of a reply with status 200. Any other status is an error.
pub(in crate::source) fn ok_body(reply: &Reply) -> Result<&[u8], String> {
    match reply.status().as_u16() {
        200 => Ok(&reply.body().bytes),
        status => Err(format!("the registry answers with HTTP status {status}")),
    }
}

pub(super) fn no_answer(limit: Duration) -> String {
    format!("the registry gave no answer within {}s", limit.as_secs())
}

/// The outer error means that the connection failed. The inner error means that the body exceeded a limit.
pub(super) async fn read_body(response: Response<Incoming>) -> hyper::Result<Result<Reply, String>> {
    let (head, incoming) = response.into_parts();
    if head.status != StatusCode::OK {
        // No source uses the body of any other reply.
        return Ok(Ok(Response::from_parts(head, Body::default())));
    }
    Ok(match timeout(REPLY_TIMEOUT, collect(incoming)).await {
        Ok(body) => body?.map(|body| Response::from_parts(head, body)),
        Err(_) => Err(format!("the registry's reply did not end within {}s", REPLY_TIMEOUT.as_secs())),
    })
}

async fn collect(mut incoming: Incoming) -> hyper::Result<Result<Body, String>> {
    let mut body = Body::default();
    while let Some(frame) = incoming.frame().await {
        let chunk = frame?.into_data().unwrap_or_default();
        let size = body.bytes.len() + chunk.len();
        if size > MAX_BODY_BYTES {
            return Ok(Err(format!("the registry's reply is over {} MiB", MAX_BODY_BYTES >> 20)));
        }
        if size > LARGE_BODY_BYTES && body.permit.is_none() {
            body.permit = LARGE_BODIES.acquire().await.ok();
            // Reserving the maximum avoids copying the buffer as it grows. Pages that are never written use no memory.
            body.bytes.reserve_exact(MAX_BODY_BYTES - body.bytes.len());
        }
        body.bytes.extend_from_slice(&chunk);
    }
    Ok(Ok(body))
}
