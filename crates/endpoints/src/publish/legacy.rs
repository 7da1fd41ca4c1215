//! The Endpoints object.

use k8s_openapi::api::core::v1 as core;
use nodekeep_client::Kind;
use serde::{Deserialize, Serialize};

use super::{Content, groups::Groups};

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Legacy {
    subsets: Vec<core::EndpointSubset>,
}

impl Legacy {
    pub(super) fn new(groups: &Groups) -> Self {
        let subsets = groups.iter().map(|(ports, members)| {
            let addresses = |wanted: bool| {
                let ips = members.iter().filter(|(_, ready)| **ready == wanted).map(|(ip, _)| ip.to_string());
                let addresses: Vec<_> = ips.map(|ip| core::EndpointAddress { ip, ..Default::default() }).collect();
                Some(addresses).filter(|addresses| !addresses.is_empty())
            };
            let ports = ports.iter().map(|(port, number)| core::EndpointPort {
                name: port.name_if_any(),
                protocol: port.protocol(),
                app_protocol: port.app_protocol.clone(),
                port: (*number).into(),
            });
            core::EndpointSubset {
                addresses: addresses(true),
                not_ready_addresses: addresses(false),
                ports: Some(ports.collect()),
            }
        });
        Self { subsets: subsets.collect() }
    }
}

impl Content for Legacy {
    fn kind() -> Kind {
        Kind::of::<core::Endpoints>()
    }

    /// Otherwise the controller manager would copy it into a second set of slices.
    fn labels(_: &str) -> Vec<(&'static str, Option<&str>)> {
        vec![("endpointslice.kubernetes.io/skip-mirror", Some("true"))]
    }
}
