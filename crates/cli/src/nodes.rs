//! `kubectl nodekeep nodes`: shows the requested and free resources of each node.

use std::{cmp::Reverse, collections::BTreeSet, io::Write};

use anyhow::Result;
use clap::ValueEnum;
use nodekeep_fleet::{ResourceName, Resources, Selector, SelectorError, Text, check_label_key};
use nodekeep_policy::offers::Offers;
use nodekeep_policy::room::{self, Account, Group, NodeRoom};

use crate::{
    Answer,
    output::{self, Cell, Format, Table, Tone, warn},
    source::{self, Scope},
};

const BAR_WIDTH: usize = 10;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Show only the nodes that match this label selector
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Show the totals for each value of this label, instead of a row for each node
    #[arg(long, value_name = "LABEL", value_parser = label, conflicts_with = "label_columns")]
    group_by: Option<Text>,
    /// Show these labels as columns
    #[arg(short = 'L', long, value_name = "LABEL,...", value_delimiter = ',', value_parser = label)]
    label_columns: Vec<Text>,
    /// Sort the rows in this order
    #[arg(long, value_name = "ORDER", default_value = "name")]
    sort_by: Order,
    #[command(flatten)]
    output: output::Flags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    /// Sort by name
    Name,
    /// Put the highest percentage of requested cpu first
    Cpu,
    /// Put the highest percentage of requested memory first
    Memory,
    /// Put the highest percentage of used pod slots first
    Pods,
    /// Put the most free cpu first
    FreeCpu,
    /// Put the most free memory first
    FreeMemory,
}

pub(crate) fn label(key: &str) -> Result<Text, SelectorError> {
    check_label_key(key).map(|()| key.into())
}

impl Order {
    /// Returns the sort key of a row. The rows arrive sorted by name, and the sort is stable.
    fn key(self, resources: &Resources<Account>) -> Reverse<i128> {
        let share = |name| {
            let account = resources.get(name);
            i128::from(account.requested) * 1_000_000 / i128::from(account.allocatable.max(1))
        };
        Reverse(match self {
            Self::Name => 0,
            Self::Cpu => share(&ResourceName::Cpu),
            Self::Memory => share(&ResourceName::Memory),
            Self::Pods => share(&ResourceName::Pods),
            Self::FreeCpu => resources.get(&ResourceName::Cpu).free.into(),
            Self::FreeMemory => resources.get(&ResourceName::Memory).free.into(),
        })
    }
}

pub(crate) fn run(flags: &Flags, source: &source::Flags, out: &mut impl Write) -> Result<Answer> {
    let fleet = source.open()?.load(Scope::NodesAndPods)?.state.fleet;
    let selected =
        fleet.hosts().filter(|host| flags.selector.as_ref().is_none_or(|selector| selector.matches(&host.node.labels)));
    let mut rooms: Vec<_> = selected.map(NodeRoom::of).collect();
    let columns = Columns::new(flags, &rooms);
    let mut table = Table::default();
    if let Some(label) = &flags.group_by {
        let mut groups = room::summarize(&rooms, Some(label));
        if matches!(flags.output.output, None | Some(Format::Wide)) {
            groups.iter_mut().for_each(show_only_schedulable_room);
        }
        groups.sort_by_key(|group| flags.sort_by.key(&group.resources));
        if flags.output.is_structured() {
            return flags.output.write_items(out, groups.iter()).map(|()| Answer::Yes);
        }
        groups.iter().for_each(|group| table.push(columns.of_group(label, group)));
    } else {
        rooms.sort_by_key(|room| flags.sort_by.key(&room.resources));
        if flags.output.is_structured() {
            let offers = Offers::default();
            return flags.output.write_items(out, rooms.iter().map(|room| room.report(&offers))).map(|()| Answer::Yes);
        }
        rooms.iter().for_each(|room| table.push(columns.of_node(room)));
    }
    if rooms.is_empty() {
        warn("No nodes were found.");
    }
    flags.output.write_table(out, &table).map(|()| Answer::Yes)
}

/// Replaces a group's free amounts with those of the nodes that accept pods, which is what the table shows.
fn show_only_schedulable_room(group: &mut Group) {
    for (name, free) in group.schedulable_free.iter() {
        group.resources.update(name, |amounts| Account { free, ..amounts });
    }
}

type Row = Vec<(String, Cell)>;

struct Columns<'a> {
    flags: &'a Flags,
    resources: BTreeSet<ResourceName>,
    is_wide: bool,
}

impl<'a> Columns<'a> {
    /// Chooses the resources to show. The default table has cpu, memory, pods and extended resources such as GPUs. The
    /// wide table has every resource that some node offers or some pod requests.
    fn new(flags: &'a Flags, rooms: &[NodeRoom]) -> Self {
        let is_wide = flags.output.output.is_some();
        let is_shown = |name: &ResourceName, account: Account| match name {
            ResourceName::Cpu | ResourceName::Memory | ResourceName::Pods => true,
            _ => (account.allocatable != 0 || account.requested != 0) && (is_wide || name.as_str().contains('/')),
        };
        let accounts = rooms.iter().flat_map(|room| room.resources.iter());
        Self {
            flags,
            resources: accounts
                .filter(|(name, account)| is_shown(name, *account))
                .map(|(name, _)| name.clone())
                .collect(),
            is_wide,
        }
    }

