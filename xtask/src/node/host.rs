//! Checks that the machine can run the test's kubelet, and manages the cgroups that contain the kubelet.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

pub(super) const CNI_PLUGINS: &str = "/usr/lib/cni";
const ELSEWHERE: &str = "Check a kind cluster instead: make e2e-node NODE_ARGS='--kind NAME --host-address IP'";

/// A cgroup hierarchy, and this process's group in it.
#[derive(Debug, PartialEq)]
pub(super) struct Hierarchy {
    pub(super) mount_point: PathBuf,
    /// The hierarchy's controllers, in the form that `mount` takes. It is `None` for the unified hierarchy.
    pub(super) controllers: Option<String>,
    own_group: PathBuf,
}

/// A machine that can run the test's kubelet.
pub(super) struct Host(Vec<Hierarchy>);

impl Host {
    pub(super) fn inspect() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "a real node needs root. {ELSEWHERE}");
        let host = Self::from_tables(&fs::read_to_string("/proc/self/cgroup")?, &fs::read_to_string("/proc/mounts")?)?;
        for (program, package) in
            [("containerd", "containerd"), ("runc", "runc"), ("iptables", "iptables"), ("ip", "iproute2")]
        {
            find_program(program, package)?;
        }
        let bridge = Path::new(CNI_PLUGINS).join("bridge");
        ensure!(bridge.exists(), "{} is missing: install containernetworking-plugins", bridge.display());
        Ok(host)
    }

    pub(super) fn from_tables(memberships: &str, mounts: &str) -> Result<Self> {
        let hierarchy = |line: &str| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let mount_point = mounts.lines().find_map(|mount| match mount.split(' ').collect::<Vec<_>>()[..] {
                [_, at, "cgroup2", ..] if controllers.is_empty() => Some(at),
                [_, at, "cgroup", options, ..] => {
                    let has_all = controllers.split(',').all(|wanted| options.split(',').any(|has| has == wanted));
                    if has_all { Some(at) } else { None }
                }
                _ => None,
            })?;
            Some(Hierarchy {
                own_group: Path::new(mount_point).join(group.trim_start_matches('/')),
                mount_point: mount_point.into(),
                controllers: if controllers.is_empty() { None } else { Some(controllers.into()) },
            })
        };
        let hierarchies: Vec<_> = memberships.lines().filter_map(hierarchy).collect();
        let is_v1 = hierarchies.iter().any(|hierarchy| hierarchy.controllers.as_deref() == Some("memory"));
        ensure!(is_v1, "a real node needs cgroup v1 or hybrid, and this machine has only v2. {ELSEWHERE}");
        Ok(Self(hierarchies))
    }

    pub(super) fn hierarchies(&self) -> &[Hierarchy] {
        &self.0
    }

    /// Returns the cluster's group in each hierarchy, after its parent. The parent is this process's own group, so that
    /// this process's limits apply to the cluster too.
    fn groups(&self) -> impl Iterator<Item = (&Path, PathBuf)> {
        let name = format!("nodekeep-{}", std::process::id());
        self.0.iter().map(move |hierarchy| (hierarchy.own_group.as_path(), hierarchy.own_group.join(&name)))
    }

    /// Moves a process into a new group in every hierarchy.
    pub(super) fn confine(&self, process: u32) -> Result<()> {
        for (parent, group) in self.groups() {
            fs::create_dir(&group).with_context(|| format!("cannot create {}. {ELSEWHERE}", group.display()))?;
            // A new cpuset is empty, and accepts no process until it has CPUs and memory nodes.
            for setting in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|name| group.join(name).exists()) {
                fs::write(group.join(setting), fs::read(parent.join(setting))?)?;
            }
            fs::write(group.join("cgroup.procs"), process.to_string())?;
        }
        Ok(())
    }

    /// Removes the cluster's groups. This fails while a process is still in one of them.
    pub(super) fn remove_groups(&self) -> Result<()> {
        fn remove(group: &Path) -> io::Result<()> {
            for entry in fs::read_dir(group)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    remove(&entry.path())?;
                }
            }
            fs::remove_dir(group)
        }
        let mut left = self.groups().map(|(_, group)| group).filter(|group| group.exists());
        left.try_for_each(|group| remove(&group).with_context(|| format!("cannot remove {}", group.display())))
    }
}

pub(super) fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}

pub(super) fn find_program(name: &str, package: &str) -> Result<PathBuf> {
    let found = env::split_paths(&search_path()).map(|folder| folder.join(name)).find(|file| file.is_file());
    found.with_context(|| format!("{name} is missing: install {package}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hybrid_host_will_do_and_one_with_only_v2_is_told_so() {
        let v2 = "cgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0\n";
        let error = Host::from_tables("0::/user.slice\n", v2).err().unwrap().to_string();
        assert!(error.contains("only v2") && error.contains("--kind"), "{error}");

        let v1 = "cgroup /c/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0\ncgroup /c/memory cgroup rw,memory 0 0\n";
        let host = Host::from_tables("3:rdma:/\n2:memory:/job\n1:cpu,cpuacct:/\n0::/\n", &format!("{v2}{v1}")).unwrap();
        let groups: Vec<_> = host.0.iter().map(|hierarchy| hierarchy.own_group.as_path()).collect();
        assert_eq!(groups, ["/c/memory/job", "/c/cpu,cpuacct", "/sys/fs/cgroup/unified"].map(Path::new));
    }
}
