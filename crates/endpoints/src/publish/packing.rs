//! Packs addresses into EndpointSlices in such a way that a change to one address rewrites only one slice.

use std::ops::RangeFrom;

use super::{
    groups::{Addresses, Groups},
    slice::PackedSlice,
};
use crate::cache::{
    Cache,
    object::Object,
    resource::Resource,
    slice::{Family, SERVICE_NAME, Slice},
};

/// The most addresses that Kubernetes' own controller puts in one slice.
const CAPACITY: usize = 100;

/// Assigns the existing slices of one resource to its Services, and names the new slices.
pub(super) struct Packer<'a> {
    cache: &'a Cache,
    resource: &'a Resource,
    services: &'a [String],
    /// The numbers that have not been used in the name of a new slice yet.
    numbers: RangeFrom<u32>,
}

impl<'a> Packer<'a> {
    pub(super) fn new(cache: &'a Cache, resource: &'a Resource, services: &'a [String]) -> Self {
        Self { cache, resource, services, numbers: 0.. }
    }

    /// Returns the slices that `service` should have, each with its name.
    pub(super) fn pack(&mut self, service: &str, groups: &Groups) -> Vec<(String, PackedSlice)> {
        let existing = self.cache.slices_of(self.resource).filter(|slice| self.service_of(slice) == Some(service));
        let existing = existing.map(|slice| (slice.header.key.name.to_string(), &slice.content)).collect();

        // The names are not random. If the cache is stale, a second attempt to create a slice then fails with a
        // conflict and creates no duplicate.
        let header = &self.resource.header;
        let short_name = format!("{:.200}", header.key.name);
        let stem = format!("{}-{:.5}", short_name.trim_end_matches('.'), header.uid);
        let names = self.numbers.by_ref().map(|number| format!("{stem}-{number}"));
        let free_names = names.filter(|name| self.cache.slices.get(&header.key.namespace, name).is_none());
        repack(groups, existing, free_names)
    }

    /// Returns the Service that an existing slice is assigned to. If the slice's label names none of the resource's
    /// Services, because the Service was renamed or the label was edited, the slice goes to the first Service.
    fn service_of(&self, slice: &Object<Slice>) -> Option<&'a str> {
        let label = slice.header.labels.value(SERVICE_NAME);
        let labelled = self.services.iter().find(|name| Some(name.as_str()) == label);
        labelled.or(self.services.first()).map(String::as_str)
    }
}

/// Distributes the addresses over slices. An address stays in the slice that already holds it. New addresses first fill
/// those slices, then reuse the slices that would otherwise be deleted, and only then go into new slices.
///
/// `unused` starts as all existing slices, with their names.
fn repack(
    groups: &Groups,
    mut unused: Vec<(String, &Slice)>,
    mut free_names: impl Iterator<Item = String>,
) -> Vec<(String, PackedSlice)> {
    let mut packed = Vec::new();
    let mut unnamed = Vec::new();
    for (ports, addresses) in groups {
        for family in [Family::IPv4, Family::IPv6] {
            let of_family = addresses.iter().filter(|(ip, _)| ip.is_ipv4() == (family == Family::IPv4));
            let mut unplaced: Addresses = of_family.map(|(ip, entry)| (*ip, entry.clone())).collect();
            let mut kept = Vec::new();
            unused.retain(|(name, slice)| {
                if slice.address_type != family || slice.ports != *ports {
                    return true;
                }
                let staying: Addresses = slice.addresses().filter_map(|ip| unplaced.remove_entry(&ip)).collect();
                if staying.is_empty() {
                    return true;
                }
                kept.push((name.clone(), staying));
                false
            });
            for (name, mut addresses) in kept {
                fill(&mut addresses, &mut unplaced);
                packed.push((name, PackedSlice { family, ports: ports.clone(), addresses }));
            }
            while !unplaced.is_empty() {
                let mut addresses = Addresses::new();
                fill(&mut addresses, &mut unplaced);
                unnamed.push(PackedSlice { family, ports: ports.clone(), addresses });
            }
        }
    }
    for slice in unnamed {
        // A slice's `addressType` is immutable, so only a slice of the same family can be reused.
        let name = match unused.iter().position(|(_, old)| old.address_type == slice.family) {
            Some(index) => Some(unused.remove(index).0),
            None => free_names.next(),
        };
        packed.extend(name.map(|name| (name, slice)));
    }
    packed
}

/// Moves addresses from `unplaced` into `slice` until the slice is full.
fn fill(slice: &mut Addresses, unplaced: &mut Addresses) {
    let room = CAPACITY.saturating_sub(slice.len());
    slice.extend(std::iter::from_fn(|| unplaced.pop_first()).take(room));
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, net::IpAddr};

    use super::*;
    use crate::{cache::port::PortEntry, publish::groups::AddressEntry};

    type Slices = BTreeMap<String, Slice>;

    fn groups(port: u16, numbers: impl Iterator<Item = u8>) -> Groups {
        let port = PortEntry { name: "".into(), protocol: Default::default(), app_protocol: None, port: port.into() };
        let ready = AddressEntry { ready: true, ..AddressEntry::default() };
        [(vec![port], numbers.map(|number| (IpAddr::from([192, 0, 2, number]), ready.clone())).collect())].into()
    }

    /// Returns the new slices, and the names of those that were written or deleted.
    fn step(before: &Slices, groups: &Groups) -> (Slices, Vec<String>) {
        let free_names = (0..).map(|number: u8| number.to_string()).filter(|name| !before.contains_key(name));
        let old = before.iter().map(|(name, slice)| (name.clone(), slice)).collect();
        let after: Slices = repack(groups, old, free_names)
            .into_iter()
            .map(|(name, slice)| (name, slice.into_desired(String::new(), "", false).content))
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
