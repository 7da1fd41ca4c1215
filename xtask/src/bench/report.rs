//! Prints the watchers' figures as Markdown tables, and compares them with the targets.

use std::time::Duration;

use super::subject::Subject;

pub(super) struct Figures {
    pub(super) time_to_sync: Duration,
    pub(super) cpu_to_sync: Duration,
    pub(super) server_cpu: Duration,
    pub(super) peak_mib: f64,
    pub(super) settled_mib: f64,
    pub(super) cpu_per_1000_events: Duration,
    pub(super) scrape: Duration,
    pub(super) lists: f64,
    pub(super) writes_at_rest: f64,
}

const TARGETS_ARE_FOR_NODES: usize = 1000;

/// The factors by which a controller must use less than a peer, for peak memory, CPU to sync and CPU per event.
const TARGETS: [(&str, &str, [f64; 3]); 4] = [
    ("inventory", "kube-scheduler", [40.0, 7.0, 5.0]),
    ("inventory", "kube-state-metrics", [35.0, 5.0, 3.0]),
    ("disruption", "kube-scheduler", [30.0, 5.0, 4.0]),
    ("disruption", "Karpenter", [50.0, 20.0, 15.0]),
];

pub(super) fn print(nodes: usize, rows: &[(Subject, Figures)]) {
    println!(
        "\n| {nodes} nodes | peak MiB | settled MiB | s to sync | CPU s to sync | API server's CPU s \
         | CPU s per 1,000 events | scrape ms | lists of nodes and pods | writes at rest |\n|---{}|",
        "|--:".repeat(9)
    );
    for (subject, row) in rows {
        println!(
            "| {} | {:.1} | {:.1} | {:.2} | {:.3} | {:.2} | {:.3} | {:.1} | {} | {} |",
            subject.name(),
            row.peak_mib,
            row.settled_mib,
            row.time_to_sync.as_secs_f64(),
            row.cpu_to_sync.as_secs_f64(),
            row.server_cpu.as_secs_f64(),
            row.cpu_per_1000_events.as_secs_f64(),
            row.scrape.as_secs_f64() * 1000.0,
            row.lists,
            row.writes_at_rest,
        );
    }
    if nodes == TARGETS_ARE_FOR_NODES {
        print_ratios(rows);
    }
}

fn print_ratios(rows: &[(Subject, Figures)]) {
    let costs = |name| {
        let (_, row) = rows.iter().find(|(subject, _)| subject.name() == name)?;
        Some([row.peak_mib, row.cpu_to_sync.as_secs_f64(), row.cpu_per_1000_events.as_secs_f64()])
    };
    println!("\n| Ratio (target) | peak memory | CPU to sync | CPU per event |\n|---|--:|--:|--:|");
    for (ours, peer, targets) in TARGETS {
        let Some((our_costs, their_costs)) = costs(ours).zip(costs(peer)) else { continue };
        let cells = our_costs.into_iter().zip(their_costs).zip(targets).map(|((ours, theirs), target)| {
            format!("1/{:.1} (1/{target}){}", theirs / ours, if theirs / ours < target { " MISSED" } else { "" })
        });
        println!("| {ours} against {peer} | {} |", cells.collect::<Vec<_>>().join(" | "));
    }
}
