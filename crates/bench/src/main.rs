//! Benchmarks on fleets too large for an API server, held in memory. `cargo xtask bench in-memory` runs them.

mod feed;
mod fit;
mod scale;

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
    fit::print()
}
