//! Writes a preflight report as Markdown, for a ticket or a pull request.

use std::io::Write;

use anyhow::Result;
use nodekeep_fleet::Text;
use nodekeep_policy::disruption::preflight::Report;

use super::{Origin, summary};
use crate::output::{printable, short_list};

pub(super) fn write(out: &mut impl Write, report: &Report, origin: Origin) -> Result<()> {
    write_list(out, "# Preflight", summary::headlines(report))?;
    if !report.findings.is_empty() {
        writeln!(out, "## Findings\n\n| Severity | Code | Object | Owner | Nodes | What would happen | Fix |")?;
        writeln!(out, "|---|---|---|---|---|---|---|")?;
        for finding in &report.findings {
            let cells = [
                format!("{:?}", finding.severity),
                finding.code.to_string(),
                summary::object_name(finding),
                finding.owner.clone().unwrap_or_default(),
                short_list(&finding.nodes.iter().map(Text::as_str).collect::<Vec<_>>()),
                finding.message.clone(),
                finding.fix.clone(),
            ];
            writeln!(out, "| {} |", cells.map(|cell| escaped(&cell)).join(" | "))?;
        }
        writeln!(out)?;
    }
    write_list(out, "## Nodes that would be stuck", report.forecast.stuck.iter().map(Text::to_string).collect())?;
    write_list(out, "## Unknown", summary::unknown(report, origin).collect())?;
    write_list(out, "## Assumptions", report.assumptions.clone())
}

fn write_list(out: &mut impl Write, heading: &str, items: Vec<String>) -> Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    writeln!(out, "{heading}\n")?;
    for item in items {
        writeln!(out, "- {}", escaped(&item))?;
    }
    Ok(writeln!(out)?)
}

/// Keeps text from a cluster from becoming a link, a tag, emphasis or another cell.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for character in printable(text).chars() {
        if "\\`*_[]<>|&#~$@".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
