//! Benchmarks on fleets too large for an API server, held in memory. `cargo xtask bench in-memory` runs them.

mod feed;
mod fit;
mod plan;
mod preflight;
mod scale;
mod timing;
mod watch;

use anyhow::Result;

/// The controllers' allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SIZES: [&str; 4] = ["500", "1000", "2000", "5000"];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["watch"] => watch::print(),
        ["scale", nodes] => scale::print_row(nodes.parse()?),
        ["preflight", nodes] => preflight::print_row(nodes.parse()?),
        ["preflight"] => {
            preflight::print_head();
            SIZES.into_iter().try_for_each(|nodes| run_alone(&["preflight", nodes]))
        }
        _ => print_fleets(),
    }
}

/// Each measure of memory gets a process of its own, so that none reuses what another has freed.
fn run_alone(arguments: &[&str]) -> Result<()> {
    anyhow::ensure!(std::process::Command::new(std::env::current_exe()?).args(arguments).status()?.success());
    Ok(())
}

fn print_fleets() -> Result<()> {
    scale::print_head();
    SIZES.into_iter().try_for_each(|nodes| run_alone(&["scale", nodes]))?;
    run_alone(&["watch"])?;
    let (fleet, _) = scale::load(5000)?;
    println!("\n| At 5000 nodes | median ms | slowest ms | target ms |\n|---|--:|--:|--:|");
    fit::print(&fleet)?;
    plan::print(fleet)
}
