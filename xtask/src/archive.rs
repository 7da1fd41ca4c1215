//! Tar archives whose bytes depend on nothing but the files' names and contents.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

enum Entry {
    Folder,
    File(Vec<u8>),
    Program(Vec<u8>),
}

/// An archive whose files are owned by root, dated 1970 and sorted by name.
#[derive(Default)]
pub(crate) struct Archive(BTreeMap<PathBuf, Entry>);

impl Archive {
    pub(crate) fn file(&mut self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> &mut Self {
        self.add(path.as_ref(), Entry::File(content.into()))
    }

    pub(crate) fn program(&mut self, path: impl AsRef<Path>, content: Vec<u8>) -> &mut Self {
        self.add(path.as_ref(), Entry::Program(content))
    }

    fn add(&mut self, path: &Path, entry: Entry) -> &mut Self {
        let folders = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        self.0.extend(folders.map(|folder| (folder.to_owned(), Entry::Folder)));
        self.0.insert(path.to_owned(), entry);
        self
    }

    pub(crate) fn to_tar(&self) -> Result<Vec<u8>> {
        let mut tar = Builder::new(Vec::new());
        for (path, entry) in &self.0 {
            let (kind, mode, content): (_, _, &[u8]) = match entry {
                Entry::Folder => (EntryType::Directory, 0o755, &[]),
                Entry::File(content) => (EntryType::Regular, 0o644, content),
                Entry::Program(content) => (EntryType::Regular, 0o755, content),
            };
            let mut header = Header::new_ustar();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            header.set_size(content.len().try_into()?);
            tar.append_data(&mut header, path, content)?;
        }
        Ok(tar.into_inner()?)
    }
}

pub(crate) fn gzip(content: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content)?;
    Ok(encoder.finish()?)
}

pub(crate) fn sha256(content: &[u8]) -> String {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
}
