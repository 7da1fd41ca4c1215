//! Keeps a group even across its zones as it grows and shrinks.

use std::collections::BTreeMap;

/// A node of the group. Of two in a zone, the greater is removed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupNode<'a, T> {
    pub(super) removal_priority: RemovalPriority,
    pub(super) created: jiff::Timestamp,
    pub(super) zone: Option<&'a str>,
    pub(super) id: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RemovalPriority {
    /// Someone else renews its Lease, or it is not in our cache yet.
    Never,
    /// Removing it would end someone's experiment.
    Partitioned,
    Serving,
    /// Cordoned or unready.
    Idle,
}

/// The zone of each node to add: always the one that has the fewest.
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

/// The nodes to remove: the most expendable, then from a zone that is no longer listed, then from the largest zone.
pub(super) fn removals<T: Ord>(members: Vec<GroupNode<'_, T>>, zones: &[String], count: usize) -> Vec<T> {
    let mut by_zone = BTreeMap::<_, Vec<_>>::new();
    members.into_iter().for_each(|member| by_zone.entry(member.zone).or_default().push(member));
    by_zone.values_mut().for_each(|members| members.sort());
    let next = || {
        let (_, members) = by_zone.iter_mut().max_by_key(|(zone, members)| {
            let unlisted = !zones.iter().any(|listed| Some(listed.as_str()) == **zone);
            (members.last().map(|member| member.removal_priority), unlisted, members.len())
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
