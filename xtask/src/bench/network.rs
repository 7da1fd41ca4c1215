//! Runs a suite in a network namespace, where the backends' addresses are local and there is no route out.

use std::{env, path::Path, process::Command};

use anyhow::{Result, ensure};

const INSIDE: &str = "NODEKEEP_BENCH_INSIDE";

/// Starts this program again in the namespace, for this one suite. That second process runs `measure`.
pub(super) async fn isolated(
    suite: &str,
    binaries: &Path,
    measure: impl AsyncFnOnce(&Path) -> Result<()>,
) -> Result<()> {
    if env::var_os(INSIDE).is_some() {
        return measure(binaries).await;
    }
    let network = r#"PATH=$PATH:/usr/sbin:/sbin
        ip link set lo up && ip addr add 10.77.0.1/16 dev lo && exec "$0" bench "$1""#;
    let mut unshare = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    unshare.args(["--net", "sh", "-c", network]).arg(env::current_exe()?).arg(suite);
    unshare.env(INSIDE, "1").env("NODEKEEP_BIN_DIR", binaries);
    ensure!(unshare.status()?.success(), "the {suite} benchmark failed");
    Ok(())
}
