//! Which addresses may be dialled and published.
//!
//! Whoever writes a ThirdPartyService can aim an ingress or our probes at any address, past NetworkPolicy
//! (CVE-2021-25740). So everything that belongs to the cluster or the machine itself is denied.

pub(crate) mod wire;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use nodekeep_fleet::{Key, Keyed};

/// Why an address is denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Denial {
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
    Pod,
    #[error("it is in the podCIDR of a node of this cluster")]
    PodNetwork,
    #[error("it is in this cluster's range of Service addresses")]
    ServiceNetwork,
}

/// Those of Alibaba, Azure, Oracle, AWS and Google that are not link-local.
const METADATA: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// The ranges that one object holds.
#[derive(PartialEq)]
pub(crate) struct Holding {
    pub(crate) key: Key,
    pub(crate) ranges: Box<[(IpNet, Denial)]>,
}

impl Keyed for Holding {
    fn key(&self) -> &Key {
        &self.key
    }
}

/// The cluster's own ranges, each with the number of objects that hold it.
#[derive(Default)]
pub(crate) struct Guard(BTreeMap<(IpNet, Denial), u32>);

impl Guard {
    /// Follows one object from holding `old` to holding `new`, and calls `changed` for each range that came or went.
    pub(crate) fn exchange(
        &mut self,
        old: &[(IpNet, Denial)],
        new: &[(IpNet, Denial)],
        mut changed: impl FnMut(IpNet),
    ) {
        for range in new {
            let holders = self.0.entry(*range).or_default();
            *holders += 1;
            if *holders == 1 {
                changed(range.0);
            }
        }
        for range in old {
            if let Entry::Occupied(mut holders) = self.0.entry(*range) {
                *holders.get_mut() -= 1;
                if *holders.get() == 0 {
                    holders.remove();
                    changed(range.0);
                }
            }
        }
    }

    pub(crate) fn check(&self, ip: IpAddr) -> Result<(), Denial> {
        let ip = destination(ip);
        let held = |range: IpNet| {
            let ((first, denial), _) = self.0.range((range, Denial::Loopback)..).next()?;
            (*first == range).then_some(*denial)
        };
        let mut ever_wider = std::iter::successors(Some(IpNet::from(ip)), IpNet::supernet);
        reserved(ip).or_else(|| ever_wider.find_map(held)).map_or(Ok(()), Err)
    }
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

fn reserved(ip: IpAddr) -> Option<Denial> {
    Some(match ip {
        _ if ip.is_loopback() => Denial::Loopback,
        _ if ip.is_multicast() || ip == Ipv4Addr::BROADCAST => Denial::Multicast,
        _ if METADATA.contains(&ip) => Denial::Metadata,
        IpAddr::V4(v4) if v4.is_link_local() => Denial::LinkLocal,
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Denial::LinkLocal,
        IpAddr::V4(v4) if matches!(v4.octets(), [0, ..]) => Denial::Unspecified,
        IpAddr::V6(v6) if matches!(v6.segments(), [0, 0, 0, 0, 0, 0, _, _]) => Denial::Unspecified,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_machines_own_addresses_are_denied_in_every_disguise() {
        for (expected, addresses) in [
            (Err(Denial::Loopback), "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"),
            (Err(Denial::LinkLocal), "169.254.169.254 fe80::1 febf::1 64:ff9b::a9fe:a9fe"),
            (Err(Denial::Unspecified), "0.0.0.0 0.1.2.3 :: ::127.0.0.1"),
            (Err(Denial::Multicast), "224.0.0.1 239.1.1.1 255.255.255.255 ff0e::1"),
            (Err(Denial::Metadata), "100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 fd20:ce::254"),
            (Ok(()), "10.0.0.5 192.0.2.1 100.100.100.201 2001:db8::1 fd00::1 64:ff9b::c000:201"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(Guard::default().check(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn a_range_is_denied_until_its_last_holder_goes_and_no_subnet_is_inferred() {
        let (mut guard, mut changes) = (Guard::default(), 0);
        let pod = [("10.1.0.5/32".parse().unwrap(), Denial::Pod)];
        let network = [("10.2.0.0/24".parse().unwrap(), Denial::PodNetwork)];
        for (old, new) in [(&[][..], &pod[..]), (&[], &pod), (&[], &network), (&network, &network), (&pod, &[])] {
            guard.exchange(old, new, |_| changes += 1);
        }
        assert_eq!(changes, 2);
        let verdicts = ["10.1.0.5", "10.1.0.6", "10.2.0.255", "10.2.1.0"].map(|ip| guard.check(ip.parse().unwrap()));
        assert_eq!(verdicts, [Err(Denial::Pod), Ok(()), Err(Denial::PodNetwork), Ok(())]);

        guard.exchange(&pod, &[], |_| changes += 1);
        assert_eq!((changes, guard.check("10.1.0.5".parse().unwrap())), (3, Ok(())));
    }
}
