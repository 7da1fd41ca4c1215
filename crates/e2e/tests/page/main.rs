//! The inventory's page in headless Chromium. `make page-test` runs these, and leaves screenshots in `target/page`.
//!
//! A control plane and a browser take seconds to start, so each test takes them through several scenarios.
#![expect(clippy::indexing_slicing, reason = "indexing JSON gives null for what is absent")]

mod browser;
mod connection;
mod fit;
mod fleet;
mod map;
mod navigation;
mod rotation;
mod scale;

use anyhow::Result;
use nodekeep_testkit::{ControlPlane, Controller, Profile, Program, binaries};

use crate::browser::Browser;

const TILES: &str = "$$('#map .node').length";
/// Users' text must appear as it is, and must not become an element.
const MARKUP: &str = "<img src=x onerror=alert(1)>";

async fn start(plane: &ControlPlane, flags: &[&str]) -> Result<(Controller, Browser)> {
    let inventory = Controller::start(&binaries(Profile::Debug)?, Program::Inventory, &plane.kubeconfig(), flags)?;
    Ok((inventory.ready().await?, Browser::start(plane.dir()).await?))
}

fn home(inventory: &Controller) -> String {
    format!("http://{}/", inventory.api_address)
}

/// The CSS selector of a node's tile.
fn tile(number: usize) -> String {
    format!("#map [value=worker-{number:02}]")
}
