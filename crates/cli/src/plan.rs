//! `kubectl nodekeep plan`: shows which nodes are due, which would be disrupted now, and what blocks the others.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use nodekeep_api::{BlockerState, ConditionType, DisruptionPolicyStatus, DueReason};
use nodekeep_policy::disruption::{CurrentBlocker, PlanMode, PoolPlan, Verdict};
use serde::Serialize;

use crate::{
    Answer,
    output::{self, Cell, Format, Table, Tone, printable, short_list},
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
    let (plan, _) = flags.preview.plan(source, PlanMode::Preview, None)?;
    let output = &flags.output;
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
                // The state is the last column, so that scripts that read the other columns by position keep working.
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
    /// The row has the message of every blocker.
    All,
    /// The row has the message of the first blocker that is stuck, or of the first blocker if none is stuck.
    MostUrgent,
}

fn heading(name: &str, PoolPlan { status, verdicts, .. }: &PoolPlan) -> String {
    let starts = verdicts.iter().filter(|verdict| verdict.starts).count();
    let DisruptionPolicyStatus { nodes, due, in_flight, allowance, .. } = status;
    let mut heading =
        format!("{name}: {due} of {nodes} nodes due, {in_flight} in flight, {allowance} allowed, {starts} would start");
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
    let messages = if output.output == Some(Format::Wide) { Messages::All } else { Messages::MostUrgent };
    let mut table = Table::default();
    for verdict in &pool.verdicts {
        // A pause applies to the whole policy, so it is shown above the table and not in each row.
        let own: Vec<_> = verdict.blocked_by.iter().filter(|blocker| !blocker.code.holds_policy()).collect();
        let mut cells = row(verdict, &own, messages);
        cells.insert(cells.len() - 1, state_cell(verdict));
        table.push(cells);
    }
    output.write_table(out, &table)?;

    let stuck = stuck_blockers(&pool.verdicts);
    if !stuck.is_empty() {
        writeln!(out, "\nThese blockers keep nodes stuck until someone acts:")?;
    }
    for (blocker, nodes) in stuck {
        let line = format!("  {:?} on {}: {}", blocker.code, short_list(&nodes), blocker.message);
        writeln!(out, "{}", printable(&line))?;
    }
    Ok(())
}

/// Groups the stuck blockers by code and object. Returns the first blocker of each group, and the nodes that it blocks.
fn stuck_blockers(verdicts: &[Verdict]) -> Vec<(&CurrentBlocker, Vec<&str>)> {
    let mut by_object = BTreeMap::new();
    for verdict in verdicts {
        for blocker in verdict.blocked_by.iter().filter(|blocker| blocker.state == BlockerState::Stuck) {
            // Blockers that have no object can be told apart only by their messages.
            let identity = blocker.object.as_deref().ok_or(&blocker.message);
            let (_, nodes) = by_object.entry((blocker.code, identity)).or_insert((blocker, Vec::new()));
            nodes.push(verdict.name.as_str());
        }
    }
    by_object.into_values().collect()
}

fn state_cell(verdict: &Verdict) -> (String, Cell) {
    let cell = match verdict.state {
        None => "".into(),
        Some(BlockerState::Waiting) => "Waiting".into(),
        Some(BlockerState::Stuck) => Cell::Text("Stuck".into(), Tone::Bad),
    };
    ("STATE".into(), cell)
}

fn row(verdict: &Verdict, blockers: &[&CurrentBlocker], messages: Messages) -> Vec<(String, Cell)> {
    let mut codes: Vec<_> = blockers.iter().map(|blocker| format!("{:?}", blocker.code)).collect();
    codes.dedup();
    let explained: Vec<_> = match messages {
        Messages::All => blockers.iter().collect(),
        Messages::MostUrgent => blockers.iter().min_by_key(|blocker| blocker.state).into_iter().collect(),
    };
    let why: Vec<_> = explained.into_iter().map(|blocker| blocker.message.as_str()).collect();
    vec![
        ("NODE".into(), verdict.name.as_str().into()),
        ("DUE".into(), format!("{:?}", verdict.reason).into()),
        ("STARTS".into(), if verdict.starts { Cell::Text("yes".into(), Tone::Good) } else { "no".into() }),
        ("BLOCKED-BY".into(), codes.join(",").into()),
        ("WHY".into(), why.join("; ").into()),
    ]
}
