//! The gauges of nodes and garbage.

use std::sync::Arc;

use nodekeep_fleet::Unit;
use nodekeep_policy::{
    garbage::Rule,
    room::{NodeRoom, ResourceAmounts},
};
use nodekeep_runtime::{Exposition, Shell};

use crate::Inventory;

/// A scrape is sent in parts of this many nodes, so its text is never held whole.
const NODES_PER_PART: usize = 100;

#[derive(Clone, Copy)]
struct Family {
    name: &'static str,
    help: &'static str,
    samples: Samples,
}

#[derive(Clone, Copy)]
enum Samples {
    PerResource(fn(ResourceAmounts) -> i64),
    PerNode(fn(&NodeRoom) -> i64),
    Info,
}

const FAMILIES: [Family; 8] = [
    Family {
        name: "nodekeep_node_capacity",
        help: "What the machine has.",
        samples: Samples::PerResource(|amounts| amounts.capacity),
    },
    Family {
        name: "nodekeep_node_allocatable",
        help: "What pods may use.",
        samples: Samples::PerResource(|amounts| amounts.allocatable),
    },
    Family {
        name: "nodekeep_node_requested",
        help: "What the scheduler holds for the node's pods.",
        samples: Samples::PerResource(|amounts| amounts.requested),
    },
    Family {
        name: "nodekeep_node_limits",
        help: "The sum of the limits of the node's pods.",
        samples: Samples::PerResource(|amounts| amounts.limits),
    },
    Family {
        name: "nodekeep_node_free",
        help: "Allocatable less requested. It can be negative.",
        samples: Samples::PerResource(|amounts| amounts.free),
    },
    Family {
        name: "nodekeep_node_ready",
        help: "Whether the node is Ready.",
        samples: Samples::PerNode(|room| room.node.ready.into()),
    },
    Family {
        name: "nodekeep_node_created_timestamp_seconds",
        help: "When the node joined.",
        samples: Samples::PerNode(|room| room.node.created.as_second()),
    },
    Family {
        name: "nodekeep_node_info",
        help: "Always 1, labelled with facts about the node.",
        samples: Samples::Info,
    },
];

/// Only the leader reports, so that a sum over replicas counts no node twice.
pub(crate) fn export(shell: &Shell, inventory: &Arc<Inventory>) {
    let (leadership, inventory) = (shell.leadership.clone(), Arc::clone(inventory));
    shell.exporters.add(move || {
        let reports = leadership.is_leader() && inventory.health.has_synced();
        let rooms: Arc<[NodeRoom]> =
            inventory.cache.read().fleet.hosts().filter(|_| reports).map(NodeRoom::of).collect();
        let nodes = FAMILIES.into_iter().flat_map(move |family| {
            let rooms = Arc::clone(&rooms);
            (0..rooms.len()).step_by(NODES_PER_PART).map(move |first| {
                let mut text = Exposition::default();
                if first == 0 {
                    text.gauge(family.name, family.help);
                }
                rooms.iter().skip(first).take(NODES_PER_PART).for_each(|room| family.write(room, &mut text));
                text
            })
        });
        nodes.chain(reports.then(|| garbage(&inventory)))
    });
}

fn garbage(inventory: &Inventory) -> Exposition {
    const NAME: &str = "nodekeep_garbage";
    let mut text = Exposition::default();
    if let Some(findings) = &*inventory.garbage.borrow() {
        text.gauge(NAME, "What the latest sweep found, whether or not it may be deleted.");
        for rule in Rule::ALL {
            text.sample(NAME, &[("rule", &rule.to_string())], findings.iter().filter(|it| it.rule == rule).count());
        }
    }
    text
}

impl Family {
    fn write(self, room: &NodeRoom, text: &mut Exposition) {
        let node = &room.node;
        match self.samples {
            Samples::PerResource(amount) => {
                for (resource, amounts) in room.resources.iter() {
                    let labels = |unit| [("node", node.name.as_str()), ("resource", resource.as_str()), ("unit", unit)];
                    match resource.unit() {
                        Unit::Millicores => text.sample(self.name, &labels("core"), amount(amounts) as f64 / 1000.0),
                        Unit::Bytes => text.sample(self.name, &labels("byte"), amount(amounts)),
                        Unit::Count => text.sample(self.name, &labels("integer"), amount(amounts)),
                    }
                }
            }
            Samples::PerNode(value) => text.sample(self.name, &[("node", &node.name)], value(room)),
            Samples::Info => {
                let labels = [
                    ("node", node.name.as_str()),
                    ("zone", node.zone().unwrap_or_default()),
                    ("internal_address", node.internal_address.as_deref().unwrap_or_default()),
                    ("provider_id", &node.provider_id),
                    ("kubelet_version", &node.system.kubelet_version),
                    ("os_image", &node.system.os_image),
                    ("kernel_version", &node.system.kernel_version),
                    ("container_runtime_version", &node.system.container_runtime_version),
                ];
                text.sample(self.name, &labels, 1);
            }
        }
    }
}
