//! An HTTP CONNECT proxy on loopback, whose every tunnel leads to one server.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

pub(super) struct Tunnel {
    pub(super) address: SocketAddr,
    heads: Arc<Mutex<String>>,
    _server: AbortOnDropHandle<()>,
}

impl Tunnel {
    pub(super) async fn start(server: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let heads = Arc::new(Mutex::new(String::new()));
        let seen = Arc::clone(&heads);
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server, Arc::clone(&seen)));
            }
        });
        Ok(Self { address, heads, _server: AbortOnDropHandle::new(task) })
    }

    /// Returns the CONNECT requests that have arrived since the last call, with their headers.
    pub(super) fn take_requests(&self) -> String {
        std::mem::take(&mut *self.heads.lock())
    }
}

async fn relay(mut client: TcpStream, server: SocketAddr, heads: Arc<Mutex<String>>) -> Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    heads.lock().push_str(&head);
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?;
    Ok(())
}
