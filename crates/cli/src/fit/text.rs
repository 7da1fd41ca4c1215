//! Prints a fit answer for people: the verdict first, and then the details of what does not fit.

use std::io::Write;

use anyhow::Result;
use nodekeep_fleet::ResourceName;
use nodekeep_policy::fit::{MAX_NODES_TO_ADD, NodesToAdd, Outcome, ScaleUp, Verdict};

use super::{tables, tally::Tally};
use crate::output::{self, Format, Table, printable};

/// Without `-o wide`, the table of a workload that does not fit shows at most this many nodes.
const MAX_ROWS: usize = 10;

/// The outcomes of one question, with the nodes that would make room.
pub(super) struct Report<'a> {
    pub(super) outcomes: &'a [Outcome],
    pub(super) scale_up: &'a ScaleUp<'a>,
    /// The words that end the verdict if some nodes are missing, as in ", with 2 of 6 nodes down".
    pub(super) missing_nodes: &'a str,
}

impl Report<'_> {
    /// Writes the answer for the workloads of a manifest.
    pub(super) fn write_workloads(&self, out: &mut impl Write, output: &output::Flags) -> Result<()> {
        let Tally { verdict, pods, fitting } = Tally::of(self.outcomes);
        let misfits = self.outcomes.iter().filter(|outcome| !outcome.is_complete()).count();
        let workloads = self.outcomes.len();
        write!(out, "{verdict:?}: {fitting} of {pods} pods fit{}.", self.missing_nodes)?;
        if misfits > 0 && workloads > 1 {
            write!(out, " {misfits} of {workloads} workloads {} short.", if misfits == 1 { "falls" } else { "fall" })?;
        }
        writeln!(out)?;
        self.write_nodes_to_add(out)?;

        writeln!(out)?;
        for outcome in self.outcomes {
            writeln!(out, "{}", printable(&workload_line(outcome)))?;
        }
        let is_wide = output.output == Some(Format::Wide);
        for outcome in self.outcomes.iter().filter(|outcome| is_wide || !outcome.is_complete()) {
            write_nodes(out, output, outcome)?;
        }
        Ok(())
    }

    /// Writes the answer for the pods that have to leave the missing nodes.
    pub(super) fn write_moves(&self, out: &mut impl Write, output: &output::Flags) -> Result<()> {
        let Tally { verdict, pods, fitting } = Tally::of(self.outcomes);
        writeln!(out, "{verdict:?}: {fitting} of {pods} pods fit elsewhere{}.", self.missing_nodes)?;
        self.write_nodes_to_add(out)?;
        let is_wide = output.output == Some(Format::Wide);
        if fitting < pods || (is_wide && pods > 0) {
            writeln!(out)?;
        }
        output.write_table(out, &tables::moves(self.outcomes, is_wide))
    }

    fn write_nodes_to_add(&self, out: &mut impl Write) -> Result<()> {
        let lacks_room = |outcome: &&Outcome| !outcome.is_complete() && !outcome.may_fit;
        let not_helped = self.outcomes.iter().filter(lacks_room).filter(|outcome| outcome.nodes_to_add.is_empty());
        let not_helped: Vec<_> = not_helped.collect();
        let total = self.scale_up.total();
        if !total.is_empty() {
            let extent = if not_helped.is_empty() { "" } else { " for some of the rest" };
            writeln!(out, "To make room{extent}, add {}.", printable(&describe_nodes(total, true)))?;
        }
        let subject = match not_helped.as_slice() {
            [] => return Ok(()),
            [one] => printable(&subject(one)),
            [first, others @ ..] => format!("{} and {} more", printable(&subject(first)), others.len()),
        };
        if self.scale_up.reached_limit() {
            return Ok(writeln!(out, "Even {MAX_NODES_TO_ADD} more nodes would not make room for {subject}.")?);
        }
        Ok(writeln!(out, "More nodes of the existing shapes would not make room for {subject}.")?)
    }
}

/// Describes new nodes, as in "2 nodes like a and 1 node like b". `with_shape` adds each example's type, size and zone.
pub(super) fn describe_nodes(nodes: &[NodesToAdd], with_shape: bool) -> String {
    let describe = |NodesToAdd { count, like, instance_type, zone, allocatable }: &NodesToAdd| {
        let counted = format!("{count} {} like {like}", if *count == 1 { "node" } else { "nodes" });
        if !with_shape {
            return counted;
        }
        let sizes = [ResourceName::Cpu, ResourceName::Memory]
            .map(|name| format!("{} {name}", name.unit().rounded(allocatable.get(&name))));
        let instance_type = instance_type.iter().map(ToString::to_string);
        let facts: Vec<_> = instance_type.chain(sizes).chain(zone.iter().map(|zone| format!("zone {zone}"))).collect();
        format!("{counted} ({})", facts.join(", "))
    };
    nodes.iter().map(describe).collect::<Vec<_>>().join(" and ")
}

fn subject(Outcome { kind, namespace, name, .. }: &Outcome) -> String {
    format!("{kind} {namespace}/{name}")
}

fn workload_line(outcome: &Outcome) -> String {
    let Outcome { replicas, replicas_that_fit, .. } = outcome;
    let replaces = outcome.replaces.map(|replaced| format!(" ({replaced})")).unwrap_or_default();
    let count = format!("{}: {replicas_that_fit} of {replicas} replicas fit{replaces}", subject(outcome));
    match &outcome.shortfall {
        Some(shortfall) => format!("{count}; after that, {shortfall}"),
        None if outcome.is_complete() => count,
        None => format!("{count}; {}", outcome.summary),
    }
}

/// The order of a workload's rows: first the nodes that its pods are placed on, then the other nodes that could take
/// them, then the nodes that refuse them for the fewest reasons.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RowOrder {
    has_no_placement: bool,
    does_not_fit: bool,
    reasons: usize,
}

/// Writes a workload's table of nodes. With `-o wide` it has every node's verdict for the first pod. Otherwise it has
/// some of the nodes that refuse the first pod that does not fit.
fn write_nodes(out: &mut impl Write, output: &output::Flags, outcome: &Outcome) -> Result<()> {
    let is_wide = output.output == Some(Format::Wide);
    let mut nodes: Vec<_> = outcome.nodes.iter().filter(|node| is_wide || node.verdict != Verdict::Fits).collect();
    nodes.sort_by_key(|node| RowOrder {
        has_no_placement: !outcome.placements.contains_key(&node.name),
        does_not_fit: node.verdict == Verdict::No,
        reasons: node.reasons.len(),
    });
    let heading = if is_wide {
        format!("For the first pod of {}, {}", subject(outcome), outcome.summary)
    } else {
        format!("For the next pod of {}:", subject(outcome))
    };
    writeln!(out, "\n{}", printable(&heading))?;

    let shown = if is_wide { nodes.len() } else { MAX_ROWS };
    let mut table = Table::default();
    for node in nodes.iter().take(shown) {
        table.push(tables::node_row(outcome, node));
    }
    output.write_table(out, &table)?;
    if nodes.len() > shown {
        writeln!(out, "The table shows {shown} of {} nodes. Use -o wide to show them all.", nodes.len())?;
    }
    Ok(())
}
