//! One HTTP/1.1 request on a connection that the caller has opened, and so to an address that the caller has checked.

use http::{Request, Response};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) const MAX_HEAD_BYTES: usize = 64 << 10;

pub(crate) type Get = Request<Empty<&'static [u8]>>;

/// Sends `request`, and keeps the connection going for as long as `read` takes.
pub(crate) async fn exchange<T, F: Future<Output = hyper::Result<T>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Get,
    read: impl FnOnce(Response<Incoming>) -> F,
) -> hyper::Result<T> {
    let handshake =
        hyper::client::conn::http1::Builder::new().max_buf_size(MAX_HEAD_BYTES).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await?;
    driving(connection, async { read(sender.send_request(request).await?).await }).await
}

/// Runs `connection` until `work` is done. Its errors reach `work` too.
pub(crate) async fn driving<T>(connection: impl Future, work: impl Future<Output = T>) -> T {
    let drive = async {
        connection.await;
        std::future::pending().await
    };
    tokio::select! {
        done = work => done,
        never = drive => never,
    }
}
