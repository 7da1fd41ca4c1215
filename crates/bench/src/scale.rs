//! How the Fleet's costs grow with its size, and whether churn leaves anything behind.

use std::time::Duration;

use anyhow::{Result, ensure};
use nodekeep_fleet::{Fleet, Update, wire};
use nodekeep_testkit::{
    Usage,
    reference::{self, PODS_PER_NODE},
};

use crate::feed::feed;

const EVENTS: usize = 20_000;
const CHURNED_PODS: usize = 1_000_000;
/// They come and go in rollouts of this many, each with labels and an owner of its own.
const ROLLOUT: usize = 100;

pub(crate) fn print_head() {
    println!(
        "\n| nodes | pods | s to load | µs per pod | MiB | bytes per pod | µs per event | MiB after churn |\n|--:{}|",
        "|--:".repeat(7)
    );
}

pub(crate) fn print_row(nodes: usize) -> Result<()> {
    let resident = || Usage::of(std::process::id()).map(|usage| usage.resident_mib);
    let pods = nodes * PODS_PER_NODE;
    // Once through everything, so that the code is resident before the first reading.
    load(1)?;
    let empty = resident()?;
    let (mut fleet, loading) = load(nodes)?;
    let loaded = resident()? - empty;

    let stamped = (0..EVENTS).map(|event| {
        let mut pod = pod(event * 7919 % pods)?;
        pod.metadata
            .labels
            .push(wire::Pair { key: "example.com/stamp".into(), value: (event / pods).to_string().into() });
        Ok(pod)
    });
    let mut changes = 0;
    let changing = feed(stamped, |update| fleet.update_pods(update, |_| changes += 1))?;
    ensure!(changes >= EVENTS, "some events changed nothing");

    let before_churn = resident()?;
    churn(&mut fleet, nodes)?;
    ensure!(fleet.pods().count() == pods && fleet.hosts().count() == nodes);
    println!(
        "| {nodes} | {pods} | {:.3} | {:.1} | {loaded:.1} | {:.0} | {:.1} | {:+.1} |",
        loading.as_secs_f64(),
        loading.as_secs_f64() * 1e6 / pods as f64,
        loaded * f64::from(1 << 20) / pods as f64,
        changing.as_secs_f64() * 1e6 / EVENTS as f64,
        resident()? - before_churn,
    );
    Ok(())
}

pub(crate) fn pod(number: usize) -> Result<wire::Pod> {
    Ok(serde_json::from_value(reference::pod(number))?)
}

/// The reference fleet, and how long it took to decode and index.
pub(crate) fn load(nodes: usize) -> Result<(Fleet, Duration)> {
    let mut fleet = Fleet::default();
    let node = |number| {
        let mut node: wire::Node = serde_json::from_value(reference::node(number))?;
        // As long as one that an API server would give it.
        node.metadata.uid = format!("{number:036}");
        Ok(node)
    };
    let of_nodes = feed((0..nodes).map(node), |update| fleet.update_nodes(update, |_| ()))?;
    let of_pods = feed((0..nodes * PODS_PER_NODE).map(pod), |update| fleet.update_pods(update, |_| ()))?;
    Ok((fleet, of_nodes + of_pods))
}

fn churn(fleet: &mut Fleet, nodes: usize) -> Result<()> {
    let template = pod(7)?;
    let mut alive = Vec::new();
    for rollout in 0..CHURNED_PODS / ROLLOUT {
        let replicas = (rollout * ROLLOUT..).take(ROLLOUT).map(|number| {
            let mut pod = template.clone();
            pod.metadata.name = format!("churn-{number}");
            pod.metadata
                .labels
                .push(wire::Pair { key: "example.com/rollout".into(), value: rollout.to_string().into() });
            pod.metadata.owner_references.iter_mut().for_each(|owner| owner.name = format!("churn-{rollout}").into());
            pod.spec.node_name = reference::node_name(number % nodes);
            alive.push(pod.metadata.clone());
            Ok(pod)
        });
        feed(replicas, |update| fleet.update_pods(update, |_| ()))?;
        for metadata in alive.drain(..) {
            fleet.update_pods(Update::Remove(metadata.key()), |_| ());
        }
    }
    Ok(())
}
