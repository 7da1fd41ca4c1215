//! The ways to write a server's address.

use std::{net::IpAddr, str::FromStr};

use nodekeep_api::{Port, Scheme};

/// `IP`, `IP:port` or `http(s)://IP[:port][/path]`. IPv6 takes brackets before a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) ip: IpAddr,
    pub(crate) port: Option<Port>,
    pub(crate) scheme: Option<Scheme>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AddressError {
    #[error("write an IP address, such as 192.0.2.10, 192.0.2.10:5432 or [2001:db8::1]:5432")]
    NotAnIp,
    #[error("write a port from 1 to 65535")]
    Port,
    #[error("write http://, https:// or no scheme")]
    Scheme,
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let (scheme, authority) = match text.trim().split_once("://") {
            Some((scheme, rest)) => (Some(parse_scheme(scheme)?), rest.split(['/', '?', '#']).next().unwrap_or(rest)),
            None => (None, text.trim()),
        };
        let (ip, port) = match (parse_ip(authority), authority.rsplit_once(':')) {
            (Some(ip), _) => (ip, scheme.map(|scheme| if scheme == Scheme::Https { "443" } else { "80" })),
            (None, Some((host, port))) if host.starts_with('[') || !host.contains(':') => {
                (parse_ip(host).ok_or(AddressError::NotAnIp)?, Some(port))
            }
            (None, _) => return Err(AddressError::NotAnIp),
        };
        let port = port.map(|port| port.parse().map(Port)).transpose().map_err(|_| AddressError::Port)?;
        // An IPv4 address dressed as IPv6 must meet the guard as what it is.
        Ok(Self { ip: ip.to_canonical(), port, scheme })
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
    use super::*;

    #[test]
    fn every_form_has_its_meaning() {
        for (text, ip, port, scheme) in [
            (" 192.0.2.1 ", "192.0.2.1", None, None),
            ("192.0.2.1:65535", "192.0.2.1", Some(65535), None),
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
            assert_eq!((&*address.ip.to_string(), address.port.map(Port::get), address.scheme), (ip, port, scheme));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "",
            "db.example.com:1",
            "010.0.0.1",
            "1.2.3",
            "192.0.2.0/24",
            "fe80::1%eth0",
            "[192.0.2.1]",
            "http://a@192.0.2.1",
        ] {
            assert_eq!(text.parse::<Address>(), Err(AddressError::NotAnIp), "{text}");
        }
        for text in ["192.0.2.1:0", "192.0.2.1:65536", "192.0.2.1:", "[::1]:x"] {
            assert_eq!(text.parse::<Address>(), Err(AddressError::Port), "{text}");
        }
        assert_eq!("tcp://192.0.2.1".parse::<Address>(), Err(AddressError::Scheme));
    }
}
