//! `kubectl nodekeep fit`

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use clap::{ArgGroup, value_parser};
use nodekeep_fleet::Selector;
use nodekeep_manifest::Workloads;
use nodekeep_policy::fit::{Detail, MAX_REPLICAS, NodeFit, Outcome, Question, Verdict};

use crate::{
    Answer,
    output::{self, Cell, Format, Table, Tone, printable},
    source::{self, Scope, with_input},
};

/// A table that is not wide shows no more nodes than this for a workload.
const MAX_ROWS: usize = 20;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("pods").required(true).multiple(true).args(["filename", "without"])))]
pub(crate) struct Flags {
    /// A manifest with Pods or workloads, which are placed in order; - is standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// How many pods of each workload to place [default: as many as it asks for]
    #[arg(long, value_name = "COUNT", requires = "filename")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_REPLICAS)))]
    replicas: Option<u32>,
    /// Leave out the nodes that match this label selector. Without -f, the pods to place are those on them
    #[arg(long, value_name = "SELECTOR")]
    without: Option<Selector>,
    /// The namespace of workloads that name none [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    output: output::Flags,
}

pub(crate) fn run(flags: &Flags, source_flags: &source::Flags, out: &mut impl Write) -> Result<Answer> {
    source_flags.check_stdin(&flags.filename)?;
    let source = source_flags.open()?;
    let namespace = flags.namespace.as_deref().unwrap_or(source.default_namespace());
    let read = |found: Workloads, path: &PathBuf| with_input(path, |input| found.read(input));
    let found = flags.filename.iter().try_fold(Workloads::new(namespace), read)?;
    let manifests = if flags.filename.is_empty() { Vec::new() } else { found.finish()? };
    let (snapshot, moves_pods) = (source.load(Scope::WithCatalog)?, manifests.is_empty());
    let question = Question { manifests, replicas: flags.replicas, without: flags.without.as_ref() };
    let (mut view, workloads) = question.pose(&snapshot.world.fleet, &snapshot.unreadable)?;
    let (remaining, left_out) = view.node_counts();
    let is_text = matches!(flags.output.output, None | Some(Format::Wide));
    let detail = if moves_pods && is_text { Detail::OnFailure } else { Detail::Always };
    let mut misfits = 0;
    let outcomes = view.place_all(&workloads, detail).inspect(|outcome| misfits += usize::from(!outcome.is_complete()));

    match flags.output.output {
        Some(Format::Json | Format::Yaml) => flags.output.write_items(out, outcomes)?,
        Some(Format::Csv) => flags.output.write_table(out, &as_csv(outcomes))?,
        _ if moves_pods => {
            let table = as_moves(outcomes, flags.output.output == Some(Format::Wide));
            let (fitting, all) = (workloads.len() - misfits, workloads.len());
            writeln!(
                out,
                "{fitting} of {all} pods fit elsewhere, with {left_out} of {} nodes left out",
                left_out + remaining
            )?;
            flags.output.write_table(out, &table)?;
        }
        _ => outcomes
            .enumerate()
            .try_for_each(|(position, outcome)| write_workload(out, &flags.output, &outcome, position))?,
    }
    Ok(if misfits == 0 { Answer::Yes } else { Answer::No })
}

fn write_workload(out: &mut impl Write, output: &output::Flags, outcome: &Outcome, position: usize) -> Result<()> {
    let Outcome { kind, namespace, name, replicas, replicas_that_fit, summary, .. } = outcome;
    let shortfall =
        outcome.shortfall.as_ref().map(|shortfall| format!("; after that, {shortfall}")).unwrap_or_default();
    let count = format!("{kind} {namespace}/{name}: {replicas_that_fit} of {replicas} replicas fit{shortfall}");
    writeln!(out, "{}{}\n{}\n", if position == 0 { "" } else { "\n" }, printable(summary), printable(&count))?;

    let mut nodes: Vec<_> = outcome.nodes.iter().collect();
    // Where it goes, then where else it could, then the near misses.
    nodes.sort_by_key(|node| {
        (!outcome.placements.contains_key(&node.name), node.verdict == Verdict::No, node.reasons.len())
    });
    let hidden = if output.output.is_some() { 0 } else { nodes.len().saturating_sub(MAX_ROWS) };
    let mut table = Table::default();
    nodes.iter().take(nodes.len() - hidden).for_each(|node| table.push(node_row(outcome, node)));
    output.write_table(out, &table)?;
    if hidden > 0 {
        writeln!(out, "and {hidden} more; -o wide shows all")?;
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

fn identity(outcome: &Outcome) -> [(String, Cell); 2] {
    [("NAMESPACE".into(), outcome.namespace.as_str().into()), ("NAME".into(), (*outcome.name).into())]
}

fn as_csv(outcomes: impl Iterator<Item = Outcome>) -> Table {
    let mut table = Table::default();
    for outcome in outcomes {
        for node in &outcome.nodes {
            let kind = [("KIND".into(), outcome.kind.as_str().into())];
            table.push(kind.into_iter().chain(identity(&outcome)).chain(node_row(&outcome, node)).collect());
        }
    }
    table
}

/// The pods that have nowhere to go, or with `all`, where every pod goes.
fn as_moves(outcomes: impl Iterator<Item = Outcome>, all: bool) -> Table {
    let mut table = Table::default();
    for outcome in outcomes.filter(|outcome| all || !outcome.is_complete()) {
        let node = outcome.placements.keys().next().map(|node| node.as_str()).unwrap_or_default();
        let goes_to = all.then(|| ("GOES-TO".into(), node.into()));
        let why = (
            "WHY-NOT".into(),
            Cell::Text(outcome.summary.clone(), if outcome.is_complete() { Tone::Plain } else { Tone::Bad }),
        );
        table.push(identity(&outcome).into_iter().chain(goes_to).chain([why]).collect());
    }
    table
}
