//! Loads a snapshot from the output of `kubectl get` or `kubectl cluster-info dump`.

mod files;
mod omissions;

use std::{io::Read, path::PathBuf};

use anyhow::{Result, ensure};
use nodekeep_client::{EachSource, Kind, Source, Wire, each_source};
use nodekeep_fleet::{CatalogKind, Fleet, Update, wire};
use nodekeep_manifest::{DumpItem, FieldError, decode, read_dump};
use nodekeep_policy::fit::default_resources;
use nodekeep_state::ClusterState;
use serde_json::Value;

use self::omissions::Omissions;
use super::{Liveness, Scope, Snapshot, is_kind, policies, related, reopen, with_input};
use crate::output::warn;

/// Decodes the objects of one kind into the Fleet.
struct Reader {
    kind: Kind,
    section: Option<CatalogKind>,
    read: fn(&mut Fleet, &Value) -> Result<(), FieldError>,
    has_read: bool,
}

#[derive(Default)]
struct Readers(Vec<Reader>);

impl EachSource for Readers {
    fn visit<S: Source>(&mut self) {
        let read = if S::kind() == wire::Pod::kind() {
            |fleet: &mut _, object: &_| put_pod(fleet, decode(object)?)
        } else {
            |fleet: &mut _, object: &_| put(fleet, decode::<S>(object)?)
        };
        self.0.push(Reader { kind: S::kind(), section: S::SECTION, read, has_read: false });
    }
}

fn put<S: Source>(fleet: &mut Fleet, object: S) -> Result<(), FieldError> {
    S::apply(fleet, Update::Put(object.into_record().map_err(FieldError::new)?));
    Ok(())
}

/// Stores a pod after applying the API server's defaults, which a dump that was written by hand lacks.
fn put_pod(fleet: &mut Fleet, mut pod: wire::Pod) -> Result<(), FieldError> {
    if pod.metadata.namespace.is_empty() {
        pod.metadata.namespace = "default".into();
    }
    default_resources(&mut pod.spec);
    put(fleet, pod)
}

pub(super) fn load(paths: &[PathBuf], scope: Scope) -> Result<Snapshot> {
    let mut state = ClusterState::default();
    let mut liveness = Liveness::default();
    let mut readers = Readers::default();
    each_source(&mut readers);
    let mut related = matches!(scope, Scope::ForPreflight(_)).then(related::DumpReader::new);
    let kinds = readers.0.iter().map(|reader| &reader.kind).chain(related.iter().flat_map(|it| it.kinds()));
    let mut omissions =
        Omissions::new(kinds.cloned().chain((scope == Scope::WithPolicies).then(wire::Deployment::kind)));
    let mut last_heartbeat = None;
    let mut read = |item: DumpItem<'_>| {
        omissions.count(&item);
        let object = match item {
            DumpItem::Node(node) => {
                let heartbeats =
                    node.status.conditions.iter().map(|condition| condition.last_heartbeat_time.timestamp());
                last_heartbeat = heartbeats.fold(last_heartbeat, Option::max);
                return put(&mut state.fleet, *node);
            }
            DumpItem::Pod(pod) => return put_pod(&mut state.fleet, *pod),
            DumpItem::EndOfList(_) => return Ok(()),
            DumpItem::Object(object) => object,
        };
        match readers.0.iter_mut().find(|reader| is_kind(object, &reader.kind)) {
            Some(reader) => {
                reader.has_read = true;
                (reader.read)(&mut state.fleet, object)
            }
            None if scope == Scope::WithPolicies => policies::read(&mut state, object),
            None if scope == Scope::WithLiveness => liveness.read(object),
            None => match &mut related {
                Some(related) => related.read(object).and_then(|()| policies::read_built_in(&mut state, object)),
                None => Ok(()),
            },
        }
    };
    for path in files::expand(paths)? {
        let again = || reopen(&path).map(|file| Box::new(file) as Box<dyn Read>);
        with_input(&path, |mut input| read_dump(&mut input, &again, &mut read))?;
    }
    omissions.warnings(&state.fleet).iter().for_each(|warning| warn(&format!("warning: {warning}")));
    check_contents(&state, scope)?;
    // A kind that has no object in the dump counts as unreadable, because it was probably left out. These kinds are
    // exceptions: no pod refers to them, and a cluster may have none.
    let may_be_none = [
        CatalogKind::CSINode,
        CatalogKind::VolumeAttachment,
        CatalogKind::LimitRange,
        CatalogKind::ResourceQuota,
        CatalogKind::HorizontalPodAutoscaler,
    ];
    let absent = readers.0.iter().filter(|reader| !reader.has_read).filter_map(|reader| reader.section);
    let unreadable = absent.filter(|section| !may_be_none.contains(section)).collect();
    Ok(Snapshot {
        state,
        liveness,
        unreadable,
        last_heartbeat,
        related: related.map(related::DumpReader::finish).unwrap_or_default(),
    })
}

/// Fails if the dump has no node, and warns of the other kinds that `scope` would expect in it.
fn check_contents(state: &ClusterState, scope: Scope) -> Result<()> {
    if scope == Scope::WithPolicies && state.budgets.iter().next().is_none() {
        warn("warning: the dump contains no PodDisruptionBudget, so no node is shown as blocked by one");
    }
    let fleet = &state.fleet;
    ensure!(
        fleet.hosts().next().is_some(),
        "the dump contains no Node: create the dump with `kubectl get nodes,pods -A -o json`"
    );
    if fleet.pods().next().is_none() {
        warn("warning: the dump contains no Pod, so every node counts as empty");
    }
    let has_limits = fleet.catalog.limit_ranges.iter().next().is_some() || fleet.catalog.quotas.iter().next().is_some();
    if scope == Scope::WithAdmission && !has_limits {
        warn("warning: the dump contains no LimitRange and no ResourceQuota: if the cluster has any, add them to it");
    }
    Ok(())
}
