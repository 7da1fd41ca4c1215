//! Finds free loopback ports.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use anyhow::{Context, Result};

/// The ports are below the ephemeral range, so that no outgoing connection takes one before its server binds it, or
/// while the server restarts.
const FIRST: u32 = 20_000;
const COUNT: u32 = 12_000;

static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..COUNT)));

/// Returns a loopback address that nothing listens on, and that this process has not returned recently.
pub fn free_address() -> Result<SocketAddr> {
    let ports = (0..COUNT).filter_map(|_| u16::try_from(FIRST + NEXT.fetch_add(1, Ordering::Relaxed) % COUNT).ok());
    let mut addresses = ports.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    addresses.find(|address| TcpListener::bind(address).is_ok()).context("no loopback port is free")
}
