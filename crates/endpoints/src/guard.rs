//! Which addresses may be dialled and published.
//!
//! Whoever writes a ThirdPartyService can aim an ingress or our probes at any address, past NetworkPolicy
//! (CVE-2021-25740). So everything that belongs to the cluster or the machine itself is denied.

pub(crate) mod wire;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::IpAddr,
};

use ipnet::IpNet;
use nodekeep_client::{Health, Wire};
use nodekeep_fleet::{Key, Keyed, Text};

/// Why an address is denied.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Denial {
    #[error("it is in a range of --deny-cidr")]
    Flag,
    #[error("it is a loopback address")]
    Loopback,
    #[error("it is a link-local address")]
    LinkLocal,
    #[error("it is an unspecified address")]
    Unspecified,
    #[error("it is a multicast or broadcast address")]
    Multicast,
    #[error("it is a cloud's metadata address")]
    Metadata,
    #[error("it is the address of a node of this cluster")]
    Node,
    #[error("it is the address of a pod of this cluster")]
    /// With its namespace.
    Pod(Text),
    #[error("it is in the podCIDR of a node of this cluster")]
    PodNetwork,
    #[error("it is in this cluster's range of Service addresses")]
    ServiceNetwork,
}

/// Each metadata address stands alone, so that no range can allow it.
const RESERVED: [(Denial, &str); 5] = [
    (Denial::Loopback, "127.0.0.0/8 ::1/128"),
    (Denial::LinkLocal, "169.254.0.0/16 fe80::/10"),
    (Denial::Unspecified, "0.0.0.0/8 ::/96"),
    (Denial::Multicast, "224.0.0.0/4 255.255.255.255/32 ff00::/8"),
    (
        Denial::Metadata,
        "169.254.169.254/32 100.100.100.200/32 168.63.129.16/32 192.0.0.192/32 fd00:ec2::254/128 fd20:ce::254/128",
    ),
];

/// The ranges that one object holds.
#[derive(PartialEq)]
pub(crate) struct OwnedRanges {
    pub(crate) key: Key,
    pub(crate) ranges: Box<[(IpNet, Denial)]>,
}

impl Keyed for OwnedRanges {
    fn key(&self) -> &Key {
        &self.key
    }
}

pub(crate) struct Guard {
    /// Each with the number of objects that hold it.
    denied: BTreeMap<(IpNet, Denial), u32>,
    allowed: Vec<IpNet>,
}

impl Guard {
    pub(crate) fn new(allowed: Vec<IpNet>, denied: &[IpNet]) -> Self {
        let reserved = RESERVED
            .into_iter()
            .flat_map(|(denial, ranges)| ranges.split(' ').filter_map(move |text| wire::range(text, denial.clone())));
        Self {
            denied: reserved.chain(denied.iter().map(|range| (*range, Denial::Flag))).map(|range| (range, 1)).collect(),
            allowed,
        }
    }

    /// Follows one object from holding `old` to holding `new`, and calls `changed` for each range that came or went.
    pub(crate) fn exchange(
        &mut self,
        old: &[(IpNet, Denial)],
        new: &[(IpNet, Denial)],
        mut changed: impl FnMut(IpNet),
    ) {
        for range in new {
            let range_owners = self.denied.entry(range.clone()).or_default();
            *range_owners += 1;
            if *range_owners == 1 {
                changed(range.0);
            }
        }
        for range in old {
            if let Entry::Occupied(mut range_owners) = self.denied.entry(range.clone()) {
                *range_owners.get_mut() -= 1;
                if *range_owners.get() == 0 {
                    range_owners.remove();
                    changed(range.0);
                }
            }
        }
    }

    /// The longest prefix wins, and a denial wins a tie. The pods of the namespace `exporter` count as allowed.
    pub(crate) fn check(&self, ip: IpAddr, exporter: Option<&Text>) -> Result<(), Denial> {
        let verdict = |range: IpNet| {
            let from_first = self.denied.range((range, Denial::Flag)..).map(|(held, _)| held);
            let denials = from_first.take_while(|(other, _)| *other == range).map(|(_, denial)| denial);
            let is_exported =
                |denial: &&Denial| matches!(denial, Denial::Pod(namespace) if Some(namespace) == exporter);
            match denials.clone().find(|denial| !is_exported(denial)) {
                Some(denial) => Some(Err(denial.clone())),
                None => (denials.count() > 0 || self.allowed.contains(&range)).then_some(Ok(())),
            }
        };
        std::iter::successors(Some(IpNet::from(destination(ip))), IpNet::supernet).find_map(verdict).unwrap_or(Ok(()))
    }

    /// No flag can allow what the API server would refuse, since it would refuse the whole slice.
    pub(crate) fn check_endpoint(&self, ip: IpAddr, exporter: Option<&Text>) -> Result<(), Denial> {
        self.check(ip, exporter)?;
        Err(match ip {
            _ if ip.is_loopback() => Denial::Loopback,
            _ if ip.is_multicast() => Denial::Multicast,
            _ if ip.is_unspecified() => Denial::Unspecified,
            IpAddr::V4(v4) if v4.is_link_local() => Denial::LinkLocal,
            IpAddr::V6(v6) if v6.is_unicast_link_local() => Denial::LinkLocal,
            _ => return Ok(()),
        })
    }
}

