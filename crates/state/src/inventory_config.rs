//! The inventory's `--config` file, which `kubectl nodekeep garbage` reads too.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result};
use nodekeep_manifest::{FieldError, InputError, MAX_SETTINGS_BYTES, decode_strictly, read_settings};
use nodekeep_policy::{garbage::GcConfig, offers::Offers};
use serde::Deserialize;

use crate::ledger_client::parse_url;

/// The settings of the inventory.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct InventoryConfig {
    /// The rules for which nodes are offered.
    pub offers: Offers,
    /// The rules for which nodes and pods are garbage, and what is done with them.
    pub gc: GcConfig,
}

impl InventoryConfig {
    /// Reads the file, or returns the defaults if there is no path. An error names the file and the line.
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let read = || {
            let mut text = Vec::new();
            File::open(path)?.take(MAX_SETTINGS_BYTES as u64 + 1).read_to_end(&mut text)?;
            anyhow::Ok(Self::parse(&text)?)
        };
        read().with_context(|| path.display().to_string())
    }

    fn parse(text: &[u8]) -> Result<Self, InputError> {
        read_settings(text, |settings| {
            let config: Self = decode_strictly(settings)?;
            if let Some((path, advice)) = config.gc.contradiction() {
                return Err(FieldError::new(advice).under(&path).under(&["gc"]));
            }
            if let Some(ledger) = &config.gc.ledger {
                parse_url(&ledger.url).map_err(|advice| FieldError::new(advice).under(&["gc", "ledger", "url"]))?;
            }
            Ok(config)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = include_str!("../../../examples/inventory-config.yaml");

    #[test]
    fn it_reads_the_same_however_it_was_saved() {
        let read = |text: &[u8]| format!("{:?}", InventoryConfig::parse(text).unwrap());
        let utf16: Vec<u8> = format!("\u{feff}{WHOLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{feff}{}", WHOLE.replace('\n', "\r\n"));
        for saved in [&utf16, windows.as_bytes(), format!("---\n{WHOLE}---\n").as_bytes(), WHOLE.trim_end().as_bytes()]
        {
            assert_eq!(read(saved), read(WHOLE.as_bytes()));
        }
        for blank in ["", "# nothing\n", "gc:\noffers:\n", "{}"] {
            assert_eq!(read(blank.as_bytes()), format!("{:?}", InventoryConfig::default()));
        }
    }

    #[test]
    fn a_fault_is_given_with_its_line() {
        for (text, expected) in [
            ("\ngc:\n  deadnode: {}", "line 3: gc.deadnode: unknown field"),
            ("gc:\n  stuckPod:\n    selector: a=b", "line 3: gc.stuckPod.selector: unknown field"),
            ("gc:\n  deadNode:\n    action: Delete", "line 3: gc.deadNode.action: Delete needs a selector"),
            ("gc:\n  deadNode: {action: Delete, selector: ' '}", "line 2: gc.deadNode.action: Delete needs"),
            ("gc:\n  deadNode: {selector: a b}", "line 2: gc.deadNode.selector: "),
            ("gc:\n  stuckPod: {action: delete}", "line 2: gc.stuckPod.action: unknown variant"),
            ("gc:\n  stuckPod: {after: 1 hour}", "line 2: gc.stuckPod.after: \"1 hour\" is not a duration"),
            ("gc:\n  unknownPod: {action: Delete}", "line 2: gc.unknownPod.action: Delete needs gc.ledger"),
            ("gc:\n  ledger: {url: 'http://a', selector: ''}", "line 2: gc.ledger.selector: write the labels"),
            ("gc:\n  ledger:\n    selector: a=b\n    url: a:80", "line 4: gc.ledger.url: write"),
            ("offers:\n  tolerations:\n  - {}", "line 3: offers.tolerations[0]: write a key"),
            ("offers:\n  tolerations:\n  - key: a\n    efect: x", "line 4: offers.tolerations[0].efect: unknown"),
            ("gc: {}\ngc: {}", "line 2: duplicate"),
            ("gc: {}\n---\noffers: {}", "second document"),
        ] {
            let error = InventoryConfig::parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
