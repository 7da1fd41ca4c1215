//! Loads the kinds that only the disruption commands need: PodDisruptionBudgets and nodekeep's own resources.

use anyhow::{Result, bail};
use nodekeep_api::{DisruptionPolicy, ManagedNode, NodeBaseline};
use nodekeep_client::{Cluster, Custom, Feed, Wire};
use nodekeep_fleet::{Keyed, Store, Unreadable, Update, wire};
use nodekeep_manifest::{FieldError, decode};
use nodekeep_state::ClusterState;
use serde_json::Value;

use super::is_kind;
use crate::output::warn;

/// Decodes an object from a dump into `store`.
pub(super) fn store<W: Wire<Record: Keyed + PartialEq>>(
    store: &mut Store<W::Record>,
    object: &Value,
) -> Result<(), FieldError> {
    store.update(Update::Put(decode::<W>(object)?.into_record().map_err(FieldError::new)?), |_, _| ());
    Ok(())
}

/// Stores an object from a dump, if it is of `W`'s kind.
fn put<W: Wire<Record: Keyed + PartialEq>>(objects: &mut Store<W::Record>, object: &Value) -> Result<(), FieldError> {
    if is_kind(object, &W::kind()) { store::<W>(objects, object) } else { Ok(()) }
}

/// Adds an object from a dump to `state`, if it is a PodDisruptionBudget or a Deployment.
pub(super) fn read_built_in(state: &mut ClusterState, object: &Value) -> Result<(), FieldError> {
    put::<wire::Deployment>(&mut state.fleet.catalog.deployments, object)?;
    put::<wire::DisruptionBudget>(&mut state.budgets, object)
}

/// Adds an object from a dump to `state`, if it is of one of these kinds.
pub(super) fn read(state: &mut ClusterState, object: &Value) -> Result<(), FieldError> {
    read_built_in(state, object)?;
    put::<Custom<DisruptionPolicy>>(&mut state.policies, object)?;
    put::<Custom<NodeBaseline>>(&mut state.baselines, object)?;
    put::<Custom<ManagedNode>>(&mut state.records, object)
}

/// Lists the objects of one kind. The list is empty if the cluster does not serve that kind.
pub(crate) async fn list<W: Wire<Record: Keyed + PartialEq + Send + Sync>>(
    cluster: &Cluster,
) -> Result<Store<W::Record>> {
    let mut store = Store::default();
    match Feed::<W>::new(cluster).list_live().await {
        Ok((records, unreadable)) => {
            records.into_iter().for_each(|record| store.update(Update::Put(record), |_, _| ()));
            for Unreadable { key, error, .. } in unreadable {
                warn(&format!("warning: {} {key} cannot be read, and is left out: {error}", W::kind().name));
            }
        }
        Err(error) if error.is_not_served() => {}
        Err(error) => bail!("cannot list {}: {error}", W::kind().resource()),
    }
    Ok(store)
}

pub(super) async fn load(cluster: &Cluster, state: &mut ClusterState) -> Result<()> {
    (state.budgets, state.policies, state.baselines, state.records) = tokio::try_join!(
        list::<wire::DisruptionBudget>(cluster),
        list::<Custom<DisruptionPolicy>>(cluster),
        list::<Custom<NodeBaseline>>(cluster),
        list::<Custom<ManagedNode>>(cluster),
    )?;
    Ok(())
}
