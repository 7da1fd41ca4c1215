//! Says at once which of the nodes that a command has made due will not start, and why.

use anyhow::Result;
use jiff::Timestamp;
use nodekeep_api::{BlockerCode, BlockerState};
use nodekeep_fleet::{Key, Node, Update};
use nodekeep_policy::disruption::{Clock, CurrentBlocker, PlanMode, plan};

use crate::{
    output::warn,
    source::{self, Scope, Snapshot},
};

/// `annotation` is the key and value that the nodes were given. A dry run has not written it.
pub(super) fn warn_of_nodes_that_stay(names: &[String], annotation: (&str, &str), source: &source::Flags) {
    match warnings(names, annotation, source) {
        Ok(lines) => lines.iter().for_each(|line| warn(&format!("warning: {line}"))),
        Err(error) => warn(&format!("warning: it is not known whether anything blocks the nodes: {error:#}")),
    }
}

fn warnings(names: &[String], annotation: (&str, &str), source: &source::Flags) -> Result<Vec<String>> {
    let source = source.open()?;
    let Snapshot { mut state, unreadable, .. } = source.load(Scope::WithPolicies)?;
    if state.has_policy_that_replaces_first() {
        source.add_deployments(&mut state.fleet)?;
    }
    for name in names {
        let Some(node) = state.fleet.host(&name.into()).map(|host| Node::clone(host.node)) else { continue };
        let others = node.annotations.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let annotations = others.filter(|(key, _)| *key != annotation.0).chain([annotation]).collect();
        state.fleet.update_nodes(Update::Put(Node { annotations, ..node }), |_| ());
    }
    let policies = state.compile_pools();
    let clock = Clock { now: Timestamp::now(), skewed: false };
    let focus = names.first().map(String::as_str);
    let plan = plan(&state.snapshot(&policies, &unreadable, clock), PlanMode::Explain, focus);

    let mut lines = Vec::new();
    for name in names {
        if state.records.get(&Key::cluster(name)).is_none() {
            lines.push(format!("node {name} will not be disrupted, because no DisruptionPolicy has adopted it"));
        }
        for (policy, pool) in &plan.pools {
            let blockers = pool.verdicts.iter().filter(|it| *it.name == **name).flat_map(|it| &it.blocked_by);
            lines.extend(blockers.filter_map(|blocker| describe(name, policy, blocker)));
        }
    }
    Ok(lines)
}

/// Returns `None` for a blocker that only makes the node wait for other nodes.
fn describe(node: &str, policy: &str, CurrentBlocker { code, state, message, .. }: &CurrentBlocker) -> Option<String> {
    use BlockerCode::{Backoff, DoNotDisrupt, Freeze, ObserveMode, OutsideWindow, Paused, Rate};
    Some(match (state, code) {
        (BlockerState::Stuck, _) => format!("node {node} is stuck with {code:?}: {message}"),
        (_, ObserveMode) => {
            format!("node {node} will not be disrupted, because DisruptionPolicy {policy} is in mode Observe")
        }
        (_, Paused | Freeze | OutsideWindow | Rate | Backoff | DoNotDisrupt) => {
            format!("node {node} waits, because {message}")
        }
        _ => return None,
    })
}
