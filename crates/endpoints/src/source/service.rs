//! Another Service's EndpointSlices.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use nodekeep_api::MAX_ADDRESSES;
use nodekeep_client::{Cluster, Feed, Kind, Wire, WireHeader};
use nodekeep_fleet::{Key, KeyRef};
use serde::Deserialize;

use super::{Entry, ServedPorts, Server, ServerInfo, Source, too_many, watched::Watched};
use crate::{model::address::Host, publish::Slice};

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
            let (down, name) = ((!ready).then(|| "not ready".into()), server.info.name.clone().or(pod_name));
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
    last: Option<List>,
}

impl ServiceEndpoints {
    pub(super) fn new(Key { namespace, name }: &Key, cluster: &Cluster) -> Self {
        let selector = format!("kubernetes.io/service-name={name}");
        let feed = |cluster: &_| Feed::<WireSlice>::new(cluster).in_namespace(namespace).labelled(&selector);
        Self { slices: Watched::start(cluster, feed), last: None }
    }

    /// `None` while a list is under way.
    fn list(&self) -> Option<List> {
        if !self.slices.is_current() {
            return self.slices.problem().map(Err);
        }
        let mut servers: Vec<_> =
            self.slices.read(|slices| slices.iter().flat_map(|slice| slice.facts.clone()).collect());
        // A port may be alone in its slice, and yet not in its Service.
        let name = |server: &Server<Host>| {
            if let ServedPorts::Named { name, .. } = &server.serves { Some(name.clone()) } else { None }
        };
        let first = servers.first().and_then(name);
        let has_one_port = servers.iter().all(|server| name(server) == first);
        for server in &mut servers {
            if let ServedPorts::Named { is_only, .. } = &mut server.serves {
                *is_only = has_one_port;
            }
        }
        Some(if servers.len() > MAX_ADDRESSES { Err(too_many()) } else { Ok(servers.into_iter().map(Ok).collect()) })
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
