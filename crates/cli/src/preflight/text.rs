//! Writes a preflight report for a terminal.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use nodekeep_fleet::Text;
use nodekeep_policy::disruption::{
    forecast::Forecast,
    preflight::{Finding, Report},
};

use super::{Origin, summary};
use crate::output::{printable, short_list};

const MOST_WAVES: usize = 5;
const MOST_FINDINGS_OF_A_CODE: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    /// Long lists of findings, nodes and waves are cut short.
    Short,
    Full,
}

impl Detail {
    fn nodes<'a>(self, nodes: impl IntoIterator<Item = &'a Text>) -> String {
        let names: Vec<_> = nodes.into_iter().map(Text::as_str).collect();
        if self == Self::Short { short_list(&names) } else { names.join(", ") }
    }
}

pub(super) fn write(out: &mut impl Write, report: &Report, origin: Origin, detail: Detail) -> Result<()> {
    let mut lines = summary::headlines(report);
    for findings in report.findings.chunk_by(|a, b| a.severity == b.severity) {
        lines.extend(findings_of_one_severity(findings, detail));
    }
    let mut section = |title: &str, items: Vec<String>| {
        if !items.is_empty() {
            lines.extend([String::new(), format!("{title}:")]);
            lines.extend(items.into_iter().map(|item| format!("  {item}")));
        }
    };
    section("Waves", waves(&report.forecast, detail));
    section("Unknown", summary::unknown(report, origin).collect());
    section("Assumptions", report.assumptions.clone());
    Ok(lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?)
}

fn findings_of_one_severity(findings: &[Finding], detail: Detail) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    let mut lines = Vec::new();
    let mut last_heading = String::new();
    for finding @ Finding { severity, code, owner, nodes, message, fix, .. } in findings {
        let count = counts.entry(code).or_default();
        *count += 1;
        if detail == Detail::Short && *count > MOST_FINDINGS_OF_A_CODE {
            continue;
        }
        let owner = owner.as_ref().map(|owner| format!(", owned by {owner}")).unwrap_or_default();
        let heading = format!("{severity:?}: {}{owner}", summary::object_name(finding));
        if heading != last_heading {
            lines.extend([String::new(), heading.clone()]);
            last_heading = heading;
        }
        lines.push(format!("  {code} on {}: {message}.", detail.nodes(nodes)));
        lines.push(format!("  Fix: {fix}."));
    }
    for (code, count) in counts {
        if detail == Detail::Short && count > MOST_FINDINGS_OF_A_CODE {
            lines.extend([String::new(), format!("-o wide shows all {count} findings with the code {code}.")]);
        }
    }
    lines
}

fn waves(Forecast { waves, stuck, .. }: &Forecast, detail: Detail) -> Vec<String> {
    let shown = if detail == Detail::Short { MOST_WAVES } else { waves.len() };
    let mut lines: Vec<_> =
        waves.iter().take(shown).map(|wave| format!("{}  {}", wave.starts_at, detail.nodes(&wave.nodes))).collect();
    if waves.len() > shown {
        lines.push(format!("-o wide shows all {} waves.", waves.len()));
    }
    if !stuck.is_empty() {
        lines.push(format!("{:20}  {}", "never", detail.nodes(stuck)));
    }
    lines
}
