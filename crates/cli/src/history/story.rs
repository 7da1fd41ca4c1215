//! Prints the attempts on one node in full.

use std::io::Write;

use anyhow::Result;
use nodekeep_api::{DepartedPod, NodeDisruption, NodeDisruptionStatus, whole_second};

use super::duration;
use crate::output::{self, Table, printable};

pub(super) fn write(out: &mut impl Write, records: &[NodeDisruption], output: &output::Flags) -> Result<()> {
    for (position, record) in records.iter().enumerate() {
        if position > 0 {
            writeln!(out)?;
        }
        let status = record.status.clone().unwrap_or_default();
        for (label, text) in facts(record, &status).into_iter().filter(|(_, text)| !text.is_empty()) {
            writeln!(out, "{label:<14}{}", printable(&text))?;
        }
        writeln!(out)?;
        output.write_table(out, &timeline(record, &status))?;
    }
    Ok(())
}

fn facts(record: &NodeDisruption, status: &NodeDisruptionStatus) -> [(&'static str, String); 7] {
    let spec = &record.spec;
    let explained = |word: String, message: &str| if message.is_empty() { word } else { format!("{word}: {message}") };
    let after = duration(record).map(|time| format!(" after {time}")).unwrap_or_default();
    [
        ("Node:", spec.node.clone()),
        ("Machine:", spec.provider_id.clone()),
        ("Policy:", spec.policy.clone()),
        ("Reason:", explained(format!("{:?}", spec.reason), &spec.message)),
        ("Requested by:", spec.requested_by.clone().unwrap_or_default()),
        ("Outcome:", explained(format!("{:?}{after}", status.outcome), &status.message)),
        ("Replacement:", status.replacement.clone().unwrap_or_default()),
    ]
}

fn timeline(record: &NodeDisruption, status: &NodeDisruptionStatus) -> Table {
    use nodekeep_api::NodePhase::Draining;
    let phase = |start: &nodekeep_api::PhaseStart| (start.at, format!("Phase {:?}", start.phase));
    let pod = |DepartedPod { pod, how, at }: &DepartedPod| {
        let owner = pod.owner.as_ref().map(|owner| format!(" of {owner}")).unwrap_or_default();
        (*at, format!("{how:?}: pod {}/{}{owner}", pod.namespace, pod.name))
    };
    // Times are whole seconds, so the order comes from the lifecycle: pods leave during the phase Draining.
    let mut events = vec![(record.spec.started_at, "Started".into())];
    events.extend(status.phases.iter().filter(|start| start.phase <= Draining).map(phase));
    events.extend(status.pods.iter().map(pod));
    events.extend(status.phases.iter().filter(|start| start.phase > Draining).map(phase));
    events.extend(status.ended_at.map(|at| (at, format!("{:?}", status.outcome))));

    let mut table = Table::default();
    for (at, event) in events {
        let cells = [("TIME", whole_second(at).to_string()), ("EVENT", event)];
        table.push(cells.into_iter().map(|(column, text)| (column.into(), text.into())).collect());
    }
    table
}
