//! Packs addresses into slices, so that one change rewrites one slice.

use nodekeep_fleet::Key;

use super::{
    Slice,
    groups::{Addresses, Groups},
    slice::{Family, PackedSlice, SERVICE_NAME},
};
use crate::cache::{OwnedStore, Resource};

/// As many as Kubernetes' own controller puts in one.
const CAPACITY: usize = 100;

/// Shares the slices of one resource out among its Services.
pub(super) struct Packer<'a> {
    slices: &'a OwnedStore<Slice>,
    resource: &'a Resource,
    services: &'a [String],
    /// The numbers that no new slice has been given yet.
    numbers: std::ops::RangeFrom<u32>,
}

impl<'a> Packer<'a> {
    pub(super) fn new(slices: &'a OwnedStore<Slice>, resource: &'a Resource, services: &'a [String]) -> Self {
        Self { slices, resource, services, numbers: 0.. }
    }

    /// The slices that a Service should have, by name.
    pub(super) fn pack(&mut self, service: &str, groups: &Groups) -> Vec<(String, PackedSlice)> {
        let (key, uid) = (&self.resource.header.key, &self.resource.header.uid);
        // One whose Service has been renamed, or whose label has been changed, goes to the first.
        let home = |label: Option<&str>| {
            self.services.iter().find(|name| Some(name.as_str()) == label).or(self.services.first())
        };
        let ours = self.slices.of(key).filter(|slice| slice.belongs_to(self.resource));
        let ours =
            ours.filter(|slice| home(slice.header.labels.value(SERVICE_NAME)).is_some_and(|name| name == service));
        // Names are not random: with a stale cache, a second attempt then conflicts and makes no duplicate.
        let stem = format!("{}-{uid:.5}", format!("{:.200}", key.name).trim_end_matches('.'));
        let names = self.numbers.by_ref().map(|number| format!("{stem}-{number}"));
        let free_names = names.filter(|name| self.slices.all.get(&Key::new(&key.namespace, name)).is_none());
        repack(groups, ours.map(|slice| (slice.header.key.name.to_string(), &slice.content)).collect(), free_names)
    }
}

/// An address stays in the slice that it is in. New ones fill the gaps, then slices that are no longer needed.
fn repack(
    groups: &Groups,
    mut spare: Vec<(String, &Slice)>,
    mut free_names: impl Iterator<Item = String>,
) -> Vec<(String, PackedSlice)> {
    let (mut packed, mut homeless) = (Vec::new(), Vec::new());
    for (ports, members) in groups {
        for family in [Family::IPv4, Family::IPv6] {
            let of_family = members.iter().filter(|(ip, _)| ip.is_ipv4() == (family == Family::IPv4));
            let mut waiting: Addresses = of_family.map(|(ip, member)| (*ip, member.clone())).collect();
            let mut kept = Vec::new();
            spare.retain(|(name, slice)| {
                let fits = slice.address_type == family && slice.ports == *ports;
                let staying: Addresses =
                    slice.addresses().filter(|_| fits).filter_map(|ip| waiting.remove_entry(&ip)).collect();
                let is_spare = staying.is_empty();
                kept.extend((!is_spare).then(|| (name.clone(), staying)));
                is_spare
            });
            for (name, mut members) in kept {
                fill(&mut members, &mut waiting);
                packed.push((name, PackedSlice { family, ports: ports.clone(), members }));
            }
            while !waiting.is_empty() {
                let mut members = Addresses::new();
                fill(&mut members, &mut waiting);
                homeless.push(PackedSlice { family, ports: ports.clone(), members });
            }
        }
    }
    for slice in homeless {
        // The family of a slice cannot change.
        let reusable = spare.iter().position(|(_, old)| old.address_type == slice.family);
        packed.extend(reusable.map(|at| spare.remove(at).0).or_else(|| free_names.next()).map(|name| (name, slice)));
    }
    packed
}

fn fill(members: &mut Addresses, waiting: &mut Addresses) {
    let room = CAPACITY.saturating_sub(members.len());
    members.extend(std::iter::from_fn(|| waiting.pop_first()).take(room));
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, net::IpAddr};

    use super::*;
    use crate::publish::groups::{AddressEntry, PortEntry};

    type Slices = BTreeMap<String, Slice>;

    fn groups(port: u16, numbers: impl Iterator<Item = u8>) -> Groups {
        let port = PortEntry { name: "".into(), protocol: Default::default(), app_protocol: None, port: port.into() };
        let ready = AddressEntry { ready: true, ..AddressEntry::default() };
        [(vec![port], numbers.map(|number| (IpAddr::from([192, 0, 2, number]), ready.clone())).collect())].into()
    }

    /// The new slices, and the names of those that were written or deleted.
    fn step(before: &Slices, groups: &Groups) -> (Slices, Vec<String>) {
        let free_names = (0..).map(|number: u8| number.to_string()).filter(|name| !before.contains_key(name));
        let old = before.iter().map(|(name, slice)| (name.clone(), slice)).collect();
        let after: Slices = repack(groups, old, free_names)
            .into_iter()
            .map(|(name, sheet)| (name, sheet.draft(String::new(), "", false).content))
            .collect();
        let mut touched: Vec<_> =
            before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name)).cloned().collect();
        touched.sort();
        touched.dedup();
        (after, touched)
    }

    #[test]
    fn one_change_rewrites_one_slice() {
        let (slices, touched) = step(&Slices::new(), &groups(80, 1..=250));
        assert_eq!(touched, ["0", "1", "2"]);
        assert_eq!(step(&slices, &groups(80, 1..=250)).1, [""; 0]);
        assert_eq!(step(&slices, &groups(80, 2..=250)).1, ["0"]);
        assert_eq!(step(&slices, &groups(80, 0..=250)).1, ["2"]);

        let mut one_down = groups(80, 1..=250);
        one_down.values_mut().next().unwrap().insert([192, 0, 2, 150].into(), AddressEntry::default());
        assert_eq!(step(&slices, &one_down).1, ["1"]);
    }

    #[test]
    fn a_slice_is_reused_within_its_family_and_goes_when_empty() {
        let (slices, _) = step(&Slices::new(), &groups(80, 1..=3));
        assert_eq!(step(&slices, &groups(81, 1..=3)).0.keys().collect::<Vec<_>>(), ["0"]);
        assert!(step(&slices, &Groups::new()).0.is_empty());

        let mut v6 = groups(80, 0..0);
        v6.values_mut().next().unwrap().insert("2001:db8::1".parse().unwrap(), AddressEntry::default());
        let (after, _) = step(&slices, &v6);
        assert_eq!((after.len(), after["1"].address_type), (1, Family::IPv6));
    }
}
