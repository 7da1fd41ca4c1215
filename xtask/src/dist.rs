//! Writes the release archives, their checksums and the krew manifest.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{PACKAGES, PLUGIN, root};
use serde_json::{Value, json};

use crate::{
    VERSION,
    archive::{Archive, gzip, sha256},
    build::{Arch, Binaries, Target},
};

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    target: Target,
    /// The folder to write the archives to [default: target/dist]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// The GitHub repository whose release will hold the archives [default: the manifest points at the folder]
    #[arg(long, value_name = "URL")]
    repository: Option<String>,
    /// Build nothing, and only describe the archives that are in the folder
    #[arg(long, conflicts_with = "target")]
    describe_only: bool,
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let folder = std::path::absolute(flags.out.unwrap_or_else(|| root().join("target/dist")))?;
    if !flags.describe_only {
        write_archives(&flags.target.build()?, &folder)?;
    }
    describe(&folder, flags.repository.as_deref())
}

pub(crate) fn archive_name(product: &str, arch: Arch) -> String {
    format!("{product}-{VERSION}-linux-{}.tar.gz", arch.name())
}

/// Writes one archive of all the binaries, and one of the plugin alone.
pub(crate) fn write_archives(binaries: &Binaries, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    for (product, names) in [("nodekeep", PACKAGES.map(|(_, binary)| binary).as_slice()), (PLUGIN, &[PLUGIN])] {
        let mut archive = Archive::default();
        archive.file("LICENSE", fs::read(root().join("LICENSE"))?);
        for name in names {
            archive.program(name, binaries.read(name)?);
        }
        fs::write(folder.join(archive_name(product, binaries.arch)), gzip(&archive.to_tar()?)?)?;
    }
    Ok(())
}

/// Writes the checksums and the krew manifest. They cover every architecture in `folder`, so archives that were built
/// on several machines can be gathered there first.
fn describe(folder: &Path, repository: Option<&str>) -> Result<()> {
    let repository = repository.map(|url| url.trim_end_matches('/'));
    let place =
        repository.map_or(format!("file://{}", folder.display()), |url| format!("{url}/releases/download/v{VERSION}"));
    let mut sums = String::new();
    let mut platforms = Vec::new();
    for (arch, product) in Arch::ALL.into_iter().flat_map(|arch| [(arch, "nodekeep"), (arch, PLUGIN)]) {
        let name = archive_name(product, arch);
        if !folder.join(&name).exists() {
            continue;
        }
        let sum = sha256(&fs::read(folder.join(&name))?);
        writeln!(sums, "{sum}  {name}")?;
        println!("{}", folder.join(&name).display());
        if product == PLUGIN {
            let selector = json!({"matchLabels": {"os": "linux", "arch": arch.name()}});
            let uri = format!("{place}/{name}");
            platforms.push(json!({"selector": selector, "uri": uri, "sha256": sum, "bin": PLUGIN}));
        }
    }
    ensure!(!platforms.is_empty(), "{} holds no archive of {PLUGIN} {VERSION}", folder.display());

    let mut manifest: Value = serde_yaml::from_slice(&fs::read(root().join("packaging/krew.yaml"))?)?;
    let spec = manifest.get_mut("spec").and_then(Value::as_object_mut).context("the krew manifest has no spec")?;
    spec.extend([("version".into(), format!("v{VERSION}").into()), ("platforms".into(), platforms.into())]);
    spec.extend(repository.map(|url| ("homepage".into(), url.into())));
    fs::write(folder.join("nodekeep.yaml"), serde_yaml::to_string(&manifest)?)?;
    Ok(fs::write(folder.join("SHA256SUMS"), sums)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_krew_manifest_has_each_plugin_archive_in_the_folder() {
        let folder = tempfile::tempdir().unwrap();
        assert!(describe(folder.path(), None).unwrap_err().to_string().contains("holds no archive"));
        for (product, arch) in [(PLUGIN, Arch::Amd64), (PLUGIN, Arch::Arm64), ("nodekeep", Arch::Arm64)] {
            fs::write(folder.path().join(archive_name(product, arch)), arch.name()).unwrap();
        }
        describe(folder.path(), Some("https://example.com/a/b/")).unwrap();
        let manifest: Value = serde_yaml::from_slice(&fs::read(folder.path().join("nodekeep.yaml")).unwrap()).unwrap();
        let [_, arm] = manifest["spec"]["platforms"].as_array().unwrap().as_slice() else { panic!("{manifest}") };
        let uri = format!("https://example.com/a/b/releases/download/v{VERSION}/{PLUGIN}-{VERSION}-linux-arm64.tar.gz");
        assert_eq!([&arm["uri"], &arm["sha256"]], [&uri, &sha256(b"arm64")]);
        assert_eq!(fs::read_to_string(folder.path().join("SHA256SUMS")).unwrap().lines().count(), 3);
    }
}
