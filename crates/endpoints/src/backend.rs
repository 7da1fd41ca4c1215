//! From a spec to the backends that it names.

use std::net::SocketAddr;

use nodekeep_api::{EndpointState, Port, Scheme, ServicePort, ThirdPartyServiceSpec};

use crate::address::Address;

/// One server port, serving one port of the Service.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Backend<'a> {
    pub(crate) socket: SocketAddr,
    pub(crate) port: &'a ServicePort,
    pub(crate) scheme: Option<Scheme>,
    pub(crate) name: Option<&'a str>,
}

/// How a backend is, and why if it is not ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) state: EndpointState,
    pub(crate) reason: String,
}

impl Verdict {
    pub(crate) const READY: Self = Self::because(EndpointState::Ready, String::new());

    pub(crate) const fn because(state: EndpointState, reason: String) -> Self {
        Self { state, reason }
    }
}

/// An entry of the source that names no backend.
#[derive(Debug, PartialEq)]
pub(crate) struct Unusable<'a> {
    pub(crate) written: &'a str,
    pub(crate) name: Option<&'a str>,
    pub(crate) fault: String,
}

/// Both lists are sorted and free of repeats, so the order of the source changes nothing.
pub(crate) fn discover(spec: &ThirdPartyServiceSpec) -> (Vec<Backend<'_>>, Vec<Unusable<'_>>) {
    let (mut backends, mut unusable) = (Vec::new(), Vec::new());
    for entry in spec.endpoint_source.endpoints.iter().flatten() {
        let name = entry.name.as_deref();
        let address = entry.address.parse::<Address>().map_err(|error| error.to_string());
        match address.and_then(|address| Ok((address, ports_served(address, &spec.ports)?))) {
            Ok((address, ports)) => backends.extend(ports.into_iter().map(|port| {
                let socket = SocketAddr::new(address.ip, address.port.unwrap_or(target_port(port)).get());
                Backend { socket, port, scheme: address.scheme, name }
            })),
            Err(fault) => unusable.push(Unusable { written: &entry.address, name, fault }),
        }
    }
    backends.sort_by_key(|backend| (backend.socket, &backend.port.name, backend.scheme, backend.name));
    backends.dedup_by_key(|backend| (backend.socket, &backend.port.name));
    unusable.sort_by_key(|entry| (entry.written, entry.name));
    unusable.dedup_by_key(|entry| entry.written);
    (backends, unusable)
}

pub(crate) fn target_port(port: &ServicePort) -> Port {
    port.target_port.unwrap_or(port.port)
}

/// An address with a port of its own serves the Service's only port, or else those that have that number.
fn ports_served(address: Address, ports: &[ServicePort]) -> Result<Vec<&ServicePort>, String> {
    let Some(own) = address.port.filter(|_| ports.len() > 1) else { return Ok(ports.iter().collect()) };
    let with = |number: fn(&ServicePort) -> Port| ports.iter().filter(|port| number(port) == own).collect::<Vec<_>>();
    [with(target_port), with(|port| port.port)].into_iter().find(|ports| !ports.is_empty()).ok_or_else(|| {
        format!(
            "{} is not the port or targetPort of any entry in spec.ports: add it there, or leave it out here",
            own.get()
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn found(ports: &Value, addresses: &[&str]) -> Vec<String> {
        let endpoints: Vec<_> = addresses.iter().map(|address| json!({"address": address})).collect();
        let spec = serde_json::from_value(json!({"ports": ports, "endpointSource": {"endpoints": endpoints}})).unwrap();
        let (backends, unusable) = discover(&spec);
        let backends = backends.iter().map(|backend| format!("{} {}", backend.port.name, backend.socket));
        backends.chain(unusable.iter().map(|entry| format!("refused {}", entry.written))).collect()
    }

    #[test]
    fn one_port_is_served_by_every_address_on_its_own_port() {
        let ports = json!([{"name": "a", "port": 80, "targetPort": 8080}]);
        let addresses = ["192.0.2.2:99", "nonsense", "192.0.2.1", "192.0.2.1:8080", "nonsense"];
        assert_eq!(found(&ports, &addresses), ["a 192.0.2.1:8080", "a 192.0.2.2:99", "refused nonsense"]);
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
