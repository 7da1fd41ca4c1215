//! `rotate`, `reboot` and `skip`: the commands that annotate nodes.

use std::{collections::BTreeSet, io::Write};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodekeep_api::{Duration, marks, whole_second};
use nodekeep_client::{Feed, Wire};
use nodekeep_fleet::{Selector, wire};
use nodekeep_state::live::LiveNode;
use serde_json::json;

use super::Editor;
use crate::dry_run::DryRun;

/// A longer protection should be the annotation `nodekeep.dev/do-not-disrupt`, which alerts report as stuck.
const LONGEST_SKIP: Duration = Duration::from_secs(366 * 86_400);

/// Parses a node's name. It also accepts `node/NAME`, which `kubectl get -o name` prints.
pub(crate) fn node_name(text: &str) -> Result<String, &'static str> {
    let name = ["node/", "nodes/", "no/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text);
    if name.is_empty() {
        return Err("the node's name is empty");
    }
    if name.contains(['/', ',', '=', ' ']) {
        return Err("that is not a node's name: separate names with spaces, or select nodes with -l");
    }
    Ok(name.into())
}

#[derive(clap::Args)]
#[group(skip)]
struct Targets {
    /// The names of the nodes
    #[arg(value_name = "NODE", required_unless_present = "selector", value_parser = node_name)]
    nodes: Vec<String>,
    /// Take the nodes that match this label selector
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "nodes", value_parser = selector)]
    selector: Option<Selector>,
}

pub(crate) fn selector(text: &str) -> Result<Selector, String> {
    let selector = text.parse::<Selector>().map_err(|error| error.to_string())?;
    // A script whose variable is unset must not take every node.
    if selector.requirements().is_empty() { Err("the selector is empty: name a label".into()) } else { Ok(selector) }
}

impl Targets {
    /// Every name is checked first, so that a misspelt name leaves all of the nodes unchanged.
    async fn resolve(&self, editor: &Editor<'_>) -> Result<Vec<String>> {
        let Some(selector) = &self.selector else {
            for node in &self.nodes {
                editor.find(&wire::Node::kind(), node).await?;
            }
            return Ok(self.nodes.clone());
        };
        let (nodes, _) = Feed::<wire::Node>::new(editor.cluster).list_live().await.context("cannot list nodes")?;
        let matching = nodes.iter().filter(|node| selector.matches(&node.labels));
        let names: BTreeSet<_> = matching.map(|node| node.name.to_string()).collect();
        ensure!(!names.is_empty(), "no node matches the selector: check it with `kubectl get nodes -l`");
        Ok(names.into_iter().collect())
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct RotateFlags {
    #[command(flatten)]
    targets: Targets,
    /// Do not wait for a window, for the rate or for the turn of the node's zone. Budgets, freezes, pauses and
    /// PodDisruptionBudgets still hold
    #[arg(long)]
    now: bool,
    #[command(flatten)]
    pub(super) dry_run: DryRun,
}

/// The annotation that makes one node due.
pub(super) struct Request {
    pub(super) node: String,
    pub(super) key: &'static str,
    pub(super) value: String,
}

/// Annotates each node, and prints that it `is_now`.
async fn send(requests: &[Request], editor: &Editor<'_>, is_now: &str, out: &mut impl Write) -> Result<()> {
    let user = editor.user().await;
    for Request { node, key, value } in requests {
        editor.annotate(&wire::Node::kind(), node, &json!({*key: value, marks::REQUESTED_BY: user})).await?;
        editor.report(out, &format!("node/{node} {is_now}"))?;
    }
    Ok(())
}

pub(super) async fn rotate(flags: &RotateFlags, editor: &Editor<'_>, out: &mut impl Write) -> Result<Vec<Request>> {
    let value = if flags.now { marks::ROTATE_NOW.into() } else { format!("{:.0}", Timestamp::now()) };
    let mut requests = Vec::new();
    for node in flags.targets.resolve(editor).await? {
        let live = LiveNode::read(editor.cluster, &node).await?;
        // A node that no longer has `now` would have its drain aborted outside a window.
        if !flags.now
            && live.is_some_and(|live| live.as_ref().annotations.value(marks::ROTATE) == Some(marks::ROTATE_NOW))
        {
            editor.report(out, &format!("node/{node} is already due now"))?;
        } else {
            requests.push(Request { node, key: marks::ROTATE, value: value.clone() });
        }
    }
    send(&requests, editor, if flags.now { "is due now" } else { "is due" }, out).await.map(|()| requests)
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct RebootFlags {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    pub(super) dry_run: DryRun,
}

pub(super) async fn reboot(flags: &RebootFlags, editor: &Editor<'_>, out: &mut impl Write) -> Result<Vec<Request>> {
    let mut requests = Vec::new();
    for node in flags.targets.resolve(editor).await? {
        let live =
            LiveNode::read(editor.cluster, &node).await?.with_context(|| format!("node {node} has been deleted"))?;
        let value = live.as_ref().boot_id.to_string();
        ensure!(
            !value.is_empty(),
            "node {node} reports no boot ID, so its reboot could not be confirmed: leave it out"
        );
        requests.push(Request { node, key: marks::REBOOT, value });
    }
    send(&requests, editor, "is due for a reboot", out).await.map(|()| requests)
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct SkipFlags {
    #[command(flatten)]
    targets: Targets,
    /// Protect the nodes for this long, such as 48h, and at most 366d. 0s ends the protection
    #[arg(long = "for", value_name = "DURATION")]
    length: Duration,
    #[command(flatten)]
    pub(super) dry_run: DryRun,
}

pub(super) async fn skip(flags: &SkipFlags, editor: &Editor<'_>, out: &mut impl Write) -> Result<()> {
    ensure!(
        flags.length <= LONGEST_SKIP,
        "--for is over {LONGEST_SKIP}: write less, or annotate the node {}=true",
        marks::DO_NOT_DISRUPT
    );
    let until = Some(whole_second(flags.length.after(Timestamp::now()))).filter(|_| !flags.length.get().is_zero());
    let is_now = until.map_or("is no longer skipped".into(), |until| format!("is skipped until {until}"));
    for node in flags.targets.resolve(editor).await? {
        editor.annotate(&wire::Node::kind(), &node, &json!({marks::SKIP_UNTIL: until})).await?;
        editor.report(out, &format!("node/{node} {is_now}"))?;
    }
    Ok(())
}
