//! Fills the subcharts with real copies of what they share, so that each installs alone from a checkout.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use nodekeep_testkit::{Program, Tool, root};

use crate::{
    crds,
    generated::{Generated, Mode},
};

const UMBRELLA: &str = "charts/nodekeep";

pub(crate) fn run(mode: Mode) -> Result<()> {
    let crds = crds::all()?;
    let mut generated = Generated::default();
    let subcharts =
        Program::ALL.map(|program| (program.chart(), Path::new(UMBRELLA).join("charts").join(program.chart())));
    for (chart, folder) in &subcharts {
        let own: Vec<_> = crds.iter().filter(|crd| crd.chart == *chart).collect();
        generated.folders.push(folder.join("files/crds"));
        generated
            .files
            .extend(own.iter().map(|crd| (folder.join("files/crds").join(&crd.file_name), crd.yaml.clone())));
        for name in std::iter::once("_common.tpl").chain((!own.is_empty()).then_some("crds.yaml")) {
            let source = fs::read_to_string(root().join("charts/common").join(name))?;
            let notice =
                format!("{{{{- /* Copied from charts/common/{name} by `cargo xtask charts`. Do not edit. */ -}}}}");
            generated.files.insert(folder.join("templates").join(name), format!("{notice}\n{source}"));
        }
    }
    generated.sync(root(), mode, "charts")?;
    if mode.check {
        let mut lint = Command::new(Tool::Helm.path()?);
        lint.current_dir(root())
            .args(["lint", "--strict", "--quiet", UMBRELLA])
            .args(subcharts.map(|(_, folder)| folder));
        ensure!(lint.status()?.success(), "helm lint failed");
    }
    Ok(())
}
