//! `fit --outage-each`: one outage for each value of a node label.

use std::{collections::BTreeSet, io::Write};

use anyhow::Result;
use nodekeep_fleet::Text;
use nodekeep_policy::fit::{Detail, NodesToAdd, Outcome, ScaleUp, WhatIf, Workload};
use serde::Serialize;
use serde_json::json;

use super::{
    NOTHING_CHECKED, not_counted,
    tables::number,
    tally::{Conclusion, Tally},
    text::describe_nodes,
};
use crate::{
    Answer,
    output::{self, Cell, Format, Table, Tone, printable},
};

/// The result of the outage of the nodes that have one value of the label.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outage<'a> {
    label: &'a str,
    value: Text,
    nodes_down: usize,
    #[serde(flatten)]
    tally: Tally,
    nodes_to_add: Vec<NodesToAdd>,
    /// The outcomes of the workloads that do not fit, without each node's verdict.
    misfits: Vec<Outcome>,
}

/// Answers for each outage. `manifest` holds the workloads of `-f`. Without them, the evicted pods are placed.
pub(super) fn run(
    view: &WhatIf<'_>,
    manifest: Option<&[Workload]>,
    label: &str,
    output: &output::Flags,
    out: &mut impl Write,
) -> Result<Answer> {
    let mut outages = Vec::new();
    let mut omissions = BTreeSet::new();
    for (value, mut view) in view.with_each_outage(label)? {
        let workloads = view.workloads_in_outage(manifest)?;
        omissions.extend(std::mem::take(&mut view.not_counted));
        let scale_up = ScaleUp::new(&view, &workloads);
        let outcomes = scale_up.annotate(view.place_all(&workloads, Detail::OnFailure));
        let mut outcomes: Vec<_> = outcomes.map(|outcome| Outcome { nodes: Vec::new(), ..outcome }).collect();
        let tally = Tally::of(&outcomes);
        outcomes.retain(|outcome| !outcome.is_complete());
        let nodes_to_add = scale_up.total().to_vec();
        outages.push(Outage {
            label,
            value,
            nodes_down: view.unreachable_count(),
            tally,
            nodes_to_add,
            misfits: outcomes,
        });
    }

    let verdict = outages.iter().map(|outage| outage.tally.verdict).max().unwrap_or(Conclusion::Yes);
    let omissions = Vec::from_iter(omissions);
    match output.output {
        Some(Format::Json | Format::Yaml) => {
            output.write_items_and(out, outages.iter(), json!({"notCounted": omissions}))?;
        }
        Some(Format::Csv) => output.write_table(out, &table(&outages))?,
        _ if manifest.is_some_and(<[Workload]>::is_empty) => writeln!(out, "{NOTHING_CHECKED}")?,
        None | Some(Format::Wide) => {
            let survived = outages.iter().filter(|outage| outage.tally.verdict == Conclusion::Yes).count();
            let label = printable(label);
            writeln!(out, "{verdict:?}: all pods fit in {survived} of {} outages by {label}.\n", outages.len())?;
            output.write_table(out, &table(&outages))?;
            if verdict != Conclusion::Yes {
                writeln!(out, "Use --outage {label}=VALUE to list all that does not fit in one outage.")?;
            }
        }
    }
    not_counted::write(out, output, &omissions)?;
    Ok(if verdict == Conclusion::Yes { Answer::Yes } else { Answer::No })
}

fn table(outages: &[Outage<'_>]) -> Table {
    let mut table = Table::default();
    for outage in outages {
        let tone = match outage.tally.verdict {
            Conclusion::Yes => Tone::Good,
            Conclusion::Unknown => Tone::Warning,
            Conclusion::No => Tone::Bad,
        };
        let first_misfit = outage.misfits.first().map(|it| format!("{}/{}: {}", it.namespace, it.name, it.summary));
        table.push(vec![
            ("VALUE".into(), outage.value.as_str().into()),
            ("VERDICT".into(), Cell::Text(format!("{:?}", outage.tally.verdict), tone)),
            ("NODES-DOWN".into(), number(outage.nodes_down)),
            ("PODS".into(), number(outage.tally.pods)),
            ("FIT".into(), number(outage.tally.fitting)),
            ("NODES-TO-ADD".into(), describe_nodes(&outage.nodes_to_add, false).into()),
            ("FIRST-MISFIT".into(), first_misfit.unwrap_or_default().into()),
        ]);
    }
    table
}
