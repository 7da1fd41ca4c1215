//! Benchmarks on fleets too large for an API server, held in memory. `cargo xtask bench in-memory` runs them.

mod feed;
mod fit;
mod plan;
mod scale;
mod timing;
mod watch;

use anyhow::Result;

/// The controllers' allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    // Each measure of memory gets a process of its own, so that none reuses what another has freed.
    match std::env::args().nth(1).as_deref() {
        Some("watch") => return watch::print(),
        Some(nodes) => return scale::print_row(nodes.parse()?),
        None => scale::print_head(),
    }
    for part in ["500", "1000", "2000", "5000", "watch"] {
        anyhow::ensure!(std::process::Command::new(std::env::current_exe()?).arg(part).status()?.success());
    }
    let (fleet, _) = scale::load(5000)?;
    println!("\n| At 5000 nodes | median ms | slowest ms | target ms |\n|---|--:|--:|--:|");
    fit::print(&fleet)?;
    plan::print(fleet)
}
