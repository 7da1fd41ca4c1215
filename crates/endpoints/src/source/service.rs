//! The source that watches the EndpointSlices of another Service.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use nodekeep_api::MAX_ADDRESSES;
use nodekeep_client::{Cluster, Feed, Kind, Wire, WireHeader};
use nodekeep_fleet::{Key, KeyRef};
use serde::Deserialize;

use super::{
    entry::{Entry, Source, too_many_addresses},
    watched::Watched,
};
use crate::{
    cache::slice::{SERVICE_NAME, Slice},
    model::{
        address::Host,
        server::{ServedPorts, Server, ServerInfo},
    },
};

#[derive(Deserialize)]
struct WireSlice {
    metadata: WireHeader,
    #[serde(flatten)]
    slice: Slice,
}

impl Wire for WireSlice {
    type Record = nodekeep_fleet::Entry<Vec<Server<Host>>>;

    fn kind() -> Kind {
        Kind::of::<EndpointSlice>()
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        self.metadata.identity()
    }

    fn into_record(self) -> Result<Self::Record, String> {
        let listed = self.slice.servers().map(|(server, ready)| {
            let pod_name = server.info.pod.as_ref().map(|pod| pod.reference.name.clone());
            let name = server.info.name.clone().or(pod_name);
            let down = if ready { None } else { Some("not ready".into()) };
            Server {
                host: Host::Ip(server.host),
                serves: server.serves,
                info: ServerInfo { down, name, ..server.info },
            }
        });
        Ok(nodekeep_fleet::Entry { key: self.identity().0.into(), facts: listed.collect() })
    }
}

type List = Result<Vec<Entry>, String>;

pub(super) struct ServiceEndpoints {
    slices: Watched<Vec<Server<Host>>>,
    /// The list or error that was last returned.
    last: Option<List>,
}

impl ServiceEndpoints {
    pub(super) fn new(Key { namespace, name }: &Key, cluster: &Cluster) -> Self {
        let selector = format!("{SERVICE_NAME}={name}");
        let feed = |cluster: &_| Feed::<WireSlice>::new(cluster).in_namespace(namespace).labelled(&selector);
        Self { slices: Watched::start(cluster, feed), last: None }
    }

    /// Returns `None` while the watch is still listing the slices.
    fn list(&self) -> Option<List> {
        if !self.slices.is_current() {
            return self.slices.problem().map(Err);
        }
        let mut servers: Vec<_> =
            self.slices.read(|slices| slices.iter().flat_map(|slice| slice.facts.clone()).collect());
        // The only port of a slice need not be the only port of the Service, so all slices are compared.
        let port_name = |server: &Server<Host>| {
            if let ServedPorts::Named { name, .. } = &server.serves { Some(name.clone()) } else { None }
        };
        let first = servers.first().and_then(port_name);
        let has_one_port = servers.iter().all(|server| port_name(server) == first);
        for server in &mut servers {
            if let ServedPorts::Named { is_only_port, .. } = &mut server.serves {
                *is_only_port = has_one_port;
            }
        }
        if servers.len() > MAX_ADDRESSES {
            return Some(Err(too_many_addresses()));
        }
        Some(Ok(servers.into_iter().map(Ok).collect()))
    }
}

impl Source for ServiceEndpoints {
    const IS_WATCHED: bool = true;

    async fn next(&mut self) -> List {
        loop {
            self.slices.until(|_| self.list().is_some_and(|list| self.last.as_ref() != Some(&list))).await;
            if let Some(list) = self.list() {
                return self.last.insert(list).clone();
            }
        }
    }
}
