//! Builds an OCI archive for each binary, without a container engine.

mod base;
mod oci;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use nodekeep_testkit::{PACKAGES, root};

pub(crate) use self::oci::Image;
use crate::{
    VERSION,
    archive::Archive,
    build::{Binaries, Profile, Target},
};

/// The limit on the unpacked size of a release image's layers.
const MAX_BYTES: usize = 25_000_000;

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    target: Target,
    /// The tag that the images get when loaded
    #[arg(long, default_value = VERSION, value_parser = tag)]
    tag: String,
    /// The folder to write the images to [default: target/images]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

fn tag(text: &str) -> Result<String> {
    let allowed = |next: char| next.is_ascii_alphanumeric() || "_.-".contains(next);
    let valid = (1..=128).contains(&text.len()) && text.chars().all(allowed) && !text.starts_with(['.', '-']);
    ensure!(valid, "a tag has up to 128 letters, digits, '_', '.' or '-', and does not begin with '.' or '-'");
    Ok(text.into())
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    write_all(&flags.target.build()?, &[&flags.tag], &flags.out.unwrap_or_else(|| root().join("target/images")))
        .map(drop)
}

/// Writes an image of each binary into `folder`, and returns the archives' paths.
pub(crate) fn write_all(binaries: &Binaries, tags: &[&str], folder: &Path) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(folder)?;
    let base = base::layer()?;
    let write = |(_, name): (_, &str)| {
        let program = Archive::default().program(format!("usr/bin/{name}"), binaries.read(name)?).to_tar()?;
        let unpacked = base.len() + program.len();
        let fits = unpacked < MAX_BYTES || binaries.profile == Profile::Dev;
        ensure!(fits, "the image of {name} would unpack to {unpacked} bytes, over {MAX_BYTES}");
        let entrypoint = format!("/usr/bin/{name}");
        let image = Image { name, tags, arch: binaries.arch, entrypoint: &[&entrypoint], layers: &[&base, &program] };
        let path = folder.join(format!("{name}.tar"));
        let (archive, digest) = image.archive()?;
        fs::write(&path, &archive)?;
        let [packed, unpacked] = [archive.len(), unpacked].map(|bytes| bytes as f64 / 1e6);
        println!("{}  {packed:.1} MB ({unpacked:.1} unpacked)  {digest}", path.display());
        Ok(path)
    };
    PACKAGES.into_iter().map(write).collect()
}
