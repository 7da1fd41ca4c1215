//! Every file in `examples/`.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use nodekeep_testkit::{ControlPlane, Options, isolated, root};

use crate::support::{NAMESPACE, same};

pub(crate) fn files_under(path: PathBuf) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(vec![path]);
    }
    let nested = fs::read_dir(path)?.map(|entry| files_under(entry?.path()));
    Ok(nested.collect::<Result<Vec<_>>>()?.concat())
}

#[test]
fn each_applies_without_a_warning() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        plane.install_crds().await?;
        plane.api.create_namespace(NAMESPACE).await?;
        plane.kubectl(&["label", "namespace", NAMESPACE, "pod-security.kubernetes.io/warn=restricted"]).await?;
        for file in files_under(root().join("examples"))? {
            let path = file.to_string_lossy();
            if file.ends_with("inventory-config.yaml") {
                plane.helm(&["install", "it", "charts/nodekeep/charts/inventory", "--values", &path]).await?;
            } else {
                plane.kubectl(&["apply", "--validate=strict", "--warnings-as-errors", "--filename", &path]).await?;
            }
        }
        Ok(())
    })
}

/// Runs `$SCRIPT`, and prints its exit status and whether signal 39 has come. It refuses to run unless it is process 1, so
/// that the signal cannot reach a real init.
const STAND_IN_FOR_INIT: &str = r#"#!/bin/bash
[ $$ = 1 ] || exit 1
trap 'signalled=signalled' 39
sh -c "$SCRIPT" >&2
echo $? $signalled
"#;

#[test]
fn the_job_on_the_node_signals_only_systemd_and_only_in_the_boot_that_it_was_made_for() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        plane.install_crds().await?;
        plane.kubectl(&["apply", "--filename=examples/reboot/on-node.yaml"]).await?;
        let path = "--output=jsonpath={.spec.jobTemplate.spec.template.spec.containers[0].args[0]}";
        let script = plane.kubectl(&["get", "cronjob/reboot-node", "--namespace=node-reboot", path]).await?;
        let this_boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        for (init, boot_id, expected) in [
            ("systemd", this_boot.trim(), "0 signalled\n"),
            ("systemd", "an earlier boot", "0\n"),
            ("pause", this_boot.trim(), "1\n"),
        ] {
            let init = plane.dir().join(init);
            fs::write(&init, STAND_IN_FOR_INIT)?;
            fs::set_permissions(&init, fs::Permissions::from_mode(0o755))?;
            let mut unshare = Command::new("unshare");
            unshare.args(["--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]).arg(init);
            let output = unshare.env("SCRIPT", &script).env("NODEKEEP_BOOT_ID", boot_id).output()?;
            same(String::from_utf8(output.stdout)?, expected).context(String::from_utf8(output.stderr)?)?;
        }
        Ok(())
    })
}
