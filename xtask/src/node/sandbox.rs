//! Namespaces and cgroups in which a kubelet can run without touching the machine, and with no route out.
//!
//! This program starts itself again inside them, as process 1. When that process ends, the kernel kills all the others.

use std::{
    env, fs,
    io::{self, Read, Write},
    path::Path,
    process::{self, Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::eventually_within;

use super::{
    cluster::{NODE_ADDRESS, OUTSIDE_ADDRESS},
    host::{Host, search_path},
};
use crate::command::output;

/// The script that runs in the new user namespace. Only in a user namespace does the kubelet leave the machine's
/// sysctls unchanged. The script waits until the namespace's IDs are mapped, and then enters the other namespaces.
const ENTER: &str =
    r#"read -r _ && exec unshare --net --mount --pid --ipc --uts --cgroup --fork --kill-child --mount-proc "$@""#;

struct Sandbox<'a> {
    host: &'a Host,
    child: Child,
}

pub(super) async fn run(host: &Host, scratch: &Path, images: &Path, command: &[String]) -> Result<()> {
    let mut unshare = Command::new("unshare");
    unshare.args(["--user", "sh", "-c", ENTER, "sh"]).arg(env::current_exe()?);
    unshare.args(["e2e-node", "--inside"]).arg(images).arg("--").args(command);
    unshare.env("TMPDIR", scratch).env("PATH", search_path()).stdin(Stdio::piped());
    let mut sandbox = Sandbox { host, child: unshare.spawn().context("cannot run unshare: install util-linux")? };

    let id = sandbox.child.id();
    let ours = fs::read_link("/proc/self/ns/user")?;
    eventually_within(Duration::from_secs(10), "the user namespace exists", async || {
        ensure!(
            fs::read_link(format!("/proc/{id}/ns/user"))? != ours,
            "this kernel does not seem to allow user namespaces"
        );
        Ok(())
    })
    .await?;
    host.confine(id)?;
    for map in ["uid_map", "gid_map"] {
        fs::write(format!("/proc/{id}/{map}"), "0 0 65536")?;
    }
    sandbox.child.stdin.as_mut().context("the sandbox has no standard input")?.write_all(b"\n")?;

    let exit_status = async || sandbox.child.try_wait()?.context("the sandbox is still running");
    let status = eventually_within(Duration::MAX, "the sandbox exits", exit_status).await?;
    eventually_within(Duration::from_secs(30), "nothing of the node is left", async || host.remove_groups()).await?;
    ensure!(status.success(), "the run on the real node failed");
    Ok(())
}

impl Drop for Sandbox<'_> {
    /// Cleans up after an interrupt or an error. `wait` closes the child's standard input, which tells process 1 to
    /// exit.
    fn drop(&mut self) {
        let _ = self.child.wait();
        if let Err(error) = self.host.remove_groups() {
            eprintln!("warning: {error:#}");
        }
    }
}

/// Sets up the mounts and the network that a kubelet expects in the new namespaces.
pub(super) fn set_up() -> Result<()> {
    ensure!(process::id() == 1, "--inside is for internal use: run e2e-node without it");
    thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        process::exit(130);
    });
    let host = Host::from_tables(&fs::read_to_string("/proc/self/cgroup")?, &fs::read_to_string("/proc/mounts")?)?;
    fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
    let mut steps = vec!["mount -t sysfs -o ro sysfs /sys".to_owned(), "mount -t tmpfs tmpfs /sys/fs/cgroup".into()];
    // A hierarchy that is mounted inside the cgroup namespace has this process's group as its root.
    for hierarchy in host.hierarchies() {
        let kind = hierarchy.controllers.as_ref().map_or("cgroup2".into(), |names| format!("cgroup -o {names}"));
        let at = hierarchy.mount_point.display();
        steps.extend([format!("mkdir -p {at}"), format!("mount -t {kind} cgroup {at}")]);
    }
    steps.extend([
        "mount --bind /proc/sys/net /proc/sys/net".into(),
        "mount --rbind /proc/sys /proc/sys".into(),
        "mount -o remount,bind,ro /proc/sys".into(),
        // The kubelet, containerd's shim and the CNI plugins cannot be told to write elsewhere.
        "mount -t tmpfs tmpfs /run".into(),
        "mount -t tmpfs tmpfs /var/lib".into(),
        "mount -t tmpfs tmpfs /var/log".into(),
        "mount --make-rshared /".into(),
        "hostname node".into(),
        "ip link set lo up".into(),
        "ip link add node0 up type bridge".into(),
        format!("ip addr add {NODE_ADDRESS}/24 dev node0"),
        format!("ip addr add {OUTSIDE_ADDRESS}/32 dev node0"),
        // kube-proxy rewrites only packets that have a route.
        "ip route add 10.96.0.0/16 dev node0".into(),
    ]);
    steps
        .iter()
        .filter_map(|step| step.split_once(' '))
        .try_for_each(|(program, arguments)| output(Command::new(program).args(arguments.split(' '))).map(drop))
}
