//! Allocates unused IP addresses to simulated nodes and pods.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;

/// Tracks which IP addresses are in use, and allocates free ones.
#[derive(Default)]
pub(crate) struct Addresses {
    /// How many objects and reservations hold each address.
    holders: BTreeMap<IpAddr, u16>,
    /// The addresses that are allocated to an object but are not in its cached status yet, by the object's UID.
    reserved: BTreeMap<Box<str>, Vec<IpAddr>>,
    /// The offset at which the next search in each range starts, so that a freed address is not reused at once.
    cursors: BTreeMap<IpNet, u128>,
    /// The ranges that are known to have no free address.
    full: BTreeSet<IpNet>,
}

impl Addresses {
    /// Records that an object's addresses changed from `old` to `new`. Returns whether that freed an address in a range
    /// that was full.
    pub(crate) fn exchange(&mut self, old: &[IpAddr], new: &[IpAddr]) -> bool {
        for ip in new {
            let holders = self.holders.entry(*ip).or_default();
            *holders = holders.saturating_add(1);
        }
        let were_full = self.full.len();
        for ip in old {
            if let Entry::Occupied(mut holders) = self.holders.entry(*ip) {
                *holders.get_mut() -= 1;
                if *holders.get() == 0 {
                    holders.remove();
                    self.full.retain(|range| !range.contains(ip));
                }
            }
        }
        self.full.len() < were_full
    }

    /// Reserves one address from each range for the object `uid`. A repeated call returns the same addresses. If a
    /// range has no free address, that range is returned as the error.
    pub(crate) fn reserve(&mut self, uid: &str, ranges: &[IpNet]) -> Result<Vec<IpAddr>, IpNet> {
        let in_ranges = |ips: &&Vec<IpAddr>| {
            ips.len() == ranges.len() && ips.iter().zip(ranges).all(|(ip, range)| range.contains(ip))
        };
        if let Some(ips) = self.reserved.get(uid).filter(in_ranges) {
            return Ok(ips.clone());
        }
        self.release(uid);
        let ips =
            ranges.iter().map(|range| self.find_free(range.trunc()).ok_or(*range)).collect::<Result<Vec<_>, _>>()?;
        self.exchange(&[], &ips);
        self.reserved.insert(uid.into(), ips.clone());
        Ok(ips)
    }

    /// Ends an object's reservation, once its status has addresses or it needs none. Returns whether that freed an
    /// address in a range that was full.
    pub(crate) fn release(&mut self, uid: &str) -> bool {
        self.reserved.remove(uid).is_some_and(|ips| self.exchange(&ips, &[]))
    }

    fn find_free(&mut self, range: IpNet) -> Option<IpAddr> {
        if self.full.contains(&range) {
            return None;
        }
        // The first address of a range is the network address, and in IPv4 the last is the broadcast address.
        let (first, count) = match range {
            IpNet::V4(range) => {
                (u128::from(range.network().to_bits()) + 1, u128::from(range.hostmask().to_bits()).saturating_sub(1))
            }
            IpNet::V6(range) => (range.network().to_bits().saturating_add(1), range.hostmask().to_bits()),
        };
        let address = |offset: u128| match range {
            IpNet::V4(_) => IpAddr::from(Ipv4Addr::from_bits((first + offset) as u32)),
            IpNet::V6(_) => Ipv6Addr::from_bits(first + offset).into(),
        };
        let cursor = self.cursors.entry(range).or_default();
        let Some(offset) =
            (*cursor..count).chain(0..*cursor).find(|offset| !self.holders.contains_key(&address(*offset)))
        else {
            self.full.insert(range);
            return None;
        };
        *cursor = offset + 1;
        Some(address(offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reserve(addresses: &mut Addresses, uid: &str, ranges: &str) -> String {
        let ranges: Vec<IpNet> = ranges.split(' ').map(|range| range.parse().unwrap()).collect();
        addresses.reserve(uid, &ranges).map_or_else(|range| format!("{range} is full"), |ips| format!("{ips:?}"))
    }

    #[test]
    fn addresses_are_unique_stay_in_range_and_come_back() {
        let mut addresses = Addresses::default();
        let running = ["10.0.0.1".parse().unwrap()];
        addresses.exchange(&[], &running);
        assert_eq!(reserve(&mut addresses, "a", "10.0.0.1/30 fd00::/64"), "[10.0.0.2, fd00::1]");
        assert_eq!(reserve(&mut addresses, "a", "10.0.0.1/30 fd00::/64"), "[10.0.0.2, fd00::1]");
        assert_eq!(reserve(&mut addresses, "b", "10.0.0.1/30"), "10.0.0.1/30 is full");
        assert_eq!(reserve(&mut addresses, "c", "10.0.0.0/24"), "[10.0.0.3]");

        assert!(addresses.exchange(&running, &[]));
        assert_eq!(reserve(&mut addresses, "b", "10.0.0.1/30"), "[10.0.0.1]");
        assert!(!addresses.release("a"), "nothing was waiting");
        assert_eq!(reserve(&mut addresses, "d", "10.0.0.1/30"), "[10.0.0.2]");
    }

    #[test]
    fn ranges_at_the_edges_do_not_overflow() {
        for range in ["255.255.255.255/32", "10.0.0.0/31", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128"] {
            assert_eq!(reserve(&mut Addresses::default(), "a", range), format!("{range} is full"));
        }
        assert_eq!(reserve(&mut Addresses::default(), "a", "0.0.0.0/0 ::/0"), "[0.0.0.1, ::1]");
    }
}
