//! The HTTP server. It limits the number of connections, the size of their buffers and how long they may be idle.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONNECTION},
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{Problem, Tls};

const MAX_CONNECTIONS: usize = 512;
/// Beyond `MAX_CONNECTIONS`, this many more connections get a 429 reply. Any others are closed without a reply.
const MAX_REFUSALS: usize = 64;
/// The size limit for a request's headers, and for the data that is waiting to be sent.
const BUFFER_BYTES: usize = 32 << 10;
/// How long a client may take to finish the TLS handshake, or to send the headers of its next request.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn serve(listener: TcpListener, router: Router, mut tls: Option<Tls>) {
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let refusals = Arc::new(Semaphore::new(MAX_REFUSALS));
    let refusing_router = Router::new().fallback(async || {
        let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, "the inventory has too many connections: try again");
        ([(CONNECTION, "close")], problem)
    });
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process has most likely run out of file descriptors, so an immediate retry would only spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (permit, router) = if let Ok(permit) = Arc::clone(&connections).try_acquire_owned() {
            (permit, router.clone())
        } else if let Ok(permit) = Arc::clone(&refusals).try_acquire_owned() {
            (permit, refusing_router.clone())
        } else {
            continue;
        };
        let acceptor = tls.as_mut().map(Tls::acceptor);
        set_socket_options(&stream);
        tokio::spawn(async move {
            match acceptor {
                None => serve_connection(stream, router).await,
                Some(acceptor) => {
                    if let Ok(Ok(stream)) = timeout(READ_TIMEOUT, acceptor.accept(stream)).await {
                        serve_connection(stream, router).await;
                    }
                }
            }
            drop(permit);
        });
    }
}

/// Makes the kernel send each event without delay, and close the connection if the client reads nothing for a minute.
fn set_socket_options(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_user_timeout(stream, 60_000);
}

async fn serve_connection(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(BUFFER_BYTES);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await {
        tracing::debug!(%error, "a connection ended with an error");
    }
}
