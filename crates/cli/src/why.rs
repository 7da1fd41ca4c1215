//! `kubectl nodekeep why`

use std::io::Write;

use anyhow::{Result, bail};
use nodekeep_api::{BlockerState, ConditionType, ManagedNodeStatus, NodePhase, marks};
use nodekeep_disruption::World;
use nodekeep_fleet::Key;
use nodekeep_policy::disruption::{CurrentBlocker, NodeExplanation, PlanMode, foreign_label};
use serde::Serialize;

use crate::{
    Answer,
    output::{self, Cell, Format, Table, Tone, printable},
    preview, source,
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// The node
    #[arg(value_parser = crate::control::node_name)]
    node: String,
    #[command(flatten)]
    preview: preview::Flags,
    #[command(flatten)]
    output: output::Flags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item<'a> {
    name: &'a str,
    policy: &'a str,
    phase: NodePhase,
    reason: Option<nodekeep_api::DueReason>,
    message: String,
    waiting_for: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<BlockerState>,
    blocked_by: &'a [CurrentBlocker],
    pods: Vec<Destination<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Destination<'a> {
    namespace: &'a str,
    name: &'a str,
    goes_to: Option<&'a str>,
    why_not: Option<&'a str>,
}

pub(crate) fn run(flags: &Flags, source: &source::Flags, out: &mut impl Write) -> Result<Answer> {
    let (plan, world) = flags.preview.plan(source, PlanMode::Explain, Some(&flags.node))?;
    let Some(focus) = plan.focus.or_else(|| departed(&world, &flags.node)) else {
        writeln!(out, "{}", printable(&unadopted(&world, &flags.node)?))?;
        return Ok(Answer::No);
    };
    let item = item(&flags.node, &focus);
    if flags.output.is_structured() {
        flags.output.write_items(out, [item].into_iter())?;
        return Ok(Answer::Yes);
    }
    if flags.output.output != Some(Format::Csv) {
        describe(&item).iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    }
    let mut table = Table::default();
    for Destination { namespace, name, goes_to, why_not } in item.pods {
        table.push(vec![
            ("NAMESPACE".into(), namespace.into()),
            ("POD".into(), name.into()),
            ("GOES-TO".into(), goes_to.unwrap_or_default().into()),
            ("WHY-NOT".into(), Cell::Text(why_not.unwrap_or_default().into(), Tone::Bad)),
        ]);
    }
    flags.output.write_table(out, &table)?;
    Ok(Answer::Yes)
}

/// A ManagedNode outlives its Node while it recovers.
fn departed(world: &World, node: &str) -> Option<NodeExplanation> {
    let record = world.records.get(&Key::cluster(node)).filter(|record| record.status.phase != NodePhase::Active)?;
    let policy = record.header.labels.value(marks::POLICY).unwrap_or_default().into();
    Some(NodeExplanation { policy, status: record.status.clone(), blocked_by: Vec::new(), moves: Vec::new() })
}

fn unadopted(world: &World, name: &str) -> Result<String> {
    let Some(host) = world.fleet.host(&name.into()) else { bail!("there is no node {name}") };
    Ok(match foreign_label(host.node) {
        Some(label) => format!("node {name} is never adopted, because it has the label {label}"),
        None => format!("no sound DisruptionPolicy selects node {name}"),
    })
}

fn cause(status: &ManagedNodeStatus) -> String {
    let expiry = status.expires_at.map(|at| format!("it expires at {at}"));
    let emptiness = status
        .conditions
        .get(ConditionType::Empty)
        .map(|empty| format!("it is empty since {}", empty.last_transition_time));
    let prospects = || [expiry, emptiness].into_iter().flatten().collect::<Vec<_>>().join(", and ");
    status.cause().map_or_else(prospects, |cause| cause.message.clone())
}

fn item<'a>(name: &'a str, NodeExplanation { policy, status, blocked_by, moves }: &'a NodeExplanation) -> Item<'a> {
    let pods = moves.iter().map(|next| Destination {
        namespace: &next.pod.namespace,
        name: &next.pod.name,
        goes_to: next.to.as_deref().ok(),
        why_not: next.to.as_ref().err().map(String::as_str),
    });
    let waiting_for = status.disruption.as_ref().map(|disruption| disruption.waiting_for.as_str());
    Item {
        name,
        policy,
        phase: status.phase,
        reason: status.due,
        message: cause(status),
        waiting_for,
        state: CurrentBlocker::state_of(blocked_by),
        blocked_by,
        pods: pods.collect(),
    }
}

fn describe(item: &Item<'_>) -> Vec<String> {
    let colon = if item.message.is_empty() { "" } else { ": " };
    let mut lines = vec![
        format!("Node:         {}", item.name),
        format!("Policy:       {}", item.policy),
        format!("Phase:        {:?}", item.phase),
        format!(
            "Due:          {}{colon}{}",
            item.reason.map_or("no".into(), |reason| format!("{reason:?}")),
            item.message
        ),
    ];
    lines.extend(item.waiting_for.filter(|what| !what.is_empty()).map(|what| format!("Waiting for:  {what}")));
    let label = if item.reason.is_some() { "Blocked by: " } else { "If it were: " };
    for CurrentBlocker { code, state, message, .. } in item.blocked_by {
        let state = match state {
            BlockerState::Waiting => "waiting",
            BlockerState::Stuck => "stuck",
        };
        lines.push(format!("{label}  {code:?}: {message} ({state})"));
    }
    lines.extend((item.blocked_by.is_empty() && item.phase == NodePhase::Active).then(|| format!("{label}  nothing")));
    lines.extend((!item.pods.is_empty()).then(String::new));
    lines
}
