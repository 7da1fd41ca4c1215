//! Reads the body of a registry's reply, within limits on its size and duration.

use std::{
    io::Read,
    time::{Duration, Instant},
};

use flate2::read::MultiGzDecoder;
use http::{HeaderMap, Response, StatusCode, header::CONTENT_ENCODING};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::buffers::{Dropped, ReplyBuffers};

/// The time limit for the status line and headers of a reply. The body gets the same amount of time again.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// The size limit for a body, both as it is sent and once it is decoded.
const MAX_BODY_BYTES: usize = 16 << 20;
static BUFFERS: ReplyBuffers = ReplyBuffers::new(MAX_BODY_BYTES * 5 / 2);

pub(in crate::source) type Reply = Response<Vec<u8>>;

/// Returns the body of a reply with status 200. Any other status is an error.
pub(in crate::source) fn ok_body(reply: &Reply) -> Result<&[u8], String> {
    match reply.status().as_u16() {
        200 => Ok(reply.body()),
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
        return Ok(Ok(Response::from_parts(head, Vec::new())));
    }
    Ok(match timeout(REPLY_TIMEOUT, collect(incoming)).await {
        Ok(body) => body?.and_then(|body| decode(&head.headers, body)).map(|body| Response::from_parts(head, body)),
        Err(_) => Err(format!("the registry's reply did not end within {}s", REPLY_TIMEOUT.as_secs())),
    })
}

async fn collect(mut incoming: Incoming) -> hyper::Result<Result<Vec<u8>, String>> {
    let buffer = BUFFERS.open(Instant::now());
    let mut size = 0;
    while let Some(frame) = incoming.frame().await {
        let chunk = frame?.into_data().unwrap_or_default();
        size += chunk.len();
        if size > MAX_BODY_BYTES {
            return Ok(Err(too_large()));
        }
        if buffer.append(&chunk, Instant::now()) == Err(Dropped) {
            break;
        }
    }
    let dropped =
        "the registry's reply was dropped as the largest and slowest of too many at once, and is asked for again";
    Ok(buffer.finish().map_err(|Dropped| dropped.into()))
}

/// Some registries compress their reply although the request does not ask for that.
fn decode(headers: &HeaderMap, body: Vec<u8>) -> Result<Vec<u8>, String> {
    let encoding = headers.get(CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase());
    if !matches!(encoding.as_deref(), Some(b"gzip" | b"x-gzip")) {
        return Ok(body);
    }
    let mut decoded = Vec::new();
    let mut decoder = MultiGzDecoder::new(body.as_slice()).take(MAX_BODY_BYTES as u64 + 1);
    decoder.read_to_end(&mut decoded).map_err(|_| "the registry's reply is marked as gzip, but cannot be decoded")?;
    if decoded.len() > MAX_BODY_BYTES {
        return Err(too_large());
    }
    Ok(decoded)
}

fn too_large() -> String {
    format!("the registry's reply is over {} MiB", MAX_BODY_BYTES >> 20)
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, read::GzEncoder};

    use super::*;

    #[test]
    fn a_gzip_reply_has_the_same_size_limit_once_it_is_decoded() {
        let headers = HeaderMap::from_iter([(CONTENT_ENCODING, "GZIP".parse().unwrap())]);
        let mut mebibyte = Vec::new();
        GzEncoder::new(&vec![b' '; 1 << 20][..], Compression::fast()).read_to_end(&mut mebibyte).unwrap();
        assert_eq!(decode(&headers, mebibyte.repeat(16)).map(|body| body.len()), Ok(MAX_BODY_BYTES));
        assert_eq!(decode(&headers, mebibyte.repeat(1000)), Err(too_large()));
        for broken in [&mebibyte[..100], b"a secret"] {
            assert!(decode(&headers, broken.into()).unwrap_err().ends_with("cannot be decoded"));
        }
    }
}
