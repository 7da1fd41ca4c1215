//! Every file in `examples/`.

use std::{fs, path::PathBuf};

use anyhow::Result;
use nodekeep_testkit::{ControlPlane, Options, isolated, root};

use crate::support::NAMESPACE;

fn files_under(path: PathBuf) -> Result<Vec<PathBuf>> {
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
