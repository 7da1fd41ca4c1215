//! Loads a snapshot from the output of `kubectl get`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use nodekeep_client::{EachSource, Kind, Source, Wire, each_source};
use nodekeep_fleet::{CatalogKind, Fleet, Update, wire};
use nodekeep_manifest::{FieldError, decode, read_objects};
use nodekeep_policy::fit::default_resources;
use nodekeep_state::ClusterState;
use serde_json::Value;

use super::{Liveness, Scope, Snapshot, is_kind, policies, reopen, with_input};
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
            read_pod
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

/// Reads a pod and applies the API server's defaults, which a dump that was written by hand lacks.
fn read_pod(fleet: &mut Fleet, object: &Value) -> Result<(), FieldError> {
    let mut pod: wire::Pod = decode(object)?;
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
    for path in paths {
        let read = |object: &Value| match readers.0.iter_mut().find(|reader| is_kind(object, &reader.kind)) {
            Some(reader) => {
                reader.has_read = true;
                (reader.read)(&mut state.fleet, object)
            }
            None if scope == Scope::WithPolicies => policies::read(&mut state, object),
            None if scope == Scope::WithLiveness => liveness.read(object),
            None => Ok(()),
        };
        with_input(path, |input| read_objects(input, || reopen(path), read))?;
    }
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
    // A kind that has no object in the dump counts as unreadable, because it was probably left out. These two kinds are
    // exceptions: no pod refers to them, and a cluster may have none.
    let may_be_none = [CatalogKind::CSINode, CatalogKind::VolumeAttachment];
    let absent = readers.0.iter().filter(|reader| !reader.has_read).filter_map(|reader| reader.section);
    Ok(Snapshot { state, liveness, unreadable: absent.filter(|section| !may_be_none.contains(section)).collect() })
}
