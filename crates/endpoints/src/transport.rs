//! Sends one HTTP request over a connection that the caller has opened.
//!
//! This module never dials, so a request can only go to an address that the caller has checked with the guard.

use http::{Request, Response};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

/// The size limit for the status line and headers of a reply.
pub(crate) const MAX_HEAD_BYTES: usize = 64 << 10;

pub(crate) type Get = Request<Empty<&'static [u8]>>;

/// Sends `request` with HTTP/1.1, and keeps the connection open until `read` has finished with the reply.
pub(crate) async fn exchange<T, F: Future<Output = hyper::Result<T>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Get,
    read: impl FnOnce(Response<Incoming>) -> F,
) -> hyper::Result<T> {
    let handshake =
        hyper::client::conn::http1::Builder::new().max_buf_size(MAX_HEAD_BYTES).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await?;
    drive_connection(connection, async { read(sender.send_request(request).await?).await }).await
}

/// Polls `connection` until `work` is done. The result of `connection` is ignored, because `work` sees its errors too.
pub(crate) async fn drive_connection<T>(connection: impl Future, work: impl Future<Output = T>) -> T {
    let drive = async {
        connection.await;
        std::future::pending().await
    };
    tokio::select! {
        done = work => done,
        never = drive => never,
    }
}
