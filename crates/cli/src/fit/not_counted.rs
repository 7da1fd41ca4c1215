//! Prints what a fit answer leaves out.

use std::io::Write;

use anyhow::Result;
use nodekeep_policy::fit::NotCounted;

use crate::output::{self, Format, printable, warn};

/// Lists the entries after a text answer. CSV has no place for them, so they go to standard error. JSON and YAML have
/// them in `notCounted`.
pub(super) fn write(out: &mut impl Write, output: &output::Flags, entries: &[NotCounted]) -> Result<()> {
    let lines = entries.iter().map(|entry| format!("{}: {}", entry.subject(), entry.message));
    match output.output {
        Some(Format::Json | Format::Yaml) => {}
        Some(Format::Csv) => lines.for_each(|line| warn(&format!("warning: not counted: {line}"))),
        None | Some(Format::Wide) if entries.is_empty() => {}
        None | Some(Format::Wide) => {
            writeln!(out, "\nNot counted:")?;
            for line in lines {
                writeln!(out, "  {}", printable(&line))?;
            }
        }
    }
    Ok(())
}
