//! The binaries as they ship: optimised, static, and the same bytes wherever the checkout is.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use nodekeep_testkit::{PACKAGES, build, cargo};

/// A processor architecture, as images and Go name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub(crate) const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];
    pub(crate) const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

/// What to build for.
#[derive(clap::Args, Default)]
pub(crate) struct Target {
    /// A Rust target for Linux, which needs its standard library and a C compiler [default: this machine's, with glibc]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
}

/// A folder of static binaries.
pub(crate) struct Binaries {
    folder: PathBuf,
    pub(crate) arch: Arch,
}

impl Binaries {
    pub(crate) fn read(&self, name: &str) -> Result<Vec<u8>> {
        fs::read(self.folder.join(name)).with_context(|| format!("cannot read {name} in {}", self.folder.display()))
    }
}

impl Target {
    pub(crate) fn build(&self) -> Result<Binaries> {
        let host = format!("{}-unknown-linux-gnu", env::consts::ARCH);
        let triple = self.target.as_ref().unwrap_or(&host);
        let arch = match triple.split_once("-unknown-linux-") {
            Some(("x86_64", _)) => Arch::Amd64,
            Some(("aarch64", _)) => Arch::Arm64,
            _ => bail!("cannot build for {triple}: name a target such as aarch64-unknown-linux-gnu"),
        };
        if *triple == host && cfg!(target_os = "linux") {
            let version = Command::new("getconf").arg("GNU_LIBC_VERSION").output().context("cannot run getconf")?;
            check_glibc(&String::from_utf8_lossy(&version.stdout))?;
        }
        let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
        let mut cargo = cargo();
        cargo.args(["build", "--locked", "--release", "--target", triple]);
        cargo.args(PACKAGES.map(|(package, _)| format!("--package={package}")));
        cargo.envs(reproducible(&home.context("set HOME or CARGO_HOME")?));
        Ok(Binaries { folder: build(cargo)?, arch })
    }
}

/// Paths into the checkout are relative already. Those into Cargo's home are not, and mimalloc notes its build's date.
fn reproducible(cargo_home: &Path) -> [(&'static str, String); 3] {
    let mapping = format!("{}=/cargo", cargo_home.display());
    [
        ("CARGO_ENCODED_RUSTFLAGS", format!("-Ctarget-feature=+crt-static\x1f--remap-path-prefix={mapping}")),
        ("CFLAGS", format!("-ffile-prefix-map={mapping}")),
        ("SOURCE_DATE_EPOCH", "0".into()),
    ]
}

/// Before 2.34, a static program resolves names by loading libraries that our images do not hold.
fn check_glibc(version: &str) -> Result<()> {
    let minor = version.trim().strip_prefix("glibc 2.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    ensure!(
        minor >= Some(34),
        "static binaries need glibc 2.34 or later, not {:?}: use the Dockerfile, or a musl --target",
        version.trim()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_glibc_that_resolves_names_statically_will_do() {
        let versions = ["glibc 2.34\n", "glibc 2.41.9000", "glibc 2.31", "glibc 2.4", ""];
        assert_eq!(versions.map(|version| check_glibc(version).is_ok()), [true, true, false, false, false]);
    }
}
