//! The `nodekeep-simulator` binary.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    nodekeep_runtime::run(nodekeep_runtime::program!(), nodekeep_simulator::run)
}
