//! EndpointSlices, packed so that one change rewrites one slice.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::api::discovery::v1 as discovery;
use nodekeep_client::Kind;
use nodekeep_fleet::Key;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Content,
    groups::{Groups, PortSet},
};
use crate::world::{Owned, Resource};

/// As many as Kubernetes' own controller puts in one.
const CAPACITY: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Slice {
    address_type: Family,
    #[serde(deserialize_with = "nullable")]
    ports: Vec<discovery::EndpointPort>,
    #[serde(deserialize_with = "nullable")]
    endpoints: Vec<discovery::Endpoint>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Family {
    #[default]
    IPv4,
    IPv6,
}

fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl Content for Slice {
    const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

    fn kind() -> Kind {
        Kind::of::<discovery::EndpointSlice>()
    }

    /// kube-proxy passes over a slice that is labelled headless.
    fn labels(service: &str) -> Vec<(&'static str, Option<&str>)> {
        vec![("kubernetes.io/service-name", Some(service)), ("service.kubernetes.io/headless", None)]
    }

    fn maker(name: &str) -> Option<(&str, &str)> {
        name.rsplit_once('-')?.0.rsplit_once('-')
    }
}

type Members = BTreeMap<IpAddr, bool>;

impl Slice {
    fn new(address_type: Family, ports: &[discovery::EndpointPort], members: &Members) -> Self {
        let endpoints = members.iter().map(|(ip, ready)| discovery::Endpoint {
            addresses: vec![ip.to_string()],
            // All three, since an absent `serving` counts as true.
            conditions: Some(discovery::EndpointConditions {
                ready: Some(*ready),
                serving: Some(*ready),
                terminating: Some(false),
            }),
            ..discovery::Endpoint::default()
        });
        Self { address_type, ports: ports.to_vec(), endpoints: endpoints.collect() }
    }

    fn members(&self) -> impl Iterator<Item = (IpAddr, bool)> {
        self.endpoints.iter().filter_map(|endpoint| {
            let ready = endpoint.conditions.as_ref().and_then(|conditions| conditions.ready).unwrap_or(true);
            Some((endpoint.addresses.first()?.parse().ok()?, ready))
        })
    }

    /// Each address and port in it, and whether it is ready.
    pub(crate) fn published(&self) -> impl Iterator<Item = (SocketAddr, bool)> {
        let ports = || self.ports.iter().filter_map(|port| u16::try_from(port.port?).ok());
        self.members().flat_map(move |(ip, ready)| ports().map(move |port| (SocketAddr::new(ip, port), ready)))
    }
}

/// The slices that `resource` should have, by name.
pub(super) fn pack(groups: &Groups, slices: &Owned<Slice>, resource: &Resource) -> Vec<(String, Slice)> {
    let Key { namespace, name } = &resource.header.key;
    let ours = slices.of(&resource.header.key).filter(|slice| slice.belongs_to(resource));
    // Names are not random: with a stale cache, a second attempt then conflicts and makes no duplicate.
    let stem = format!("{}-{:.5}", format!("{name:.200}").trim_end_matches('.'), resource.header.uid);
    let names = (0_u32..).map(|number| format!("{stem}-{number}"));
    let free_names = names.filter(|name| slices.all.get(&Key::new(namespace, name)).is_none());
    repack(groups, ours.map(|slice| (slice.header.key.name.to_string(), &slice.content)).collect(), free_names)
}

/// An address stays in the slice that it is in. New ones fill the gaps, then slices that are no longer needed.
fn repack(
    groups: &Groups,
    mut spare: Vec<(String, &Slice)>,
    mut free_names: impl Iterator<Item = String>,
) -> Vec<(String, Slice)> {
    let (mut packed, mut homeless) = (Vec::new(), Vec::new());
    for (ports, members) in groups {
        let ports = slice_ports(ports);
        for family in [Family::IPv4, Family::IPv6] {
            let of_family = members.iter().filter(|(ip, _)| ip.is_ipv4() == (family == Family::IPv4));
            let mut waiting: Members = of_family.map(|(ip, ready)| (*ip, *ready)).collect();
            let mut kept = Vec::new();
            spare.retain(|(name, slice)| {
                let fits = slice.address_type == family && slice.ports == ports;
                let staying: Members =
                    slice.members().filter(|_| fits).filter_map(|(ip, _)| waiting.remove_entry(&ip)).collect();
                let is_spare = staying.is_empty();
                kept.extend((!is_spare).then(|| (name.clone(), staying)));
                is_spare
            });
            for (name, mut members) in kept {
                fill(&mut members, &mut waiting);
                packed.push((name, Slice::new(family, &ports, &members)));
            }
            while !waiting.is_empty() {
                let mut members = Members::new();
                fill(&mut members, &mut waiting);
                homeless.push(Slice::new(family, &ports, &members));
            }
        }
    }
    for slice in homeless {
        // The family of a slice cannot change.
        let reusable = spare.iter().position(|(_, old)| old.address_type == slice.address_type);
        packed.extend(reusable.map(|at| spare.remove(at).0).or_else(|| free_names.next()).map(|name| (name, slice)));
    }
    packed
}

fn fill(members: &mut Members, waiting: &mut Members) {
    let room = CAPACITY.saturating_sub(members.len());
    members.extend(std::iter::from_fn(|| waiting.pop_first()).take(room));
}

fn slice_ports(ports: &PortSet) -> Vec<discovery::EndpointPort> {
    let ports = ports.iter().map(|(port, number)| discovery::EndpointPort {
        name: Some(port.name.clone()),
        protocol: port.protocol(),
        app_protocol: port.app_protocol.clone(),
        port: Some((*number).into()),
    });
    ports.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    type Slices = BTreeMap<String, Slice>;

    fn groups(port: u16, numbers: impl Iterator<Item = u8>) -> Groups {
        let named = (&serde_json::from_value::<nodekeep_api::ServicePort>(json!({"port": 1})).unwrap()).into();
        [(vec![(named, port)], numbers.map(|number| (IpAddr::from([192, 0, 2, number]), true)).collect())].into()
    }

    /// The new slices, and the names of those that were written or deleted.
    fn step(before: &Slices, groups: &Groups) -> (Slices, Vec<String>) {
        let free_names = (0..).map(|number: u8| number.to_string()).filter(|name| !before.contains_key(name));
        let old = before.iter().map(|(name, slice)| (name.clone(), slice)).collect();
        let after: Slices = repack(groups, old, free_names).into_iter().collect();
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
        one_down.values_mut().next().unwrap().insert([192, 0, 2, 150].into(), false);
        assert_eq!(step(&slices, &one_down).1, ["1"]);
    }

    #[test]
    fn a_slice_is_reused_within_its_family_and_goes_when_empty() {
        let (slices, _) = step(&Slices::new(), &groups(80, 1..=3));
        assert_eq!(step(&slices, &groups(81, 1..=3)).0.keys().collect::<Vec<_>>(), ["0"]);
        assert!(step(&slices, &Groups::new()).0.is_empty());

        let mut v6 = groups(80, 0..0);
        v6.values_mut().next().unwrap().insert("2001:db8::1".parse().unwrap(), true);
        let (after, _) = step(&slices, &v6);
        assert_eq!((after.len(), after["1"].address_type), (1, Family::IPv6));
    }
}
