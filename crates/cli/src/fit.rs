//! `kubectl nodekeep fit`: checks whether pods fit in the cluster.

mod not_counted;

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use clap::{ArgGroup, value_parser};
use nodekeep_fleet::Selector;
use nodekeep_policy::fit::{Detail, MAX_REPLICAS, NodeFit, Outcome, Question, Verdict};
use serde_json::json;

use crate::{
    Answer,
    manifests::{Recursion, read_workloads},
    output::{self, Cell, Format, Table, Tone, printable},
    source::{self, Scope},
};

/// The default table shows at most this many nodes for each workload.
const MAX_ROWS: usize = 20;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("pods").required(true).multiple(true).args(["filename", "without"])))]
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
    /// Leave out the nodes that match this label selector. Without -f, place the pods that run on those nodes
    #[arg(long, value_name = "SELECTOR")]
    without: Option<Selector>,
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
    // Without a manifest, the question is whether the pods of the left-out nodes fit on the other nodes.
    let moves_pods = flags.filename.is_empty();
    let mut question = Question { manifests, replicas: flags.replicas, without: flags.without.as_ref(), companions };
    if flags.replace {
        snapshot.state.fleet = question.replace_running(&snapshot.state.fleet, &snapshot.unreadable)?;
    }
    let (mut view, workloads) = question.pose(&snapshot.state.fleet, &snapshot.unreadable)?;
    let (remaining, left_out) = view.node_counts();
    let not_counted = std::mem::take(&mut view.not_counted);
    let is_text = matches!(flags.output.output, None | Some(Format::Wide));
    let detail = if moves_pods && is_text { Detail::OnFailure } else { Detail::Always };
    let mut not_fitting = 0;
    let outcomes =
        view.place_all(&workloads, detail).inspect(|outcome| not_fitting += usize::from(!outcome.is_complete()));

    match flags.output.output {
        Some(Format::Json | Format::Yaml) => {
            flags.output.write_items_and(out, outcomes, json!({"notCounted": not_counted}))?
        }
        Some(Format::Csv) => flags.output.write_table(out, &csv_table(outcomes))?,
        _ if moves_pods => {
            let table = moves_table(outcomes, flags.output.output == Some(Format::Wide));
            let all = workloads.len();
            let fitting = all - not_fitting;
            writeln!(
                out,
                "{fitting} of {all} pods fit elsewhere, with {left_out} of {} nodes left out",
                left_out + remaining
            )?;
            flags.output.write_table(out, &table)?;
        }
        _ if workloads.is_empty() => {
            writeln!(out, "No pod was checked, because the input has no pod template that can be counted.")?
        }
        _ => {
            for (position, outcome) in outcomes.enumerate() {
                if position > 0 {
                    writeln!(out)?;
                }
                write_workload(out, &flags.output, &outcome)?;
            }
        }
    }
    not_counted::write(out, &flags.output, &not_counted)?;
    Ok(if not_fitting == 0 { Answer::Yes } else { Answer::No })
}

/// The order of a workload's rows: first the nodes that its pods are placed on, then the other nodes that could take
/// them, then the nodes that refuse them for the fewest reasons.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RowOrder {
    has_no_placement: bool,
    does_not_fit: bool,
    reasons: usize,
}

fn write_workload(out: &mut impl Write, output: &output::Flags, outcome: &Outcome) -> Result<()> {
    let Outcome { kind, namespace, name, replicas, replicas_that_fit, summary, .. } = outcome;
    let shortfall =
        outcome.shortfall.as_ref().map(|shortfall| format!("; after that, {shortfall}")).unwrap_or_default();
    let replaces = outcome.replaces.map(|replaced| format!(" ({replaced})")).unwrap_or_default();
    let count =
        format!("{kind} {namespace}/{name}: {replicas_that_fit} of {replicas} replicas fit{replaces}{shortfall}");
    writeln!(out, "{}\n{}\n", printable(summary), printable(&count))?;

    let mut nodes: Vec<_> = outcome.nodes.iter().collect();
    nodes.sort_by_key(|node| RowOrder {
        has_no_placement: !outcome.placements.contains_key(&node.name),
        does_not_fit: node.verdict == Verdict::No,
        reasons: node.reasons.len(),
    });
    let hidden = if output.output.is_some() { 0 } else { nodes.len().saturating_sub(MAX_ROWS) };
    let mut table = Table::default();
    nodes.iter().take(nodes.len() - hidden).for_each(|node| table.push(node_row(outcome, node)));
    output.write_table(out, &table)?;
    if hidden > 0 {
        writeln!(out, "The table shows {MAX_ROWS} of {} nodes. Use -o wide to show them all.", nodes.len())?;
    }
    Ok(())
}

fn node_row(outcome: &Outcome, node: &NodeFit) -> Vec<(String, Cell)> {
    let tone = match node.verdict {
        Verdict::Fits => Tone::Good,
        Verdict::Unknown => Tone::Warning,
        Verdict::No => Tone::Bad,
    };
    let placed = outcome.placements.get(&node.name).copied().unwrap_or_default();
    let reasons: Vec<_> = node.reasons.iter().map(ToString::to_string).collect();
    vec![
        ("NODE".into(), node.name.as_str().into()),
        ("VERDICT".into(), Cell::Text(format!("{:?}", node.verdict), tone)),
        ("PLACED".into(), Cell::Number(placed.to_string(), placed.try_into().unwrap_or(i64::MAX), Tone::Plain)),
        ("REASONS".into(), reasons.join("; ").into()),
    ]
}

fn name_cells(outcome: &Outcome) -> [(String, Cell); 2] {
    [("NAMESPACE".into(), outcome.namespace.as_str().into()), ("NAME".into(), (*outcome.name).into())]
}

fn csv_table(outcomes: impl Iterator<Item = Outcome>) -> Table {
    let mut table = Table::default();
    for outcome in outcomes {
        for node in &outcome.nodes {
            let kind = [("KIND".into(), outcome.kind.as_str().into())];
            table.push(kind.into_iter().chain(name_cells(&outcome)).chain(node_row(&outcome, node)).collect());
        }
    }
    table
}

/// Returns a table of the pods that fit on no other node. With `all`, it lists every pod and the node that it goes to.
fn moves_table(outcomes: impl Iterator<Item = Outcome>, all: bool) -> Table {
    let mut table = Table::default();
    for outcome in outcomes.filter(|outcome| all || !outcome.is_complete()) {
        let mut row = Vec::from(name_cells(&outcome));
        if all {
            let node = outcome.placements.keys().next().map(|node| node.as_str()).unwrap_or_default();
            row.push(("GOES-TO".into(), node.into()));
        }
        let tone = if outcome.is_complete() { Tone::Plain } else { Tone::Bad };
        row.push(("WHY-NOT".into(), Cell::Text(outcome.summary.clone(), tone)));
        table.push(row);
    }
    table
}
