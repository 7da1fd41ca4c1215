//! What operators' tools make of us. `make operations-test` runs these, which need `promtool`, `lua` and
//! PostgreSQL's `pg_config` on PATH.
#![expect(clippy::indexing_slicing, reason = "indexing JSON gives null for what is absent")]

mod gitops;
mod postgres;
mod prometheus;
mod reference;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::root;

/// What a program prints, given this input. It must succeed, and complain of nothing.
fn run(program: &str, arguments: &[&str], input: &str) -> Result<String> {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(root()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("{program} is not on PATH"))?;
    child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    let [out, complaints] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(output.status.success() && complaints.is_empty(), "{program} {arguments:?}: {out}{complaints}");
    Ok(out)
}