    fn of_node(&self, room: &NodeRoom) -> Row {
        let node = &room.node;
        let mut status = vec![if node.ready { "Ready" } else { "NotReady" }];
        if node.unschedulable {
            status.push("SchedulingDisabled");
        }
        if node.terminating {
            status.push("Terminating");
        }
        let tone = if !node.ready {
            Tone::Bad
        } else if node.unschedulable || node.terminating {
            Tone::Warning
        } else {
            Tone::Plain
        };
        let mut row =
            vec![("NAME".into(), node.name.as_str().into()), ("STATUS".into(), Cell::Text(status.join(","), tone))];
        row.extend(self.of_resources(&room.resources));
        if self.is_wide {
            let taints: Vec<_> = node.taints.iter().map(ToString::to_string).collect();
            row.extend([
                ("ZONE".into(), node.zone().unwrap_or_default().into()),
                ("INTERNAL-ADDRESS".into(), node.internal_address.as_deref().unwrap_or_default().into()),
                ("VERSION".into(), node.system.kubelet_version.as_str().into()),
                ("TAINTS".into(), taints.join(",").into()),
            ]);
        }
        let labels = &self.flags.label_columns;
        row.extend(labels.iter().map(|key| (heading(key, labels), node.labels.value(key).unwrap_or_default().into())));
        row
    }

    fn of_group(&self, label: &Text, group: &Group) -> Row {
        let count =
            |number: usize| Cell::Number(number.to_string(), number.try_into().unwrap_or(i64::MAX), Tone::Plain);
        let mut row = vec![
            (heading(label, &[]), group.group.as_deref().unwrap_or_default().into()),
            ("NODES".into(), count(group.nodes)),
            ("READY".into(), count(group.ready_nodes)),
        ];
        row.extend(self.of_resources(&group.resources));
        let largest = group.largest_pod.as_ref();
        row.push(("LARGEST-CPU".into(), amount(&ResourceName::Cpu, largest.map_or(0, |pod| pod.by_cpu.cpu))));
        row.push((
            "LARGEST-MEMORY".into(),
            amount(&ResourceName::Memory, largest.map_or(0, |pod| pod.by_memory.memory)),
        ));
        if self.flags.output.output == Some(Format::Csv) {
            for name in &self.resources {
                let title = format!("{}-SCHEDULABLE-FREE", name.as_str().to_uppercase());
                row.push((title, amount(name, group.schedulable_free.get(name))));
            }
        }
        row
    }

    fn of_resources(&self, resources: &Resources<Account>) -> Row {
        let mut row = Vec::new();
        for name in &self.resources {
            let account = resources.get(name);
            let title = name.as_str().to_uppercase();
            row.push((format!("{title}-REQUESTED"), self.usage(name, account)));
            row.push((format!("{title}-FREE"), amount(name, account.free)));
            if self.is_wide {
                row.push((format!("{title}-ALLOCATABLE"), amount(name, account.allocatable)));
                if *name != ResourceName::Pods {
                    row.push((format!("{title}-LIMITS"), amount(name, account.limits)));
                }
            }
        }
        row
    }

    /// Returns the cell that shows how much of a resource is requested. The cell contains spaces only on a terminal, so
    /// that `awk` and `sort` can split piped output into columns.
    fn usage(&self, name: &ResourceName, Account { requested, allocatable, .. }: Account) -> Cell {
        let percent = i128::from(requested) * 100 / i128::from(allocatable.max(1));
        let tone = match percent {
            ..75 => Tone::Good,
            75..90 => Tone::Warning,
            _ => Tone::Bad,
        };
        let rounded = name.unit().rounded(requested);
        let text = if self.flags.output.is_decorated() {
            let filled = usize::try_from(percent).map_or(0, |percent| percent.min(100).div_ceil(100 / BAR_WIDTH));
            format!("{}{} {percent:>3}% {rounded}", "█".repeat(filled), "░".repeat(BAR_WIDTH - filled))
        } else {
            format!("{rounded}({percent}%)")
        };
        Cell::Number(text, requested, tone)
    }
}

pub(crate) fn amount(name: &ResourceName, amount: i64) -> Cell {
    Cell::Number(name.unit().rounded(amount), amount, if amount < 0 { Tone::Bad } else { Tone::Plain })
}

/// Returns the heading of a label's column. As in kubectl, it is the key in upper case without its prefix. If two
/// columns would then have the same heading, the whole key is used.
pub(crate) fn heading(key: &Text, all: &[Text]) -> String {
    let short = |key: &Text| key.rsplit('/').next().unwrap_or_default().to_uppercase();
    if all.iter().any(|other| other != key && short(other) == short(key)) { key.to_string() } else { short(key) }
}
