//! Generated files are committed. One function both writes them and checks them for drift.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Mode {
    /// Change nothing, and fail if a file is out of date
    #[arg(long)]
    pub(crate) check: bool,
}

/// The generated files with their content, by path from the root of the checkout.
#[derive(Default)]
pub(crate) struct Generated {
    pub(crate) files: BTreeMap<PathBuf, String>,
    /// Folders that hold nothing but generated files.
    pub(crate) folders: Vec<PathBuf>,
}

impl Generated {
    pub(crate) fn sync(&self, root: &Path, mode: Mode, task: &str) -> Result<()> {
        let outdated = self
            .files
            .iter()
            .filter(|(path, content)| fs::read_to_string(root.join(path)).ok().as_ref() != Some(content));
        let present = self.folders.iter().flat_map(|folder| {
            fs::read_dir(root.join(folder)).into_iter().flatten().flatten().map(|entry| folder.join(entry.file_name()))
        });
        let stale: Vec<_> = outdated
            .map(|(path, _)| path.clone())
            .chain(present.filter(|path| !self.files.contains_key(path)))
            .collect();
        ensure!(!mode.check || stale.is_empty(), "these files are out of date: {stale:?}; run `cargo xtask {task}`");
        for path in stale {
            let file = root.join(&path);
            match self.files.get(&path) {
                Some(content) => {
                    if let Some(folder) = file.parent() {
                        fs::create_dir_all(folder)?;
                    }
                    fs::write(&file, content)?;
                }
                None => fs::remove_file(&file)?,
            }
            println!("updated {}", path.display());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_edited_and_stray_files_are_drift() {
        let root = tempfile::tempdir().unwrap();
        let generated = Generated { files: [("out/a".into(), "text".into())].into(), folders: vec!["out".into()] };
        let sync = |check| generated.sync(root.path(), Mode { check }, "task").is_ok();
        assert_eq!([true, false, true].map(sync), [false, true, true]);
        for file in ["out/a", "out/stray"] {
            fs::write(root.path().join(file), "edited").unwrap();
            assert_eq!([true, true, false, true].map(sync), [false, false, true, true], "{file}");
        }
    }
}
