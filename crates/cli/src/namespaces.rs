//! `kubectl nodekeep namespaces`: totals the requests of pods, by namespace or by a label.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use anyhow::Result;
use nodekeep_fleet::{CatalogKind, Fleet, Pod, ResourceName, Resources, Text};
use serde::Serialize;

use crate::{
    Answer,
    nodes::{amount, heading, label},
    output::{self, Cell, Table, Tone, warn},
    source::{self, Scope},
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Show the totals for each value of this label. A pod that lacks the label takes the value from its namespace
    #[arg(long, value_name = "LABEL", value_parser = label)]
    by: Option<Text>,
    #[command(flatten)]
    output: output::Flags,
}

/// The totals of the unfinished pods that share a namespace or a label value.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Totals<'a> {
    /// The namespace or the label's value. It is `None` for the pods that have no value.
    name: Option<&'a Text>,
    /// The number of pods that are bound to a node. Only these count in `requests` and `limits`.
    pods: i64,
    requests: Resources,
    limits: Resources,
    unscheduled_pods: i64,
    unscheduled_requests: Resources,
}

impl Totals<'_> {
    fn add(&mut self, pod: &Pod) {
        if pod.node.is_none() {
            self.unscheduled_pods += 1;
            add(&mut self.unscheduled_requests, &pod.demand.requests);
            return;
        }
        self.pods += 1;
        add(&mut self.requests, &pod.demand.requests);
        add(&mut self.limits, &pod.demand.limits);
    }
}

fn add(sums: &mut Resources, amounts: &Resources) {
    for (name, amount) in amounts.iter() {
        sums.update(name, |sum| sum.saturating_add(amount));
    }
}

pub(crate) fn run(flags: &Flags, source: &source::Flags, out: &mut impl Write) -> Result<Answer> {
    let scope = if flags.by.is_some() { Scope::WithNamespaces } else { Scope::NodesAndPods };
    let snapshot = source.open()?.load(scope)?;
    let fleet = &snapshot.state.fleet;
    if flags.by.is_some() && snapshot.unreadable.contains(&CatalogKind::Namespace) {
        warn("warning: no Namespace could be read, so only the pods' own labels count");
    }
    let groups = totals(fleet, flags.by.as_ref());
    if flags.output.is_structured() {
        return flags.output.write_items(out, groups.iter()).map(|()| Answer::Yes);
    }
    if groups.is_empty() {
        warn("No unfinished pods were found.");
    }
    flags.output.write_table(out, &table(flags, fleet, &groups)).map(|()| Answer::Yes)
}

fn totals<'a>(fleet: &'a Fleet, label: Option<&Text>) -> Vec<Totals<'a>> {
    let mut groups = BTreeMap::new();
    for pod in fleet.pods().filter(|pod| !pod.phase.is_finished()) {
        let name = match label {
            None => Some(&pod.namespace),
            Some(key) => pod.labels.get(key).or_else(|| fleet.catalog.namespaces.facts("", &pod.namespace)?.get(key)),
        };
        groups.entry(name).or_insert_with(|| Totals { name, ..Totals::default() }).add(pod);
    }
    groups.into_values().collect()
}

/// Builds the table. As in `nodes`, it has cpu, memory and extended resources, and the wide table has every resource.
fn table(flags: &Flags, fleet: &Fleet, groups: &[Totals<'_>]) -> Table {
    let is_wide = flags.output.output.is_some();
    let requested = groups.iter().flat_map(|group| group.requests.iter().chain(group.unscheduled_requests.iter()));
    let others = requested.map(|(name, _)| name).filter(|name| is_wide || name.as_str().contains('/'));
    let names: BTreeSet<_> = [&ResourceName::Cpu, &ResourceName::Memory].into_iter().chain(others).collect();
    let mut allocatable = Resources::default();
    fleet.hosts().for_each(|host| add(&mut allocatable, &host.node.allocatable));

    let first_heading = flags.by.as_ref().map_or("NAMESPACE".into(), |label| heading(label, &[]));
    let mut table = Table::default();
    for group in groups {
        let mut row = vec![
            (first_heading.clone(), group.name.map(Text::as_str).unwrap_or_default().into()),
            ("PODS".into(), amount(&ResourceName::Pods, group.pods)),
            ("UNSCHEDULED".into(), amount(&ResourceName::Pods, group.unscheduled_pods)),
        ];
        for name in &names {
            let title = name.as_str().to_uppercase();
            let requested = group.requests.get(name);
            let percent = i128::from(requested) * 100 / i128::from(allocatable.get(name).max(1));
            let text = format!("{}({percent}%)", name.unit().rounded(requested));
            row.push((format!("{title}-REQUESTED"), Cell::Number(text, requested, Tone::Plain)));
            if is_wide {
                row.push((format!("{title}-LIMITS"), amount(name, group.limits.get(name))));
                row.push((format!("{title}-UNSCHEDULED"), amount(name, group.unscheduled_requests.get(name))));
            }
        }
        table.push(row);
    }
    table
}
