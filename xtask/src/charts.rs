//! Copies the shared files into each subchart, so that each subchart can be installed alone from a checkout.

mod kubernetes;
mod values;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use nodekeep_testkit::{Program, Tool, root};

use self::values::Values;
use crate::{
    VERSION, crds,
    generated::{Generated, Mode},
};

pub(crate) const UMBRELLA: &str = "charts/nodekeep";
const TEMPLATES: &str = "charts/common/templates";

pub(crate) fn subchart(program: Program) -> PathBuf {
    Path::new(UMBRELLA).join("charts").join(program.chart())
}

/// The folder of each subchart, and then the umbrella's.
pub(crate) fn all() -> impl Iterator<Item = PathBuf> {
    Program::ALL.into_iter().map(subchart).chain([UMBRELLA.into()])
}

pub(crate) fn run(mode: Mode) -> Result<()> {
    kubernetes::refresh(mode)?;
    let crds = crds::all()?;
    let mut generated = Generated::default();
    let mut umbrella = Values::read(&["global", "nodekeep"])?;
    generated.files.extend([template(Path::new(UMBRELLA), "_checks.tpl")?]);
    for program in Program::ALL {
        let chart = program.chart();
        let folder = subchart(program);
        let own: Vec<_> = crds.iter().filter(|crd| crd.chart == chart).collect();
        generated.folders.push(folder.join("files/crds"));
        generated
            .files
            .extend(own.iter().map(|crd| (folder.join("files/crds").join(&crd.file_name), crd.yaml.clone())));
        for entry in fs::read_dir(root().join(TEMPLATES))? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name != "crds.yaml" || !own.is_empty() {
                generated.files.extend([template(&folder, &name)?]);
            }
        }
        let mut sources = vec!["global", "controller"];
        if !own.is_empty() {
            sources.push("crds");
        }
        sources.push(chart);
        let values = Values::read(&sources)?;
        generated.files.extend(values.files(&folder)?);
        umbrella.add_subchart(chart, &values)?;
    }
    generated.files.extend(umbrella.files(Path::new(UMBRELLA))?);
    let licence = fs::read_to_string(root().join("LICENSE"))?;
    generated.files.extend(all().map(|folder| (folder.join("LICENSE"), licence.clone())));
    generated.sync(root(), mode, "charts")?;
    if mode.check { lint() } else { Ok(()) }
}

fn template(chart: &Path, name: &str) -> Result<(PathBuf, String)> {
    // Unlike `.Chart.Name`, the folder's name does not change when the chart is installed under an alias.
    let own_name = chart.file_name().unwrap_or_default().to_string_lossy();
    let source = fs::read_to_string(root().join(TEMPLATES).join(name))?.replace("CHART", &own_name);
    let notice = format!("{{{{- /* Copied from {TEMPLATES} by `cargo xtask charts`. Do not edit. */ -}}}}");
    Ok((chart.join("templates").join(name), format!("{notice}\n{source}")))
}

fn lint() -> Result<()> {
    for folder in all() {
        let chart: serde_json::Value = serde_yaml::from_slice(&fs::read(root().join(&folder).join("Chart.yaml"))?)?;
        let current = ["version", "appVersion"].iter().all(|key| chart.get(key).is_some_and(|given| given == VERSION));
        ensure!(current, "{}/Chart.yaml must have version and appVersion {VERSION}", folder.display());
    }
    for helm in Tool::HELMS {
        let mut lint = Command::new(helm.path()?);
        lint.current_dir(root()).args(["lint", "--strict", "--quiet"]).args(all());
        ensure!(lint.status()?.success(), "{} lint failed", helm.name());
    }
    Ok(())
}
