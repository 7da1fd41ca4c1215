//! Pairs the servers that a source lists with the ports of the Service.

use std::{collections::BTreeSet, net::SocketAddr};

use nodekeep_api::{Finding, Port, Reason, ServicePort};

use super::server::{InvalidEntry, ServedPorts, Server, ServerInfo};

/// The limit on addresses times ports times Services. It keeps one resource from using up the controller's memory.
const MAX_ENDPOINTS: usize = 20_000;

/// One port of a server, paired with the port of the Service that it serves.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Backend<'a> {
    pub(crate) socket: SocketAddr,
    pub(crate) port: &'a ServicePort,
    pub(crate) info: &'a ServerInfo,
}

/// Returns the backends, sorted and without duplicates, and an invalid entry for each server that matches no port.
pub(crate) fn match_ports<'a>(
    servers: &'a [Server],
    ports: &'a [ServicePort],
) -> (Vec<Backend<'a>>, Vec<InvalidEntry>) {
    let mut backends = Vec::new();
    let mut unmatched = Vec::new();
    let mut served_on_second_port = BTreeSet::new();
    for server in servers {
        let own_port = server.serves.port();
        let served = ports_served(&server.serves, ports);
        if let ServedPorts::Second(_) = server.serves {
            if !served.is_empty() {
                served_on_second_port.insert((server.host, &server.info.name));
            }
        } else if let Some(own_port) = own_port
            && served.is_empty()
        {
            unmatched.push((server, own_port.get()));
        }
        for port in served {
            let socket = SocketAddr::new(server.host, own_port.unwrap_or(target_port(port)).get());
            backends.push(Backend { socket, port, info: &server.info });
        }
    }
    backends.sort_by_key(|backend| (backend.socket, &backend.port.name, backend.info));
    backends.dedup_by_key(|backend| (backend.socket, &backend.port.name));
    unmatched.retain(|(server, _)| !served_on_second_port.contains(&(server.host, &server.info.name)));
    if !backends.is_empty() {
        // A source Service may have more ports than the spec asks for. That is an error only if no port matches.
        unmatched.retain(|(server, _)| !matches!(server.serves, ServedPorts::Named { .. }));
    }
    let invalid = unmatched.into_iter().map(|(server, port)| InvalidEntry {
        written: SocketAddr::new(server.host, port).to_string(),
        name: server.info.name.clone(),
        error: format!("port {port} is not the port or targetPort of any entry in spec.ports: add an entry for it"),
    });
    (backends, invalid.collect())
}

/// Drops the backends that exceed [`MAX_ENDPOINTS`], and returns an error if there were any.
pub(crate) fn truncate(backends: &mut Vec<Backend<'_>>, services: usize) -> Option<Finding> {
    let wanted = backends.len() * services;
    backends.truncate(MAX_ENDPOINTS / services.max(1));
    if wanted <= MAX_ENDPOINTS {
        return None;
    }
    Some(Reason::InvalidSpec.because(format!(
        "spec.ports: this resource has {wanted} endpoints (addresses times ports times Services), \
         and only {MAX_ENDPOINTS} are published: use fewer ports, or split the resource"
    )))
}

pub(crate) fn target_port(port: &ServicePort) -> Port {
    port.target_port.unwrap_or(port.port)
}

fn ports_served<'a>(serves: &ServedPorts, ports: &'a [ServicePort]) -> Vec<&'a ServicePort> {
    match serves {
        ServedPorts::Every => ports.iter().collect(),
        ServedPorts::Number(number) => ports_with_number(*number, ports, true),
        ServedPorts::Second(_) if ports.len() == 1 => Vec::new(),
        ServedPorts::Second(number) => ports_with_number(*number, ports, false),
        ServedPorts::Named { number, name, is_only_port } => match ports.iter().find(|port| *port.name == **name) {
            Some(port) => vec![port],
            None => ports_with_number(*number, ports, *is_only_port),
        },
    }
}

