//! The sentences of a preflight report that its text and its Markdown share.

use std::collections::{BTreeMap, BTreeSet};

use nodekeep_api::Duration;
use nodekeep_policy::disruption::{
    forecast::Forecast,
    preflight::{Finding, Report, Severity, Unknown},
};

use super::Origin;

/// The three or four lines that lead the report.
pub(super) fn headlines(report: &Report) -> Vec<String> {
    let mut lines = vec![blocked(report), harmed(report), duration(&report.forecast)];
    lines.extend(
        report.forecast.limited_by.as_ref().map(|limit| format!("The pace is limited, because {}.", limit.message)),
    );
    lines
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Counts the findings of one severity by their code, as in `2 Outage, 1 JobLost`.
fn by_code(report: &Report, severity: Severity) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for finding in report.findings.iter().filter(|finding| finding.severity == severity) {
        *counts.entry(finding.code).or_default() += 1;
    }
    counts.iter().map(|(code, count)| format!("{count} {code}")).collect::<Vec<_>>().join(", ")
}

fn blocked(report: &Report) -> String {
    let Forecast { nodes, stuck, .. } = &report.forecast;
    let nodes = counted(*nodes, "node");
    // Without the webhooks, only a note can be missing.
    let is_complete = report.unknown.iter().all(|unknown| unknown.kind.ends_with("WebhookConfiguration"));
    let caveat = if is_complete { "" } else { ", as far as could be read" };
    match stuck.len() {
        0 => format!("Nothing blocks the rotation of {nodes}{caveat}."),
        stuck => format!("{stuck} of {nodes} would be stuck ({}).", by_code(report, Severity::Blocks)),
    }
}

fn harmed(report: &Report) -> String {
    let harms = report.findings.iter().filter(|finding| finding.severity == Severity::Harms);
    match harms.map(object_name).collect::<BTreeSet<_>>().len() {
        0 => "No workload would be harmed.".into(),
        harmed => format!("{} would be harmed ({}).", counted(harmed, "workload"), by_code(report, Severity::Harms)),
    }
}

fn duration(forecast: &Forecast) -> String {
    if forecast.finished == 0 {
        return "No node would be replaced.".into();
    }
    format!(
        "Replacing {} would take {}, until {}, with {} and {}.",
        counted(forecast.finished, "node"),
        rounded(forecast.seconds),
        forecast.ends_at.strftime("%a %Y-%m-%d %H:%M UTC"),
        counted(forecast.waves.len(), "wave"),
        counted(forecast.pods_moved, "pod move"),
    )
}

/// A forecast is no more exact than this.
fn rounded(seconds: u64) -> Duration {
    let unit = match seconds {
        ..600 => 1,
        600..86_400 => 60,
        _ => 3600,
    };
    Duration::from_secs(seconds.saturating_add(unit / 2) / unit * unit)
}

/// The kind and the name of a finding's object, such as `Deployment shop/web`.
pub(super) fn object_name(Finding { kind, namespace, name, .. }: &Finding) -> String {
    if namespace.is_empty() { format!("{kind} {name}") } else { format!("{kind} {namespace}/{name}") }
}

/// A sentence for each kind that could not be read.
pub(super) fn unknown(report: &Report, origin: Origin) -> impl Iterator<Item = String> {
    report.unknown.iter().map(move |Unknown { kind, message }| match origin {
        Origin::Cluster => format!("You may not list the kind {kind}: {message}."),
        Origin::Dump => format!("The dump has no {kind}. If the cluster has any, {message}."),
    })
}
