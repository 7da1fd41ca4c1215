//! Chooses which zones gain or lose nodes, so that a group stays evenly spread over its zones.

use std::collections::BTreeMap;

/// A node of the group. Within a zone, the node that sorts last is removed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupNode<'a, T> {
    pub(super) removal_priority: RemovalPriority,
    pub(super) created: jiff::Timestamp,
    pub(super) zone: Option<&'a str>,
    pub(super) id: T,
}

/// How early a node is removed when its group shrinks. Later variants are removed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RemovalPriority {
    /// The node is never removed, because something else renews its Lease or because it is not in the cache yet.
    Never,
    /// The node has the fault `Partition`. It is removed last, because someone is probably testing with it.
    Partitioned,
    /// The node is Ready and schedulable.
    Serving,
    /// The node is cordoned or not Ready.
    Idle,
}

/// The sort key of a zone. The zone with the greatest key loses the next node.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ZoneOrder {
    /// The priority of the node that the zone would lose next.
    removal_priority: Option<RemovalPriority>,
    /// Whether the zone is missing from the group's `spec.zones`.
    is_unlisted: bool,
    nodes: usize,
}

/// Returns a zone for each of `count` new nodes. Each node goes to the zone that has the fewest nodes at that point.
pub(super) fn additions<'a, T>(
    members: &[GroupNode<'_, T>],
    zones: &'a [String],
    count: usize,
) -> Vec<Option<&'a str>> {
    let size = |zone: &str| members.iter().filter(|member| member.zone == Some(zone)).count();
    let mut sizes: Vec<_> = zones.iter().map(|zone| (size(zone), zone.as_str())).collect();
    let next = || {
        let (size, zone) = sizes.iter_mut().min_by_key(|(size, _)| *size)?;
        *size += 1;
        Some(*zone)
    };
    std::iter::repeat_with(next).take(count).collect()
}

/// Returns up to `count` nodes to remove. Nodes with a higher removal priority go first. Among equals, a node in a zone
/// that is no longer listed goes first, and then a node in the largest zone.
pub(super) fn removals<T: Ord>(members: Vec<GroupNode<'_, T>>, zones: &[String], count: usize) -> Vec<T> {
    let mut by_zone = BTreeMap::<_, Vec<_>>::new();
    members.into_iter().for_each(|member| by_zone.entry(member.zone).or_default().push(member));
    by_zone.values_mut().for_each(|members| members.sort());
    let next = || {
        let (_, members) = by_zone.iter_mut().max_by_key(|(zone, members)| ZoneOrder {
            removal_priority: members.last().map(|member| member.removal_priority),
            is_unlisted: !zones.iter().any(|listed| Some(listed.as_str()) == **zone),
            nodes: members.len(),
        })?;
        members.pop().filter(|member| member.removal_priority > RemovalPriority::Never).map(|member| member.id)
    };
    std::iter::from_fn(next).take(count).collect()
}

#[cfg(test)]
mod tests {
    use super::{RemovalPriority::*, *};

    fn members(nodes: &[(&'static str, RemovalPriority)]) -> Vec<GroupNode<'static, i64>> {
        let member = |(id, &(zone, removal_priority))| GroupNode {
            removal_priority,
            created: jiff::Timestamp::from_second(id).unwrap(),
            zone: Some(zone),
            id,
        };
        (0..).zip(nodes).map(member).collect()
    }

    #[test]
    fn additions_even_out_the_zones() {
        let zones = ["a", "b", "c"].map(String::from);
        let added = additions(&members(&[("a", Serving), ("a", Serving), ("c", Idle)]), &zones, 4);
        assert_eq!(added, ["b", "b", "c", "a"].map(Some));
        assert_eq!(additions(&members(&[]), &[], 2), [None, None]);
    }

    #[test]
    fn removals_take_the_idle_then_even_out_the_zones_and_spare_what_is_not_ours() {
        let nodes = [
            ("a", Serving),
            ("a", Serving),
            ("a", Serving),
            ("b", Idle),
            ("b", Partitioned),
            ("old", Serving),
            ("b", Never),
        ];
        assert_eq!(removals(members(&nodes), &["a", "b"].map(String::from), 9), [3, 5, 2, 1, 0, 4]);
    }
}
