//! From the servers that a source lists to the ports of the Service that they serve.

use std::net::SocketAddr;

use nodekeep_api::{EndpointState, Finding, Port, Reason, ServicePort};

use crate::source::{InvalidEntry, ServedPorts, Server, ServerInfo};

/// Addresses times ports times Services, so that one resource cannot take the controller's memory.
const MAX_ENDPOINTS: usize = 20_000;

/// One server port, serving one port of the Service.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Backend<'a> {
    pub(crate) socket: SocketAddr,
    pub(crate) port: &'a ServicePort,
    pub(crate) info: &'a ServerInfo,
}

/// How a backend is, and why if it is not ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EndpointHealth {
    pub(crate) state: EndpointState,
    pub(crate) reason: String,
}

impl EndpointHealth {
    pub(crate) const READY: Self = Self::because(EndpointState::Ready, String::new());

    pub(crate) const fn because(state: EndpointState, reason: String) -> Self {
        Self { state, reason }
    }
}

/// The backends, sorted and free of repeats, and the servers that serve no port.
pub(crate) fn discover<'a>(servers: &'a [Server], ports: &'a [ServicePort]) -> (Vec<Backend<'a>>, Vec<InvalidEntry>) {
    let (mut backends, mut strays) = (Vec::new(), Vec::new());
    for server @ Server { host, serves, info } in servers {
        let (own, served) = match serves {
            ServedPorts::Every => (None, ports.iter().collect()),
            ServedPorts::Number(number) => (Some(*number), with_number(*number, ports, true)),
            ServedPorts::Named { number, name, is_only } => {
                let named = ports.iter().find(|port| *port.name == **name);
                (Some(*number), named.map_or_else(|| with_number(*number, ports, *is_only), |port| vec![port]))
            }
        };
        strays.extend(own.filter(|_| served.is_empty()).map(|own| (server, own.get())));
        let backend =
            |port| Backend { socket: SocketAddr::new(*host, own.unwrap_or(target_port(port)).get()), port, info };
        backends.extend(served.into_iter().map(backend));
    }
    backends.sort_by_key(|backend| (backend.socket, &backend.port.name, backend.info));
    backends.dedup_by_key(|backend| (backend.socket, &backend.port.name));
    // A Service may well have more ports than were asked for.
    strays.retain(|(server, _)| backends.is_empty() || !matches!(server.serves, ServedPorts::Named { .. }));
    let invalid = strays.into_iter().map(|(server, own)| InvalidEntry {
        written: SocketAddr::new(server.host, own).to_string(),
        name: server.info.name.clone(),
        fault: format!("{own} is not the port or targetPort of any entry in spec.ports: add it there"),
    });
    (backends, invalid.collect())
}

/// Drops the backends beyond the limit, and says so.
pub(crate) fn limit(backends: &mut Vec<Backend<'_>>, services: usize) -> Option<Finding> {
    let wanted = backends.len() * services;
    backends.truncate(MAX_ENDPOINTS / services.max(1));
    let why =
        || format!("spec.ports: addresses times ports times Services is {wanted}; only {MAX_ENDPOINTS} are published");
    (wanted > MAX_ENDPOINTS).then(|| Reason::InvalidSpec.because(why()))
}

pub(crate) fn target_port(port: &ServicePort) -> Port {
    port.target_port.unwrap_or(port.port)
}

/// A server's only port serves the Service's only port. Otherwise it serves those that have its number.
fn with_number(own: Port, ports: &[ServicePort], is_only: bool) -> Vec<&ServicePort> {
    let with = |number: fn(&ServicePort) -> Port| ports.iter().filter(|port| number(port) == own).collect::<Vec<_>>();
    let only = ports.iter().filter(|_| is_only && ports.len() == 1).collect();
    [only, with(target_port), with(|port| port.port)].into_iter().find(|ports| !ports.is_empty()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn found(ports: &Value, addresses: &[&str]) -> Vec<String> {
        // A name after `#` is that of the port in a Service that has several.
        let server = |written: &&str| {
            let (address, name) = written.split_once('#').unwrap_or((written, ""));
            let (host, port) =
                address.split_once(':').map_or((address, None), |(host, port)| (host, port.parse().ok().map(Port)));
            let named = |number| {
                if name.is_empty() {
                    ServedPorts::Number(number)
                } else {
                    ServedPorts::Named { number, name: name.into(), is_only: false }
                }
            };
            Server {
                host: host.parse().unwrap(),
                serves: port.map_or(ServedPorts::Every, named),
                info: ServerInfo::default(),
            }
        };
        let (servers, ports): (Vec<_>, Vec<_>) =
            (addresses.iter().map(server).collect(), serde_json::from_value(ports.clone()).unwrap());
        let (backends, invalid) = discover(&servers, &ports);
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
