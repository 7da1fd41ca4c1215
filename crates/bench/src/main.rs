//! Benchmarks on fleets too large for an API server, held in memory. `cargo xtask bench in-memory` runs them.

mod feed;
mod fit;
mod plan;
mod scale;
mod timing;

use anyhow::Result;

/// The controllers' allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    // Each size gets a process of its own, so that none reuses memory that another has freed.
    if let Some(nodes) = std::env::args().nth(1) {
        return scale::print_row(nodes.parse()?);
    }
    scale::print_head();
    for nodes in ["500", "1000", "2000", "5000"] {
        anyhow::ensure!(std::process::Command::new(std::env::current_exe()?).arg(nodes).status()?.success());
    }
    let (fleet, _) = scale::load(5000)?;
    println!("\n| At 5000 nodes | median ms | slowest ms | target ms |\n|---|--:|--:|--:|");
    fit::print(&fleet)?;
    plan::print(&fleet)
}
