//! The guard enforces the address policy, which says which addresses may be dialled and published.
//!
//! Whoever writes a ThirdPartyService could aim an ingress or the controller's probes at any address, bypassing
//! NetworkPolicy (CVE-2021-25740). The guard therefore denies every address of the cluster and of the machine itself.

pub(crate) mod denial;
pub(crate) mod wire;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::IpAddr,
};

use ipnet::IpNet;
use nodekeep_client::{Health, Wire};
use nodekeep_fleet::Text;

use self::denial::{Denial, denied_range};

/// The ranges that are denied in every cluster. Each metadata address is listed as a range of one address, so that it
/// has the longest possible prefix and no `--allow-cidr` can override it.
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

pub(crate) struct Guard {
    /// The denied ranges, each with the number of objects that own it.
    denied: BTreeMap<(IpNet, Denial), u32>,
    allowed: Vec<IpNet>,
}

impl Guard {
    pub(crate) fn new(allowed: Vec<IpNet>, denied: &[IpNet]) -> Self {
        let reserved = RESERVED
            .into_iter()
            .flat_map(|(denial, ranges)| ranges.split(' ').filter_map(move |text| denied_range(text, denial.clone())));
        let from_flags = denied.iter().map(|range| (*range, Denial::Flag));
        Self { denied: reserved.chain(from_flags).map(|range| (range, 1)).collect(), allowed }
    }

    /// Records that the ranges of one object changed from `old` to `new`. Calls `changed` for each range that gained
    /// its first owner or lost its last.
    pub(crate) fn replace_ranges(
        &mut self,
        old: &[(IpNet, Denial)],
        new: &[(IpNet, Denial)],
        mut changed: impl FnMut(IpNet),
    ) {
        for range in new {
            let owners = self.denied.entry(range.clone()).or_default();
            *owners += 1;
            if *owners == 1 {
                changed(range.0);
            }
        }
        for range in old {
            if let Entry::Occupied(mut owners) = self.denied.entry(range.clone()) {
                *owners.get_mut() -= 1;
                if *owners.get() == 0 {
                    owners.remove();
                    changed(range.0);
                }
            }
        }
    }

    /// Checks whether `ip` may be dialled. The range with the longest prefix decides, and a denial wins a tie.
    ///
    /// `source_namespace` is the namespace of the source Service, if there is one. Its pods count as allowed.
    pub(crate) fn check(&self, ip: IpAddr, source_namespace: Option<&Text>) -> Result<(), Denial> {
        for range in std::iter::successors(Some(IpNet::from(destination(ip))), IpNet::supernet) {
            let mut is_source_pod = false;
            for denial in self.denials_of(range) {
                match denial {
                    Denial::Pod(namespace) if Some(namespace) == source_namespace => is_source_pod = true,
                    _ => return Err(denial.clone()),
                }
            }
            if is_source_pod || self.allowed.contains(&range) {
                return Ok(());
            }
        }
        Ok(())
    }

    /// Checks whether `ip` may be published. In addition to [`Self::check`], this denies the addresses that the API
    /// server rejects in an EndpointSlice. No flag can allow those, because one would make the whole slice invalid.
    pub(crate) fn check_endpoint(&self, ip: IpAddr, source_namespace: Option<&Text>) -> Result<(), Denial> {
        self.check(ip, source_namespace)?;
        match ip {
            _ if ip.is_loopback() => Err(Denial::Loopback),
            _ if ip.is_multicast() => Err(Denial::Multicast),
            _ if ip.is_unspecified() => Err(Denial::Unspecified),
            IpAddr::V4(v4) if v4.is_link_local() => Err(Denial::LinkLocal),
            IpAddr::V6(v6) if v6.is_unicast_link_local() => Err(Denial::LinkLocal),
            _ => Ok(()),
        }
    }

    /// Returns the denials of exactly this range.
    fn denials_of(&self, range: IpNet) -> impl Iterator<Item = &Denial> {
        // `Denial::Flag` sorts before every other denial.
        let from_first = self.denied.range((range, Denial::Flag)..).map(|(key, _)| key);
        from_first.take_while(move |(other, _)| *other == range).map(|(_, denial)| denial)
    }
}

/// Returns the reason why the guard may be missing some of the cluster's addresses. While there is such a reason, the
/// controller neither dials nor publishes a new address.
pub(crate) fn why_ranges_are_incomplete(health: &Health) -> Option<&'static str> {
    if !health.problems().is_empty() {
        return Some("the controller's watches of the cluster are not in sync");
    }
    if !health.is_synced(&wire::ServiceCidr::kind().name) {
        return Some("the controller is not permitted to list ServiceCIDRs");
    }
    None
}

/// Returns the address that packets for `ip` reach. An IPv4-mapped address, or an address with NAT64's well-known
/// prefix, leads to the IPv4 address that it contains.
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
    fn the_machines_own_addresses_are_denied_in_every_notation() {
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
    fn a_range_is_denied_until_its_last_owner_goes_and_no_subnet_is_inferred() {
        let mut guard = Guard::new(Vec::new(), &[]);
        let mut changes = 0;
        let pod = [("10.1.0.5/32".parse().unwrap(), Denial::Pod("a".into()))];
        let network = [("10.2.0.0/24".parse().unwrap(), Denial::PodNetwork)];
        for (old, new) in [(&[][..], &pod[..]), (&[], &pod), (&[], &network), (&network, &network), (&pod, &[])] {
            guard.replace_ranges(old, new, |_| changes += 1);
        }
        assert_eq!(changes, 2);
        let verdicts =
            ["10.1.0.5", "10.1.0.6", "10.2.0.255", "10.2.1.0"].map(|ip| guard.check(ip.parse().unwrap(), None));
        assert_eq!(verdicts, [Err(Denial::Pod("a".into())), Ok(()), Err(Denial::PodNetwork), Ok(())]);

        guard.replace_ranges(&pod, &[], |_| changes += 1);
        assert_eq!((changes, guard.check("10.1.0.5".parse().unwrap(), None)), (3, Ok(())));
    }

    #[test]
    fn the_longest_prefix_wins_and_a_source_service_may_list_only_the_pods_of_its_namespace() {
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
        guard.replace_ranges(&[], &held.map(|(text, denial)| denied_range(text, denial).unwrap()), |_| ());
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
