//! The rows of the tables that `fit` prints.

use nodekeep_policy::fit::{NodeFit, Outcome, Verdict};

use crate::output::{Cell, Table, Tone};

pub(super) fn number(count: usize) -> Cell {
    Cell::Number(count.to_string(), count.try_into().unwrap_or(i64::MAX), Tone::Plain)
}

pub(super) fn node_row(outcome: &Outcome, node: &NodeFit) -> Vec<(String, Cell)> {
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
        ("PLACED".into(), number(placed)),
        ("REASONS".into(), reasons.join("; ").into()),
    ]
}

fn name_cells(outcome: &Outcome) -> [(String, Cell); 2] {
    [("NAMESPACE".into(), outcome.namespace.as_str().into()), ("NAME".into(), (*outcome.name).into())]
}

/// Returns a table with a row for each workload and node.
pub(super) fn csv(outcomes: impl Iterator<Item = Outcome>) -> Table {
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
pub(super) fn moves(outcomes: &[Outcome], all: bool) -> Table {
    let mut table = Table::default();
    for outcome in outcomes.iter().filter(|outcome| all || !outcome.is_complete()) {
        let mut row = Vec::from(name_cells(outcome));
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
