//! The backends and registries of the tenants benchmark.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
    task::JoinSet,
};

/// What a server does with each connection.
#[derive(Clone)]
pub(super) enum Behaviour {
    /// The server sends this body, and closes the connection.
    Answer(Arc<str>),
    /// The server sends this many bytes of a longer body, and then nothing more.
    StallAfter(usize),
    /// The server never accepts a connection.
    Silent,
}

/// Servers that stop when this value is dropped.
#[derive(Default)]
pub(super) struct Servers(JoinSet<std::io::Result<()>>);

impl Servers {
    /// Listens on a port of every address, and returns the count of the replies that have been sent in full.
    pub(super) fn listen(&mut self, port: u16, behaviour: Behaviour) -> Result<Arc<AtomicUsize>> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(([0, 0, 0, 0], port).into())?;
        let listener = socket.listen(if matches!(behaviour, Behaviour::Silent) { 1 } else { 4096 })?;
        let replies = Arc::<AtomicUsize>::default();
        let counted = Arc::clone(&replies);
        self.0.spawn(async move {
            let (body, length): (Arc<str>, usize) = match behaviour {
                Behaviour::Answer(body) => (Arc::clone(&body), body.len()),
                Behaviour::StallAfter(bytes) => (" ".repeat(bytes).into(), bytes + 1),
                Behaviour::Silent => return std::future::pending().await,
            };
            let head = format!("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n");
            let reply: Arc<str> = (head + &body).into();
            loop {
                let (mut stream, _) = listener.accept().await?;
                let (reply, counted) = (Arc::clone(&reply), Arc::clone(&counted));
                tokio::spawn(async move {
                    let _request = stream.read(&mut [0; 1024]).await?;
                    stream.write_all(reply.as_bytes()).await?;
                    // The client closes the connection once it has the whole reply, or has given up.
                    let _end = stream.read(&mut [0; 1]).await;
                    counted.fetch_add(1, Relaxed);
                    std::io::Result::Ok(())
                });
            }
        });
        Ok(replies)
    }

    pub(super) async fn stop(mut self) {
        self.0.shutdown().await;
    }
}
