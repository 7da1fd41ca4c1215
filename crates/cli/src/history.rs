//! `kubectl nodekeep history`: lists the attempts to disrupt nodes, or tells those of one node in full.

mod story;

use std::{cmp::Reverse, io::Write};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use nodekeep_api::{Departure, DisruptionOutcome, Duration, NodeDisruption, NodeDisruptionStatus, marks, whole_second};
use nodekeep_client::{Cluster, Feed, Kind, Wire};
use nodekeep_fleet::{KeyRef, Update};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Answer,
    output::{self, Cell, Format, Table, Tone, warn},
    source,
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Show every attempt on this node in full. The node need not exist any more
    #[arg(value_name = "NODE", value_parser = crate::control::node_name)]
    node: Option<String>,
    /// Show only the attempts of this DisruptionPolicy
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// Show only the attempts that were in progress within this time before now, such as 24h [default: all]
    #[arg(long, value_name = "DURATION")]
    since: Option<Duration>,
    #[command(flatten)]
    output: output::Flags,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct WireRecord(NodeDisruption);

impl Wire for WireRecord {
    type Record = NodeDisruption;

    fn kind() -> Kind {
        Kind::of::<NodeDisruption>()
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        let metadata = &self.0.metadata;
        let name = metadata.name.as_deref().unwrap_or_default();
        (KeyRef { namespace: "", name }, metadata.resource_version.as_deref().unwrap_or_default())
    }

    fn into_record(mut self) -> Result<NodeDisruption, String> {
        self.0.metadata.managed_fields = None;
        Ok(self.0)
    }
}

pub(crate) fn run(flags: &Flags, source: &source::Flags, out: &mut impl Write) -> Result<Answer> {
    ensure!(!source.is_dump(), "history reads only a cluster: remove --from");
    let session = source.connect()?;
    let mut records = session.block_on(flags.list(session.cluster()))?;
    records.sort_by_key(|record| Reverse(record.spec.started_at));
    let output = &flags.output;
    if output.is_structured() {
        output.write_items_and(out, records.iter(), json!({"apiVersion": "v1", "kind": "List"}))?;
    } else if flags.node.is_some() && output.output != Some(Format::Csv) {
        story::write(out, &records, output)?;
    } else {
        let mut table = Table::default();
        records.iter().for_each(|record| table.push(row(record, output.output.is_some())));
        output.write_table(out, &table)?;
    }
    if records.is_empty() {
        let on_node = flags.node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
        let is_filtered = flags.policy.is_some() || flags.since.is_some();
        warn(&format!("No attempt{on_node} is on record{}.", if is_filtered { " that matches the flags" } else { "" }));
    }
    Ok(if records.is_empty() && flags.node.is_some() { Answer::No } else { Answer::Yes })
}

impl Flags {
    async fn list(&self, cluster: &Cluster) -> Result<Vec<NodeDisruption>> {
        let feed = Feed::<WireRecord>::new(cluster);
        let feed = match (&self.node, &self.policy) {
            (Some(node), _) => feed.with_field("spec.node", node),
            (None, Some(policy)) => feed.labelled(&format!("{}={policy}", marks::POLICY)),
            (None, None) => feed,
        };
        let (now, mut records) = (Timestamp::now(), Vec::new());
        let keep = |update: Update<'_, NodeDisruption>| match update {
            Update::Put(record) if self.selects(&record, now) => records.push(record),
            Update::SetAside(it) => {
                warn(&format!("warning: NodeDisruption {} cannot be read, and is left out: {}", it.key, it.error))
            }
            _ => {}
        };
        match feed.list_once(keep).await {
            Ok(()) => Ok(records),
            Err(error) if error.is_not_served() => {
                bail!("{error}: install or upgrade the disruption chart, which keeps the history")
            }
            Err(error) => bail!("cannot list NodeDisruptions: {error}"),
        }
    }

    fn selects(&self, record: &NodeDisruption, now: Timestamp) -> bool {
        let last_active_at = match &record.status {
            Some(status) if status.outcome != DisruptionOutcome::InProgress => {
                status.ended_at.unwrap_or(record.spec.started_at)
            }
            _ => now,
        };
        self.policy.as_ref().is_none_or(|policy| *policy == record.spec.policy)
            && self.since.is_none_or(|since| since.after(last_active_at) >= now)
    }
}

/// How long the attempt took, if its end is known.
fn duration(record: &NodeDisruption) -> Option<Duration> {
    let seconds = record.status.as_ref()?.ended_at?.duration_since(whole_second(record.spec.started_at)).as_secs();
    Some(Duration::from_secs(seconds.try_into().ok()?))
}

fn row(record: &NodeDisruption, is_wide: bool) -> Vec<(String, Cell)> {
    let (spec, blank) = (&record.spec, NodeDisruptionStatus::default());
    let status = record.status.as_ref().unwrap_or(&blank);
    let outcome = format!("{:?}", status.outcome);
    let moved = status.pods.iter().filter(|pod| !matches!(pod.how, Departure::LeftOnNode | Departure::EndedOtherwise));
    let mut cells = vec![
        ("STARTED", format!("{:.0}", spec.started_at).into()),
        ("NODE", spec.node.as_str().into()),
        ("POLICY", spec.policy.as_str().into()),
        ("REASON", format!("{:?}", spec.reason).into()),
        (
            "OUTCOME",
            if status.outcome == DisruptionOutcome::Failed { Cell::Text(outcome, Tone::Bad) } else { outcome.into() },
        ),
        ("TOOK", duration(record).map(|time| time.to_string()).unwrap_or_default().into()),
        ("PODS-MOVED", moved.count().to_string().into()),
    ];
    if is_wide {
        cells.push(("REPLACEMENT", status.replacement.as_deref().unwrap_or_default().into()));
        cells.push(("REQUESTED-BY", spec.requested_by.as_deref().unwrap_or_default().into()));
        cells.push(("MESSAGE", status.message.as_str().into()));
    }
    cells.into_iter().map(|(column, cell)| (column.into(), cell)).collect()
}
