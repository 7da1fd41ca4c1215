//! Parses the address of a server.

use std::{fmt, net::IpAddr, str::FromStr};

use nodekeep_api::{Port, Scheme};
use nodekeep_fleet::Text;

/// An address written as `host`, `host:port` or `http(s)://host[:port][/path]`. An IPv6 address needs brackets if a
/// port follows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) host: Host,
    pub(crate) port: Option<Port>,
    pub(crate) scheme: Option<Scheme>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    Ip(IpAddr),
    /// The name is in lower case and has no final dot.
    Name(Text),
}

impl Host {
    /// Validates and normalises a host name. A name whose last label is a number is rejected as a mistyped IP address.
    pub(crate) fn name(text: &str) -> Option<Text> {
        let name = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_number = |label: &str| label.starts_with("0x") || label.bytes().all(|byte| byte.is_ascii_digit());
        if name.len() > 253 || !name.split('.').all(is_label) || name.rsplit('.').next().is_some_and(is_number) {
            return None;
        }
        Some(Text::from(&name.to_ascii_lowercase()))
    }

    pub(crate) fn into_name(self) -> Option<Text> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }
}

impl FromStr for Host {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        if let Some(ip) = parse_ip(text) {
            // An IPv4-mapped address is converted to IPv4, so that the guard's IPv4 ranges apply to it.
            return Ok(Self::Ip(ip.to_canonical()));
        }
        Self::name(text).map(Self::Name).ok_or(AddressError::Host)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AddressError {
    #[error(
        "the address is not valid: write an IP address or a host name, \
         such as 192.0.2.10, db.example.com:5432 or [2001:db8::1]:5432"
    )]
    Host,
    #[error("the port is not valid: write a port from 1 to 65535")]
    Port,
    #[error("the scheme is not supported: write http://, https:// or no scheme")]
    Scheme,
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let (scheme, authority) = match text.trim().split_once("://") {
            Some((scheme, rest)) => (Some(parse_scheme(scheme)?), rest.split(['/', '?', '#']).next().unwrap_or(rest)),
            None => (None, text.trim()),
        };
        let (host, port) = match (authority.parse(), authority.rsplit_once(':')) {
            (Ok(host), _) => (host, scheme.map(|scheme| if scheme == Scheme::Https { "443" } else { "80" })),
            (Err(_), Some((host, port))) if host.starts_with('[') || !host.contains(':') => (host.parse()?, Some(port)),
            (Err(error), _) => return Err(error),
        };
        let port = port.map(|port| port.parse().map(Port)).transpose().map_err(|_| AddressError::Port)?;
        Ok(Self { host, port, scheme })
    }
}

fn parse_scheme(text: &str) -> Result<Scheme, AddressError> {
    match text.to_ascii_lowercase().as_str() {
        "http" => Ok(Scheme::Http),
        "https" => Ok(Scheme::Https),
        _ => Err(AddressError::Scheme),
    }
}

fn parse_ip(text: &str) -> Option<IpAddr> {
    match text.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']')?.parse().ok().map(IpAddr::V6),
        None => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn every_form_has_its_meaning() {
        for (text, ip, port, scheme) in [
            (" 192.0.2.1 ", "192.0.2.1", None, None),
            ("192.0.2.1:65535", "192.0.2.1", Some(65535), None),
            ("DB.Example.com.", "db.example.com", None, None),
            ("db.example.com:5433", "db.example.com", Some(5433), None),
            ("https://db.example.com", "db.example.com", Some(443), Some(Scheme::Https)),
            ("2001:DB8:0::1", "2001:db8::1", None, None),
            ("2001:db8::1:80", "2001:db8::1:80", None, None),
            ("[2001:db8::1]", "2001:db8::1", None, None),
            ("[2001:db8::1]:1", "2001:db8::1", Some(1), None),
            ("::ffff:127.0.0.1", "127.0.0.1", None, None),
            ("http://192.0.2.1", "192.0.2.1", Some(80), Some(Scheme::Http)),
            ("HTTPS://[2001:db8::1]/a:b", "2001:db8::1", Some(443), Some(Scheme::Https)),
            ("https://192.0.2.1:8443?a", "192.0.2.1", Some(8443), Some(Scheme::Https)),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!((&*address.host.to_string(), address.port.map(Port::get), address.scheme), (ip, port, scheme));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "",
            "a..b",
            "a b",
            "0x7f000001",
            "2130706433",
            "010.0.0.1",
            "1.2.3",
            "192.0.2.0/24",
            "fe80::1%eth0",
            "[192.0.2.1]",
            "http://a@192.0.2.1",
        ] {
            assert_eq!(text.parse::<Address>(), Err(AddressError::Host), "{text}");
        }
        for text in ["192.0.2.1:0", "192.0.2.1:65536", "192.0.2.1:", "[::1]:x"] {
            assert_eq!(text.parse::<Address>(), Err(AddressError::Port), "{text}");
        }
        assert_eq!("tcp://192.0.2.1".parse::<Address>(), Err(AddressError::Scheme));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn any_host_that_is_read_is_read_again_as_itself(
            text in r"(https?://)?\[?(::|ffff|0x|127|0|1|a|B|é|[.:%@/?#_ -]){0,12}\]?(:[0-9]{0,6})?|\PC{0,12}",
        ) {
            if let Ok(Address { host, .. }) = text.parse() {
                let again: Address = host.to_string().parse().unwrap();
                prop_assert_eq!((again.host.to_string(), again.port), (host.to_string(), None));
            }
        }
    }
}
