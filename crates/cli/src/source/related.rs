//! Loads the kinds that only `preflight` reads: workloads, Jobs, webhook configurations and Services.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use http::StatusCode;
use nodekeep_client::{Cluster, Feed, Kind, Wire};
use nodekeep_fleet::{Fleet, Keyed, Store, wire};
use nodekeep_manifest::FieldError;
use nodekeep_policy::disruption::preflight::RelatedObjects;
use serde_json::Value;

use super::{is_kind, policies::store};

/// Whether the labels of workloads are needed. Listing every workload of a large cluster takes a while.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WorkloadLabels {
    Needed,
    NotNeeded,
}

fn kind(api_version: &str, name: &str) -> Kind {
    Kind { api_version: api_version.into(), name: name.into(), plural: name.to_lowercase() + "s" }
}

fn workload_kinds() -> impl Iterator<Item = Kind> {
    let apps = ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"].map(|name| kind("apps/v1", name));
    apps.into_iter().chain(["Job", "CronJob"].map(|name| kind("batch/v1", name)))
}

fn webhook_kinds() -> [Kind; 2] {
    ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"]
        .map(|name| kind("admissionregistration.k8s.io/v1", name))
}

/// Reads the objects of a dump one by one.
pub(super) struct DumpReader {
    related: RelatedObjects,
    kinds: Vec<Kind>,
    seen: BTreeSet<String>,
}

impl DumpReader {
    pub(super) fn new() -> Self {
        let others = [wire::SelectingService::kind(), wire::DisruptionBudget::kind()];
        let kinds = workload_kinds().chain(webhook_kinds()).chain(others).collect();
        Self { related: RelatedObjects::default(), kinds, seen: BTreeSet::new() }
    }

    pub(super) fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    pub(super) fn read(&mut self, object: &Value) -> Result<(), FieldError> {
        let Some(Kind { name, .. }) = self.kinds.iter().find(|kind| is_kind(object, kind)) else { return Ok(()) };
        self.seen.insert(name.clone());
        let RelatedObjects { workloads, jobs, webhooks, services, .. } = &mut self.related;
        match name.as_str() {
            "PodDisruptionBudget" => Ok(()),
            "Service" => store::<wire::SelectingService>(services, object),
            _ if name.ends_with("WebhookConfiguration") => {
                store::<wire::WebhookConfiguration>(webhooks.entry(name.clone()).or_default(), object)
            }
            _ => {
                if name == "Job" {
                    store::<wire::RetriedJob>(jobs, object)?;
                }
                store::<wire::WorkloadObject>(workloads.entry(name.clone()).or_default(), object)
            }
        }
    }

    /// A kind that has no object in the dump counts as unreadable, because it may have been left out.
    pub(super) fn finish(mut self) -> RelatedObjects {
        let names = self.kinds.into_iter().map(|kind| kind.name);
        self.related.unreadable = names.filter(|name| !self.seen.contains(name)).collect();
        self.related
    }
}

/// Lists the kinds from a cluster. A kind that the user may not list is noted, and is no error.
pub(super) async fn load(cluster: &Cluster, fleet: &Fleet, labels: WorkloadLabels) -> Result<RelatedObjects> {
    let is_needed = |kind: &Kind| match kind.name.as_str() {
        // There are many ReplicaSets, and the name of nearly every one shows its Deployment.
        "ReplicaSet" => fleet.pods().any(|pod| RelatedObjects::needs_replica_set(pod)),
        _ => labels == WorkloadLabels::Needed,
    };
    let (workloads, webhooks, jobs, services) = tokio::try_join!(
        try_join_all(workload_kinds().filter(is_needed).map(|kind| list::<wire::WorkloadObject>(cluster, kind))),
        try_join_all(webhook_kinds().map(|kind| list::<wire::WebhookConfiguration>(cluster, kind))),
        list::<wire::RetriedJob>(cluster, wire::RetriedJob::kind()),
        list::<wire::SelectingService>(cluster, wire::SelectingService::kind()),
    )?;
    let mut unreadable = BTreeSet::new();
    Ok(RelatedObjects {
        workloads: workloads.into_iter().map(|list| list.into_entry(&mut unreadable)).collect(),
        webhooks: webhooks.into_iter().map(|list| list.into_entry(&mut unreadable)).collect(),
        jobs: jobs.into_entry(&mut unreadable).1,
        services: services.into_entry(&mut unreadable).1,
        unreadable: unreadable.into_iter().collect(),
    })
}

struct Listed<R> {
    kind: String,
    /// This is `None` if the user may not list the kind.
    objects: Option<Store<R>>,
}

impl<R> Listed<R> {
    fn into_entry(self, unreadable: &mut BTreeSet<String>) -> (String, Store<R>) {
        if self.objects.is_none() {
            unreadable.insert(self.kind.clone());
        }
        (self.kind, self.objects.unwrap_or_default())
    }
}

async fn list<W: Wire<Record: Keyed + PartialEq + Send + Sync>>(
    cluster: &Cluster,
    kind: Kind,
) -> Result<Listed<W::Record>> {
    let mut store = Store::default();
    let feed = Feed::<W>::new(cluster).of_kind(kind.clone());
    let objects = match feed.list_once(|update| store.update(update, |_, _| ())).await {
        Err(error) if error.is(StatusCode::FORBIDDEN) => None,
        outcome => outcome.map(|()| Some(store)).with_context(|| format!("cannot list {}", kind.resource()))?,
    };
    Ok(Listed { kind: kind.name, objects })
}
