//! Runs a test in its own Linux namespaces.
//!
//! The test binary starts itself again under `unshare`, for that one test. The network namespace has no route out. In
//! the PID namespace the test is process 1, so every process that it started dies with it, however the test ends.

use std::{
    env, fs,
    io::{self, BufRead, BufReader},
    path::PathBuf,
    process::{self, Command, Stdio},
    sync::OnceLock,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};

use crate::{Profile, binaries, workspace::BIN_DIR};

const INSIDE: &str = "NODEKEEP_ISOLATED";
const SCRATCH: &str = "/dev/shm";
/// This is printed after the test has run, so that a name which matches no test does not count as a pass.
const PASSED: &str = "passed in isolation";

/// Whether this process is a test that [`isolated`] has started.
pub(crate) fn is_isolated() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Returns the environment for a Go program, such as kube-apiserver or Helm. In a test, the settings use more memory to
/// save CPU time.
///
/// Tests run side by side, so one thread for each program keeps every core busy. Benchmarks, the demo and the checks on
/// a real node are not isolated tests, and keep Go's defaults.
pub(crate) fn go_settings() -> &'static [(&'static str, &'static str)] {
    if is_isolated() { &[("GOMAXPROCS", "1"), ("GOGC", "600"), ("GOMEMLIMIT", "640MiB")] } else { &[] }
}

/// Runs the calling test where 10.77.0.0/16, fd77::1 and fd77::2 are local, and nothing else but loopback is reachable.
pub fn isolated(test: impl Future<Output = Result<()>>) -> Result<()> {
    if !is_isolated() {
        return start_inside();
    }
    // Process 1 ignores Ctrl-C, so it exits when its parent closes the pipe instead.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(130);
    });
    run("mount", &format!("-t tmpfs tmpfs {SCRATCH}"), "util-linux")?;
    for step in [
        "link set lo up",
        "addr add 10.77.0.1/16 dev lo",
        "addr add fd77::1/128 dev lo nodad",
        "addr add fd77::2/128 dev lo nodad",
    ] {
        run("ip", step, "iproute2")?;
    }
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?.block_on(test)?;
    println!("{PASSED}");
    Ok(())
}

fn start_inside() -> Result<()> {
    static BINARIES: OnceLock<Result<PathBuf>> = OnceLock::new();
    let binaries = BINARIES.get_or_init(|| binaries(Profile::Debug)).as_ref().map_err(|error| anyhow!("{error:#}"))?;
    let test = thread::current().name().context("call `isolated` from a test's own thread")?.to_owned();
    let is_root = rustix::process::geteuid().is_root();
    let (output, writer) = io::pipe()?;
    let mut unshare = Command::new("unshare");
    if !is_root {
        unshare.arg("--map-root-user");
    }
    let mut child = unshare
        .args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"])
        .arg(env::current_exe()?)
        .args(["--exact", &test, "--nocapture"])
        .envs([(INSIDE, "1"), ("TMPDIR", SCRATCH)])
        .env(BIN_DIR, binaries)
        .env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH")?))
        .stdin(Stdio::piped())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()
        .context("cannot run unshare: install util-linux")?;
    // The command holds copies of the pipe's write end. The loop below ends only when every copy is closed.
    drop(unshare);
    let _open_stdin = child.stdin.take();
    let mut printed = String::new();
    // Each line is printed as it arrives, so that a long run shows its progress under `--nocapture`.
    for line in BufReader::new(output).lines() {
        let line = line? + "\n";
        print!("{line}");
        printed += &line;
    }
    ensure!(child.wait()?.success() && printed.contains(PASSED), "the test failed in isolation. {}", advice(&printed));
    Ok(())
}

fn advice(printed: &str) -> &'static str {
    let restricted =
        fs::read_to_string("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").is_ok_and(|on| on.trim() == "1");
    match (printed.starts_with("unshare:"), restricted) {
        (true, true) => "Allow user namespaces: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0",
        (true, false) => "Cluster tests need root, or a kernel that allows user namespaces.",
        (false, _) => "",
    }
}

fn run(program: &str, arguments: &str, package: &str) -> Result<()> {
    let status = Command::new(program).args(arguments.split(' ')).status();
    ensure!(
        status.with_context(|| format!("cannot run {program}: install {package}"))?.success(),
        "{program} {arguments} failed"
    );
    Ok(())
}
