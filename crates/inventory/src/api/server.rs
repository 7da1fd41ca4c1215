//! Accepts connections, within limits of number, size and time.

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
/// So many more are told why they are refused. The rest are only closed.
const MAX_REFUSALS: usize = 64;
/// The most for the head of a request, and for what waits to be sent.
const BUFFER_BYTES: usize = 32 << 10;
/// For a handshake, and for the head of the next request.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn serve(listener: TcpListener, router: Router, mut tls: Option<Tls>) {
    let busy = async || ([(CONNECTION, "close")], Problem::new(StatusCode::TOO_MANY_REQUESTS, "too many connections"));
    let desks = [(MAX_CONNECTIONS, router), (MAX_REFUSALS, Router::new().fallback(busy))];
    let desks = desks.map(|(seats, router)| (Arc::new(Semaphore::new(seats)), router));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely we are out of files, and trying again at once would only spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let free = desks.iter().find_map(|(seats, router)| Some((Arc::clone(seats).try_acquire_owned().ok()?, router)));
        let Some((seat, router)) = free else { continue };
        let (router, acceptor) = (router.clone(), tls.as_mut().map(Tls::acceptor));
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
            drop(seat);
        });
    }
}

/// An event leaves at once, and the kernel drops a reader that has taken nothing for a minute.
fn set_socket_options(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_user_timeout(stream, 60_000);
}

async fn serve_connection(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(BUFFER_BYTES);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await {
        tracing::debug!(%error, "a connection has ended");
    }
}
