//! When so many nodes are unready that the fault is likely not theirs.

use std::collections::BTreeMap;

use nodekeep_fleet::Fleet;

/// Where the controller manager, too, stops trusting what it sees.
const UNREADY_PERCENT: usize = 55;

/// Names the cluster, or else the first zone, that is largely unready.
pub(super) fn find(fleet: &Fleet) -> Option<String> {
    let mut counts = BTreeMap::<Option<&str>, (usize, usize)>::new();
    for host in fleet.hosts() {
        for place in [None].into_iter().chain(host.node.zone().map(Some)) {
            let (unready, all) = counts.entry(place).or_default();
            (*unready, *all) = (*unready + usize::from(!host.node.ready), *all + 1);
        }
    }
    let (zone, (unready, all)) =
        counts.into_iter().find(|(_, (unready, all))| unready * 100 >= all * UNREADY_PERCENT)?;
    let place = zone.map_or("the cluster".into(), |zone| format!("zone {zone}"));
    Some(format!("{unready} of {all} nodes in {place} are not Ready"))
}
