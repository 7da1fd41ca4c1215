//! The gauges for nodes and garbage, which are computed from the cache at each scrape.

use std::sync::Arc;

use nodekeep_fleet::Unit;
use nodekeep_policy::{
    garbage::Rule,
    room::{NodeRoom, ResourceAmounts},
};
use nodekeep_runtime::{ControllerContext, Exposition};

use crate::Inventory;

/// A scrape is sent in parts of this many nodes, so that its whole text is never in memory.
const NODES_PER_PART: usize = 100;

/// A gauge that has samples for every node.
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
        help: "The node's capacity of the resource.",
        samples: Samples::PerResource(|amounts| amounts.capacity),
    },
    Family {
        name: "nodekeep_node_allocatable",
        help: "The amount of the node's resource that pods may use.",
        samples: Samples::PerResource(|amounts| amounts.allocatable),
    },
    Family {
        name: "nodekeep_node_requested",
        help: "The sum of the requests of the node's pods, as the scheduler counts them.",
        samples: Samples::PerResource(|amounts| amounts.requested),
    },
    Family {
        name: "nodekeep_node_limits",
        help: "The sum of the limits of the node's pods.",
        samples: Samples::PerResource(|amounts| amounts.limits),
    },
    Family {
        name: "nodekeep_node_free",
        help: "The node's allocatable amount minus its requested amount. It can be negative.",
        samples: Samples::PerResource(|amounts| amounts.free),
    },
    Family {
        name: "nodekeep_node_ready",
        help: "The value is 1 if the node is Ready, and 0 otherwise.",
        samples: Samples::PerNode(|room| room.node.ready.into()),
    },
    Family {
        name: "nodekeep_node_created_timestamp_seconds",
        help: "The time at which the Node object was created.",
        samples: Samples::PerNode(|room| room.node.created.as_second()),
    },
    Family {
        name: "nodekeep_node_info",
        help: "The labels describe the node, and the value is always 1.",
        samples: Samples::Info,
    },
];

/// Registers the gauges. Only the leader reports them, so that a sum over all replicas counts each node once.
pub(crate) fn export(context: &ControllerContext, inventory: &Arc<Inventory>) {
    let leadership = context.leadership.clone();
    let inventory = Arc::clone(inventory);
    context.exporters.add(move || {
        let mut rooms: Arc<[NodeRoom]> = Arc::default();
        let mut garbage_part = None;
        if leadership.is_leader() && inventory.health.has_synced() {
            rooms = inventory.cache.read().fleet.hosts().map(NodeRoom::of).collect();
            garbage_part = Some(garbage(&inventory));
        }
        FAMILIES.into_iter().flat_map(move |family| family.parts(Arc::clone(&rooms))).chain(garbage_part)
    });
}

fn garbage(inventory: &Inventory) -> Exposition {
    const NAME: &str = "nodekeep_garbage";
    let mut text = Exposition::default();
    if let Some(findings) = &*inventory.garbage.borrow() {
        text.gauge(NAME, "The number of garbage objects in the latest sweep, including those that a guard blocks.");
        for rule in Rule::ALL {
            text.sample(NAME, &[("rule", &rule.to_string())], findings.iter().filter(|it| it.rule == rule).count());
        }
    }
    text
}

impl Family {
    /// The family's text, in parts that are each written only when the scrape is ready to send them.
    fn parts(self, rooms: Arc<[NodeRoom]>) -> impl Iterator<Item = Exposition> {
        (0..rooms.len()).step_by(NODES_PER_PART).map(move |first| {
            let mut text = Exposition::default();
            if first == 0 {
                text.gauge(self.name, self.help);
            }
            for room in rooms.iter().skip(first).take(NODES_PER_PART) {
                self.write(room, &mut text);
            }
            text
        })
    }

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
