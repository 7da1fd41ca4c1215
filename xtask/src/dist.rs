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
    /// First pack the plugins in this folder, which were built on other systems. Each is in a folder such as darwin-arm64
    #[arg(long, value_name = "FOLDER")]
    plugins: Option<PathBuf>,
}

/// An operating system, as krew and Go name it.
#[derive(Clone, Copy, PartialEq)]
enum Os {
    Linux,
    Darwin,
    Windows,
}

impl Os {
    const ALL: [Self; 3] = [Self::Linux, Self::Darwin, Self::Windows];

    fn name(self) -> &'static str {
        match self {
            Self::Linux => "linux",
            Self::Darwin => "darwin",
            Self::Windows => "windows",
        }
    }

    fn plugin_file(self) -> String {
        if self == Self::Windows { format!("{PLUGIN}.exe") } else { PLUGIN.into() }
    }

    fn archive_name(self, product: &str, arch: Arch) -> String {
        format!("{product}-{VERSION}-{}-{}.tar.gz", self.name(), arch.name())
    }
}

fn platforms() -> impl Iterator<Item = (Os, Arch)> {
    Os::ALL.into_iter().flat_map(|os| Arch::ALL.map(|arch| (os, arch)))
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let folder = std::path::absolute(flags.out.unwrap_or_else(|| root().join("target/dist")))?;
    if !flags.describe_only {
        write_archives(&flags.target.build()?, &folder)?;
    }
    if let Some(plugins) = &flags.plugins {
        pack_plugins(plugins, &folder)?;
    }
    describe(&folder, flags.repository.as_deref())
}

pub(crate) fn archive_name(product: &str, arch: Arch) -> String {
    Os::Linux.archive_name(product, arch)
}

/// xtask runs only on Linux, so the plugins for other systems are built by Cargo alone, and are packed here.
fn pack_plugins(plugins: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let path = |(os, arch): (Os, Arch)| plugins.join(format!("{}-{}", os.name(), arch.name())).join(os.plugin_file());
    let built: Vec<_> = platforms().filter(|platform| path(*platform).exists()).collect();
    ensure!(!built.is_empty(), "{} holds no plugin: put each in a folder such as darwin-arm64", plugins.display());
    for (os, arch) in built {
        let mut archive = Archive::default();
        archive
            .file("LICENSE", fs::read(root().join("LICENSE"))?)
            .program(os.plugin_file(), fs::read(path((os, arch)))?);
        fs::write(folder.join(os.archive_name(PLUGIN, arch)), gzip(&archive.to_tar()?)?)?;
    }
    Ok(())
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
    let archives = platforms().flat_map(|(os, arch)| [(os, arch, "nodekeep"), (os, arch, PLUGIN)]);
    let mut platforms = Vec::new();
    for (os, arch, product) in archives {
        let name = os.archive_name(product, arch);
        if !folder.join(&name).exists() {
            continue;
        }
        let sum = sha256(&fs::read(folder.join(&name))?);
        writeln!(sums, "{sum}  {name}")?;
        println!("{}", folder.join(&name).display());
        if product == PLUGIN {
            let selector = json!({"matchLabels": {"os": os.name(), "arch": arch.name()}});
            let uri = format!("{place}/{name}");
            platforms.push(json!({"selector": selector, "uri": uri, "sha256": sum, "bin": os.plugin_file()}));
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

    #[test]
    fn plugins_of_other_systems_are_packed_and_described() {
        let (plugins, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        assert!(pack_plugins(plugins.path(), folder.path()).unwrap_err().to_string().contains("holds no plugin"));
        for (platform, file) in [("darwin-arm64", "kubectl-nodekeep"), ("windows-amd64", "kubectl-nodekeep.exe")] {
            fs::create_dir(plugins.path().join(platform)).unwrap();
            fs::write(plugins.path().join(platform).join(file), platform).unwrap();
        }
        pack_plugins(plugins.path(), folder.path()).unwrap();
        describe(folder.path(), None).unwrap();
        let manifest: Value = serde_yaml::from_slice(&fs::read(folder.path().join("nodekeep.yaml")).unwrap()).unwrap();
        let [mac, windows] = manifest["spec"]["platforms"].as_array().unwrap().as_slice() else { panic!("{manifest}") };
        assert_eq!(mac["selector"]["matchLabels"], json!({"os": "darwin", "arch": "arm64"}));
        assert_eq!(windows["bin"], "kubectl-nodekeep.exe");
    }
}
