//! `kubectl nodekeep fit`: checks whether pods fit in the cluster.

mod each_outage;
mod not_counted;
mod tables;
mod tally;
mod text;

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use clap::{ArgGroup, value_parser};
use nodekeep_fleet::Selector;
use nodekeep_policy::fit::{Detail, MAX_REPLICAS, Outcome, Question, ScaleUp, WhatIf, Workload};
use serde_json::json;

use self::text::Report;
use crate::{
    Answer,
    manifests::{Recursion, read_workloads},
    output::{self, Format, warn},
    source::{self, Scope},
};

const NOTHING_CHECKED: &str = "No pod was checked, because the input has no pod template that can be counted.";

#[derive(clap::Args)]
#[command(group(
    ArgGroup::new("pods").required(true).multiple(true).args(["filename", "without", "outage", "outage_each"])
))]
#[command(group(ArgGroup::new("nodes").args(["without", "outage", "outage_each"])))]
pub(crate) struct Flags {
    /// Place the Pods and workloads of this manifest or directory, in order. Use - for standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    recursion: Recursion,
    /// Place this many pods of each workload [default: as many as the workload asks for]
    #[arg(long, value_name = "COUNT", requires = "filename")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_REPLICAS)))]
    replicas: Option<u32>,
    /// Check an upgrade: first take away the running pods of each workload, except for those that its rolling update
    /// keeps beside the new ones
    #[arg(long, requires = "filename")]
    replace: bool,
    /// Leave out the nodes that match this label selector, as if they were deleted. Without -f, place the pods that run
    /// on those nodes
    #[arg(long, value_name = "SELECTOR")]
    without: Option<Selector>,
    /// Assume that the nodes that match this label selector are down: they remain, unready and tainted. Without -f,
    /// place the pods that are evicted from them
    #[arg(long, value_name = "SELECTOR")]
    outage: Option<Selector>,
    /// Check one outage for each value of this node label, such as topology.kubernetes.io/zone
    #[arg(long, value_name = "LABEL")]
    outage_each: Option<String>,
    /// Use this namespace for workloads that do not name one [default: the namespace of the kubeconfig context]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    output: output::Flags,
}

pub(crate) fn run(flags: &Flags, source_flags: &source::Flags, out: &mut impl Write) -> Result<Answer> {
    source_flags.check_stdin(&flags.filename)?;
    let source = source_flags.open()?;
    let namespace = flags.namespace.as_deref().unwrap_or(source.default_namespace());
    let found = read_workloads(&flags.filename, flags.recursion, namespace)?;
    let (manifests, companions) =
        if flags.filename.is_empty() { Default::default() } else { found.finish_with_companions()? };
    let mut snapshot = source.load(if manifests.is_empty() { Scope::WithCatalog } else { Scope::WithAdmission })?;
    let mut question = Question { manifests, replicas: flags.replicas, without: flags.without.as_ref(), companions };
    if flags.replace {
        snapshot.state.fleet = question.replace_running(&snapshot.state.fleet, &snapshot.unreadable)?;
    }
    let (view, workloads) = question.prepare(&snapshot.state.fleet, &snapshot.unreadable)?;

    let manifest = if flags.filename.is_empty() { None } else { Some(workloads.as_slice()) };
    if let Some(label) = &flags.outage_each {
        return each_outage::run(&view, manifest, label, &flags.output, out);
    }
    if let Some(selector) = &flags.outage {
        let mut view = view.with_outage(selector)?;
        let workloads = view.workloads_in_outage(manifest)?;
        return answer(flags, view, &workloads, out);
    }
    answer(flags, view, &workloads, out)
}

/// Places the workloads in the view, and writes the result.
fn answer(flags: &Flags, mut view: WhatIf<'_>, workloads: &[Workload], out: &mut impl Write) -> Result<Answer> {
    let output = &flags.output;
    // Without a manifest, the question is whether the pods of the missing nodes fit on the other nodes.
    let moves_pods = flags.filename.is_empty();
    let is_text = matches!(output.output, None | Some(Format::Wide));
    let lists_only_misfits = output.output.is_none() || (is_text && moves_pods);
    let detail = if lists_only_misfits { Detail::OnFailure } else { Detail::Always };
    let not_counted = std::mem::take(&mut view.not_counted);
    let missing_nodes = describe_missing_nodes(&view);
    let misfits_in_outage = view.misfits_in_outage(workloads);
    let scale_up = ScaleUp::new(&view, workloads);
    let mut misfits = 0;
    let outcomes = scale_up.annotate(view.place_all(workloads, detail));
    let outcomes = outcomes.inspect(|outcome| misfits += outcome.replicas - outcome.replicas_that_fit);

    match output.output {
        Some(Format::Json | Format::Yaml) => {
            output.write_items_and(out, outcomes, json!({"notCounted": not_counted}))?
        }
        Some(Format::Csv) => output.write_table(out, &tables::csv(outcomes))?,
        _ if moves_pods => {
            // The table has only each pod's summary, and the verdicts of all nodes for all pods could fill the memory.
            let outcomes: Vec<_> = outcomes.map(|outcome| Outcome { nodes: Vec::new(), ..outcome }).collect();
            Report { outcomes: &outcomes, scale_up: &scale_up, missing_nodes: &missing_nodes }
                .write_moves(out, output)?;
        }
        _ if workloads.is_empty() => writeln!(out, "{NOTHING_CHECKED}")?,
        _ => {
            let outcomes: Vec<_> = outcomes.collect();
            let report = Report { outcomes: &outcomes, scale_up: &scale_up, missing_nodes: &missing_nodes };
            report.write_workloads(out, output)?;
        }
    }
    if let Some(in_outage) = misfits_in_outage.filter(|in_outage| *in_outage != misfits) {
        let note = format!(
            "--without assumes that the nodes are deleted. In an outage they remain, and the number of pods that do \
             not fit is {in_outage}, not {misfits}: use --outage to see why."
        );
        if is_text {
            writeln!(out, "\nNote: {note}")?;
        } else {
            warn(&format!("warning: {note}"));
        }
    }
    not_counted::write(out, output, &not_counted)?;
    Ok(if misfits == 0 { Answer::Yes } else { Answer::No })
}

/// The words that end a verdict if some nodes are left out or down.
fn describe_missing_nodes(view: &WhatIf<'_>) -> String {
    let (remaining, left_out) = view.node_counts();
    match (left_out, view.unreachable_count()) {
        (0, 0) => String::new(),
        (0, down) => format!(", with {down} of {remaining} nodes down"),
        _ => format!(", with {left_out} of {} nodes left out", left_out + remaining),
    }
}