/// A server's only port serves the Service's only port, whatever the numbers are. In all other cases the server's port
/// serves the ports with that `targetPort` or, if there are none, the ports with that `port`.
fn ports_with_number(number: Port, ports: &[ServicePort], is_only_port: bool) -> Vec<&ServicePort> {
    if is_only_port && ports.len() == 1 {
        return ports.iter().collect();
    }
    let by_target_port: Vec<_> = ports.iter().filter(|port| target_port(port) == number).collect();
    if !by_target_port.is_empty() {
        return by_target_port;
    }
    ports.iter().filter(|port| port.port == number).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn found(ports: &Value, addresses: &[&str]) -> Vec<String> {
        // The text after `#` is the port's name in a source Service that has several ports.
        let server = |written: &&str| {
            let (address, name) = written.split_once('#').unwrap_or((written, ""));
            let (host, port) =
                address.split_once(':').map_or((address, None), |(host, port)| (host, port.parse().ok().map(Port)));
            let named = |number| {
                if name.is_empty() {
                    ServedPorts::Number(number)
                } else if name == "second" {
                    ServedPorts::Second(number)
                } else {
                    ServedPorts::Named { number, name: name.into(), is_only_port: false }
                }
            };
            Server {
                host: host.parse().unwrap(),
                serves: port.map_or(ServedPorts::Every, named),
                info: ServerInfo::default(),
            }
        };
        let servers: Vec<_> = addresses.iter().map(server).collect();
        let ports: Vec<_> = serde_json::from_value(ports.clone()).unwrap();
        let (backends, invalid) = match_ports(&servers, &ports);
        let backends = backends.iter().map(|backend| format!("{} {}", backend.port.name, backend.socket));
        backends.chain(invalid.iter().map(|entry| format!("refused {}", entry.written))).collect()
    }

    #[test]
    fn one_port_is_served_by_every_address_on_its_own_port() {
        let ports = json!([{"name": "a", "port": 80, "targetPort": 8080}]);
        let addresses = ["192.0.2.2:99", "192.0.2.1", "192.0.2.1:8080"];
        assert_eq!(found(&ports, &addresses), ["a 192.0.2.1:8080", "a 192.0.2.2:99"]);
        assert_eq!(found(&ports, &["192.0.2.1:99#a", "192.0.2.1:9090#metrics"]), ["a 192.0.2.1:99"]);
        assert_eq!(found(&ports, &["192.0.2.1:9090#metrics"]), ["refused 192.0.2.1:9090"]);
    }

    #[test]
    fn a_second_port_is_served_only_if_one_of_several_ports_has_its_number() {
        let instance = ["192.0.2.1:8080", "192.0.2.1:8443#second"];
        let port = |name: &str, target: u16| json!({"name": name, "port": 1, "targetPort": target});
        for (ports, expected) in [
            (json!([port("a", 8443)]), &["a 192.0.2.1:8080"][..]),
            (json!([port("a", 8080), port("b", 8443)]), &["a 192.0.2.1:8080", "b 192.0.2.1:8443"]),
            (json!([port("a", 8080), port("b", 9090)]), &["a 192.0.2.1:8080"]),
            (json!([port("a", 9090), port("b", 8443)]), &["b 192.0.2.1:8443"]),
            (json!([port("a", 9090), port("b", 9091)]), &["refused 192.0.2.1:8080"]),
        ] {
            assert_eq!(found(&ports, &instance), expected, "{ports}");
        }
    }

    #[test]
    fn of_several_ports_an_address_serves_all_or_its_own() {
        let ports = json!([{"name": "a", "port": 80, "targetPort": 8080}, {"name": "b", "port": 65535}]);
        assert_eq!(
            found(&ports, &["192.0.2.1", "192.0.2.2:8080", "192.0.2.3:65535", "192.0.2.4:80", "192.0.2.5:7"]),
            [
                "a 192.0.2.1:8080",
                "b 192.0.2.1:65535",
                "a 192.0.2.2:8080",
                "b 192.0.2.3:65535",
                "a 192.0.2.4:80",
                "refused 192.0.2.5:7"
            ]
        );
    }
}
