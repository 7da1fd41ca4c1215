//! Finds whose pod or PodDisruptionBudget it is that keeps a node stuck. What the user may not read stays unnamed.

use std::collections::BTreeMap;

use nodekeep_api::BlockingObject;
use nodekeep_client::{Cluster, Header, Kind, Wire};
use nodekeep_fleet::{Fleet, KeyRef, Labels, wire};

use super::summary::{StuckGroup, Summary};

/// No more objects than this are looked up at a time, so that the command stays quick.
const MAX_LOOKUPS: usize = 100;

#[derive(Clone, Default)]
struct Whose {
    workload: Option<String>,
    owner: Option<String>,
}

impl Whose {
    /// `controller` is the kind and name in the object's controller reference.
    fn new(namespace: &str, controller: Option<(&str, &str)>, labels: &Labels, owner_label: Option<&str>) -> Self {
        let deployment =
            |name: &'_ str| Some(name.strip_suffix(labels.value("pod-template-hash")?)?.strip_suffix('-')?.to_owned());
        let workload = controller.map(|(kind, name)| match deployment(name).filter(|_| kind == "ReplicaSet") {
            Some(deployment) => format!("Deployment {namespace}/{deployment}"),
            None => format!("{kind} {namespace}/{name}"),
        });
        Self { workload, owner: owner_label.and_then(|label| labels.value(label)).map(String::from) }
    }

    fn add_to(&self, group: &mut StuckGroup) {
        (group.workload, group.owner) = (self.workload.clone(), self.owner.clone());
    }
}

pub(super) struct Owners<'a> {
    cluster: &'a Cluster,
    owner_label: Option<&'a str>,
    known: BTreeMap<BlockingObject, Whose>,
}

impl<'a> Owners<'a> {
    pub(super) fn new(cluster: &'a Cluster, owner_label: Option<&'a str>) -> Self {
        Self { cluster, owner_label, known: BTreeMap::new() }
    }

    pub(super) async fn add_to(&mut self, summaries: &mut [Summary]) {
        let mut earlier = std::mem::take(&mut self.known);
        for group in summaries.iter_mut().flat_map(|summary| summary.stuck_on.iter_mut().take(MAX_LOOKUPS)) {
            let Some(object) = group.object.clone().filter(|object| !object.namespace.is_empty()) else { continue };
            let whose = match earlier.remove(&object).or_else(|| self.known.get(&object).cloned()) {
                Some(whose) => whose,
                None => self.look_up(&object).await,
            };
            whose.add_to(group);
            self.known.insert(object, whose);
        }
    }

    async fn look_up(&self, BlockingObject { kind, namespace, name }: &BlockingObject) -> Whose {
        let mut whose = Whose::default();
        if let Some(kind) = [wire::Pod::kind(), wire::DisruptionBudget::kind()].into_iter().find(|it| it.name == *kind)
            && let Some(header) = self.read(&kind, KeyRef { namespace, name }).await
        {
            let controller = header.owner.as_ref().map(|owner| (owner.kind.as_str(), owner.name.as_str()));
            whose = Whose::new(namespace, controller, &header.labels, self.owner_label);
        }
        if let (None, Some(label)) = (&whose.owner, self.owner_label) {
            let header = self.read(&wire::Namespace::kind(), KeyRef { namespace: "", name: namespace }).await;
            whose.owner = header.and_then(|header| header.labels.value(label).map(String::from));
        }
        whose
    }

    async fn read(&self, kind: &Kind, key: KeyRef<'_>) -> Option<Header> {
        self.cluster.header(kind, key).await.ok()?
    }
}

pub(super) fn from_dump(summaries: &mut [Summary], fleet: &Fleet, owner_label: Option<&str>) {
    for group in summaries.iter_mut().flat_map(|summary| &mut summary.stuck_on) {
        let Some(BlockingObject { kind, namespace, name }) = &group.object else { continue };
        let pod = fleet.pod(KeyRef { namespace, name }).filter(|_| *kind == wire::Pod::kind().name);
        let mut whose = pod.map_or_else(Whose::default, |pod| {
            let controller = pod.owner.as_ref().map(|owner| (owner.kind.name(), &*owner.name));
            Whose::new(namespace, controller, &pod.labels, owner_label)
        });
        let of_namespace = || fleet.catalog.namespaces.facts("", namespace)?.value(owner_label?).map(String::from);
        whose.owner = whose.owner.or_else(of_namespace);
        whose.add_to(group);
    }
}
