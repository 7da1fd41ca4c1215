//! `kubectl nodekeep plan`

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use nodekeep_api::{BlockerState, ConditionType, DueReason};
use nodekeep_policy::disruption::{CurrentBlocker, PlanMode, PoolPlan, Verdict};
use serde::Serialize;

use crate::{
    Answer,
    output::{self, Cell, Format, Table, Tone, printable},
    preview, source,
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    #[command(flatten)]
    preview: preview::Flags,
    #[command(flatten)]
    output: output::Flags,
}

#[derive(Serialize)]
struct Item<'a> {
    name: &'a str,
    allowed: &'a BTreeMap<DueReason, Option<usize>>,
    nodes: &'a [Verdict],
}

pub(crate) fn run(flags: &Flags, source: &source::Flags, out: &mut impl Write) -> Result<Answer> {
    let ((plan, _), output) = (flags.preview.plan(source, PlanMode::Preview, None)?, &flags.output);
    let pools = plan.pools.iter();
    match output.output {
        Some(Format::Json | Format::Yaml) => output
            .write_items(out, pools.map(|(name, pool)| Item { name, allowed: &pool.allowed, nodes: &pool.verdicts }))?,
        Some(Format::Csv) => {
            let mut table = Table::default();
            for (name, verdict) in
                pools.flat_map(|(name, pool)| pool.verdicts.iter().map(move |verdict| (name, verdict)))
            {
                let mut cells = row(verdict, &verdict.blocked_by.iter().collect::<Vec<_>>(), Messages::All);
                cells.insert(0, ("POLICY".into(), name.into()));
                // The state comes last, so that the other columns keep their places.
                cells.push(state_cell(verdict));
                table.push(cells);
            }
            output.write_table(out, &table)?;
        }
        None | Some(Format::Wide) => {
            for (position, (name, pool)) in pools.enumerate() {
                writeln!(out, "{}{}", if position == 0 { "" } else { "\n" }, printable(&heading(name, pool)))?;
                write_pool(out, output, pool)?;
            }
        }
    }
    Ok(Answer::Yes)
}

/// Which of a node's blockers have their message in its row.
#[derive(Clone, Copy)]
enum Messages {
    All,
    /// The first that is stuck, or else the first.
    MostPressing,
}

fn heading(name: &str, PoolPlan { status, verdicts, .. }: &PoolPlan) -> String {
    let starts = verdicts.iter().filter(|verdict| verdict.starts).count();
    let (nodes, due, going, allowed) = (status.nodes, status.due, status.in_flight, &status.allowance);
    let mut heading =
        format!("{name}: {due} of {nodes} nodes due, {going} in flight, {allowed} allowed, {starts} would start");
    let stuck = verdicts.iter().filter(|verdict| verdict.state == Some(BlockerState::Stuck)).count();
    if stuck > 0 {
        heading += &format!(", {stuck} stuck");
    }
    heading
}

fn write_pool(out: &mut impl Write, output: &output::Flags, pool: &PoolPlan) -> Result<()> {
    if let Some(paused) = pool.status.conditions.get(ConditionType::Paused) {
        writeln!(out, "Paused: {}", printable(&paused.message))?;
    }
    if !pool.status.spares.is_empty() {
        writeln!(out, "Spares: {}", printable(&pool.status.spares.join(", ")))?;
    }
    let messages = if output.output == Some(Format::Wide) { Messages::All } else { Messages::MostPressing };
    let mut table = Table::default();
    for verdict in &pool.verdicts {
        // The pause has been shown once, above the table.
        let own: Vec<_> = verdict.blocked_by.iter().filter(|obstacle| !obstacle.code.holds_policy()).collect();
        let mut cells = row(verdict, &own, messages);
        cells.insert(cells.len() - 1, state_cell(verdict));
        table.push(cells);
    }
    output.write_table(out, &table)?;

    let stuck = stuck_objects(&pool.verdicts);
    if !stuck.is_empty() {
        writeln!(out, "\nThese keep nodes stuck until someone acts:")?;
    }
    for (obstacle, nodes) in stuck {
        let line = format!("  {:?} on {}: {}", obstacle.code, abridged(&nodes), obstacle.message);
        writeln!(out, "{}", printable(&line))?;
    }
    Ok(())
}

/// The first stuck obstacle of each code and object, with the nodes that have one.
fn stuck_objects(verdicts: &[Verdict]) -> Vec<(&CurrentBlocker, Vec<&str>)> {
    let mut by_object = BTreeMap::new();
    for verdict in verdicts {
        for obstacle in verdict.blocked_by.iter().filter(|obstacle| obstacle.state == BlockerState::Stuck) {
            // Only the message tells apart the obstacles that have no object.
            let identity = obstacle.object.as_deref().ok_or(&obstacle.message);
            let (_, nodes) = by_object.entry((obstacle.code, identity)).or_insert((obstacle, Vec::new()));
            nodes.push(verdict.name.as_str());
        }
    }
    by_object.into_values().collect()
}

fn abridged(nodes: &[&str]) -> String {
    const MOST_NAMED: usize = 3;
    match nodes.split_at_checked(MOST_NAMED) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(", "), rest.len()),
        _ => nodes.join(", "),
    }
}

fn state_cell(verdict: &Verdict) -> (String, Cell) {
    let cell = match verdict.state {
        None => "".into(),
        Some(BlockerState::Waiting) => "Waiting".into(),
        Some(BlockerState::Stuck) => Cell::Text("Stuck".into(), Tone::Bad),
    };
    ("STATE".into(), cell)
}

fn row(verdict: &Verdict, obstacles: &[&CurrentBlocker], messages: Messages) -> Vec<(String, Cell)> {
    let mut codes: Vec<_> = obstacles.iter().map(|obstacle| format!("{:?}", obstacle.code)).collect();
    codes.dedup();
    let explained: Vec<_> = match messages {
        Messages::All => obstacles.iter().collect(),
        Messages::MostPressing => obstacles.iter().min_by_key(|obstacle| obstacle.state).into_iter().collect(),
    };
    let why: Vec<_> = explained.into_iter().map(|obstacle| obstacle.message.as_str()).collect();
    vec![
        ("NODE".into(), verdict.name.as_str().into()),
        ("DUE".into(), format!("{:?}", verdict.reason).into()),
        ("STARTS".into(), if verdict.starts { Cell::Text("yes".into(), Tone::Good) } else { "no".into() }),
        ("BLOCKED-BY".into(), codes.join(",").into()),
        ("WHY".into(), why.join("; ").into()),
    ]
}