/// Why the guard may not know all of the cluster's addresses. Meanwhile no new address is dialled or published.
pub(crate) fn why_ranges_are_incomplete(health: &Health) -> Option<&'static str> {
    if !health.problems().is_empty() {
        return Some("the controller is out of touch with the cluster");
    }
    (!health.is_synced(&wire::ServiceCidr::kind().name)).then_some("the controller may not list ServiceCIDRs")
}

/// Where packets for `ip` end up: NAT64's well-known prefix leads to the IPv4 address within.
pub(crate) fn destination(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V6(v6) if matches!(v6.segments(), [0x64, 0xff9b, 0, 0, 0, 0, _, _]) => {
            let [.., a, b, c, d] = v6.octets();
            IpAddr::from([a, b, c, d])
        }
        _ => ip.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_machines_own_addresses_are_denied_in_every_disguise() {
        for (expected, addresses) in [
            (Err(Denial::Loopback), "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"),
            (Err(Denial::LinkLocal), "169.254.1.1 fe80::1 febf::1"),
            (Err(Denial::Unspecified), "0.0.0.0 0.1.2.3 :: ::127.0.0.1"),
            (Err(Denial::Multicast), "224.0.0.1 239.1.1.1 255.255.255.255 ff0e::1"),
            (
                Err(Denial::Metadata),
                "169.254.169.254 64:ff9b::a9fe:a9fe 100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 \
                 fd20:ce::254",
            ),
            (Ok(()), "10.0.0.5 192.0.2.1 100.100.100.201 2001:db8::1 fd00::1 64:ff9b::c000:201"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(Guard::new(Vec::new(), &[]).check(address.parse().unwrap(), None), expected, "{address}");
            }
        }
    }

    #[test]
    fn a_range_is_denied_until_its_last_holder_goes_and_no_subnet_is_inferred() {
        let (mut guard, mut changes) = (Guard::new(Vec::new(), &[]), 0);
        let pod = [("10.1.0.5/32".parse().unwrap(), Denial::Pod("a".into()))];
        let network = [("10.2.0.0/24".parse().unwrap(), Denial::PodNetwork)];
        for (old, new) in [(&[][..], &pod[..]), (&[], &pod), (&[], &network), (&network, &network), (&pod, &[])] {
            guard.exchange(old, new, |_| changes += 1);
        }
        assert_eq!(changes, 2);
        let verdicts =
            ["10.1.0.5", "10.1.0.6", "10.2.0.255", "10.2.1.0"].map(|ip| guard.check(ip.parse().unwrap(), None));
        assert_eq!(verdicts, [Err(Denial::Pod("a".into())), Ok(()), Err(Denial::PodNetwork), Ok(())]);

        guard.exchange(&pod, &[], |_| changes += 1);
        assert_eq!((changes, guard.check("10.1.0.5".parse().unwrap(), None)), (3, Ok(())));
    }

    #[test]
    fn the_longest_prefix_wins_and_an_exporter_has_only_its_own_pods() {
        let ranges = |text: &str| text.split(' ').map(|range| range.parse().unwrap()).collect::<Vec<_>>();
        let allowed = ranges("10.1.0.0/16 10.2.0.0/16 10.3.0.0/25 127.0.0.1/32 169.254.169.0/24");
        let mut guard = Guard::new(allowed, &ranges("0.0.0.0/0 10.1.1.0/24 10.2.0.0/16"));
        let pod = |namespace: &str| Denial::Pod(namespace.into());
        let held = [
            ("10.3.0.0/24", Denial::PodNetwork),
            ("10.3.0.5", pod("b")),
            ("10.3.0.200", pod("a")),
            ("10.1.0.9", pod("a")),
            ("10.1.0.9", Denial::Node),
        ];
        guard.exchange(&[], &held.map(|(text, denial)| wire::range(text, denial).unwrap()), |_| ());
        for (ip, expected) in [
            ("192.0.2.1", Err(Denial::Flag)),
            ("10.1.0.1", Ok(())),
            ("10.1.1.1", Err(Denial::Flag)),
            ("10.2.0.1", Err(Denial::Flag)),
            ("10.3.0.4", Ok(())),
            ("10.3.0.5", Err(pod("b"))),
            ("10.3.0.200", Ok(())),
            ("10.3.0.201", Err(Denial::PodNetwork)),
            ("10.1.0.9", Err(Denial::Node)),
            ("127.0.0.1", Err(Denial::Loopback)),
            ("169.254.169.254", Err(Denial::Metadata)),
        ] {
            assert_eq!(guard.check_endpoint(ip.parse().unwrap(), Some(&"a".into())), expected, "{ip}");
        }
        assert_eq!(
            ["127.0.0.1", "10.3.0.200"].map(|ip| guard.check(ip.parse().unwrap(), None)),
            [Ok(()), Err(pod("a"))]
        );
    }
}
