//! `kubectl nodekeep why pod/NAME`: explains why a pod is Pending.

use std::{io::Write, sync::Arc};

use anyhow::{Result, bail};
use nodekeep_fleet::{Fleet, Phase, Pod, Resources};
use nodekeep_policy::fit::{NodeFit, PodExplanation};
use serde::Serialize;

use crate::{
    Answer,
    output::{self, Format, Table, printable},
    source::{self, Scope},
};

/// The default table shows at most this many nodes.
const MAX_ROWS: usize = 10;

#[derive(Serialize)]
struct Item<'a> {
    namespace: &'a str,
    name: &'a str,
    phase: Phase,
    node: Option<&'a str>,
    requests: &'a Resources,
    #[serde(flatten)]
    explanation: &'a PodExplanation,
}

pub(super) fn run(
    name: &str,
    namespace: Option<&str>,
    output: &output::Flags,
    source: &source::Flags,
    out: &mut impl Write,
) -> Result<Answer> {
    let source = source.open()?;
    let snapshot = source.load(Scope::WithCatalog)?;
    let fleet = &snapshot.state.fleet;
    let pod = find(fleet, namespace.unwrap_or(source.default_namespace()), name)?;
    let explanation = PodExplanation::new(fleet, &snapshot.unreadable, pod);
    let item = Item {
        namespace: &pod.namespace,
        name,
        phase: pod.phase,
        node: pod.node.as_deref(),
        requests: &pod.demand.requests,
        explanation: &explanation,
    };
    match output.output {
        Some(Format::Json | Format::Yaml) => output.write_items(out, [item].into_iter())?,
        Some(Format::Csv) => output.write_table(out, &closest_nodes(&explanation.nodes, usize::MAX))?,
        Some(Format::Wide) => write_text(out, output, &item, usize::MAX)?,
        None => write_text(out, output, &item, MAX_ROWS)?,
    }
    Ok(if explanation.lacks_a_node() { Answer::No } else { Answer::Yes })
}

fn find<'a>(fleet: &'a Fleet, namespace: &str, name: &str) -> Result<&'a Arc<Pod>> {
    let namesakes: Vec<_> = fleet.pods().filter(|pod| &*pod.name == name).collect();
    if let Some(pod) = namesakes.iter().find(|pod| &*pod.namespace == namespace) {
        return Ok(pod);
    }
    match namesakes.iter().map(|pod| &pod.namespace).min() {
        Some(other) => bail!("there is no pod {name} in namespace {namespace}, but there is one in {other}: use -n"),
        None => bail!("there is no pod {name} in namespace {namespace} or in any other: check the name"),
    }
}

fn write_text(out: &mut impl Write, output: &output::Flags, item: &Item<'_>, most_rows: usize) -> Result<()> {
    let PodExplanation { message, summary, nodes, .. } = item.explanation;
    let requests: Vec<_> =
        item.requests.iter().map(|(name, amount)| format!("{} {name}", name.unit().exact(amount))).collect();
    let requests = if requests.is_empty() { "none".into() } else { requests.join(", ") };
    for line in [
        format!("Pod:       {}/{}", item.namespace, item.name),
        format!("Why:       {message}"),
        format!("Requests:  {requests}"),
    ] {
        writeln!(out, "{}", printable(&line))?;
    }
    if nodes.is_empty() {
        return Ok(());
    }
    writeln!(out, "Nodes:     {}\n", printable(summary))?;
    output.write_table(out, &closest_nodes(nodes, most_rows))?;
    if nodes.len() > most_rows {
        writeln!(out, "The table shows {most_rows} of {} nodes. Use -o wide to show them all.", nodes.len())?;
    }
    Ok(())
}

/// Returns a table of the nodes that refuse the pod for the fewest reasons.
fn closest_nodes(nodes: &[NodeFit], most_rows: usize) -> Table {
    let mut nodes: Vec<_> = nodes.iter().collect();
    nodes.sort_by_key(|node| node.reasons.len());
    let mut table = Table::default();
    for node in nodes.into_iter().take(most_rows) {
        let reasons: Vec<_> = node.reasons.iter().map(ToString::to_string).collect();
        table.push(vec![
            ("NODE".into(), node.name.as_str().into()),
            ("VERDICT".into(), format!("{:?}", node.verdict).into()),
            ("REASONS".into(), reasons.join("; ").into()),
        ]);
    }
    table
}
