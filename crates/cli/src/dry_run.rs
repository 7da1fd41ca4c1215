//! `--dry-run`, which every command that writes takes.

use anyhow::{Result, ensure};
use clap::ValueEnum;

#[derive(clap::Args, Clone, Copy)]
#[group(skip)]
pub(crate) struct DryRun {
    /// Only print what would be done, and change nothing
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<Mode>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    None,
    Client,
    #[value(hide = true)]
    Server,
}

impl DryRun {
    /// Fails for kubectl's mode `server`.
    pub(crate) fn is_on(self) -> Result<bool> {
        ensure!(
            self.dry_run != Some(Mode::Server),
            "--dry-run=server is not supported, because a dry run sends no write: use --dry-run"
        );
        Ok(self.dry_run == Some(Mode::Client))
    }
}
