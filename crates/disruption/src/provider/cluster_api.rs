//! Replaces a machine by deleting its Machine, and removes one by shrinking its group.

use jiff::Timestamp;
use nodekeep_api::{DueReason, Machine};
use nodekeep_client::{Error, Feed, Kind, Permission, Seen, Wire};
use nodekeep_fleet::{Entry, KeyRef, Store, Update};
use nodekeep_policy::disruption::{
    OperationStatus, ProviderRequest, UNRELIABLE_STATE,
    cluster_api::{CapiObjects, DELETE_FIRST, OURS, Object, OwnerChain, Shrinking, points_back},
};
use serde_json::json;

use super::{
    Provider, Unusable, is_forbidden,
    management::{CLUSTER, DEPLOYMENT, MACHINE, Management, OFF, Of, SET},
};

fn seen(object: &Object) -> Seen<'_> {
    Seen { key: object.metadata.key(), uid: &object.metadata.uid, version: &object.metadata.resource_version }
}

fn scaled_kind(lineage: &OwnerChain<'_>) -> Kind {
    if lineage.deployment.is_some() { Of::<DEPLOYMENT>::kind() } else { Of::<SET>::kind() }
}

impl Management {
    pub(super) async fn check_rights(&self, namespace: &str) -> Result<(), Unusable> {
        let (machines, deployments) = (Of::<MACHINE>::kind(), Of::<DEPLOYMENT>::kind());
        for (verb, kind, part) in
            [("delete", &machines, ""), ("patch", &machines, ""), ("patch", &deployments, "scale")]
        {
            let permission = Permission::new(verb, kind, part, KeyRef { namespace, name: "" });
            if !self.cluster.may(&permission).await? {
                return Err(Unusable::Fault(format!("{OFF}. We may not {permission}")));
            }
        }
        Ok(())
    }

    async fn list<const KIND: usize>(&self, namespace: &str) -> Result<Store<Entry<Object>>, Error> {
        let (records, unreadable) = Feed::<Of<KIND>>::new(&self.cluster).in_namespace(namespace).list_live().await?;
        if let Some(object) = unreadable.first() {
            return Err(Error::Malformed(format!("{} {}: {}", Of::<KIND>::kind().name, object.key, object.error)));
        }
        let mut store = Store::default();
        records.into_iter().for_each(|record| store.update(Update::Put(record), |_, _| ()));
        Ok(store)
    }

    async fn machine(&self, ours: &Machine) -> Result<Option<Object>, Error> {
        if ours.machine_namespace.is_empty() || ours.machine_name.is_empty() {
            return Ok(None);
        }
        self.cluster
            .get(&Of::<MACHINE>::kind(), KeyRef { namespace: &ours.machine_namespace, name: &ours.machine_name })
            .await
    }

    /// The owners in the Machine's namespace, live, with just this Machine.
    async fn estate(&self, machine: Option<Object>) -> Result<CapiObjects, Error> {
        let Some(facts) = machine else { return Ok(CapiObjects::default()) };
        let namespace = &facts.metadata.namespace;
        let mut estate = CapiObjects {
            machines: Store::default(),
            sets: self.list::<SET>(namespace).await?,
            deployments: self.list::<DEPLOYMENT>(namespace).await?,
            clusters: self.list::<CLUSTER>(namespace).await?,
        };
        estate.machines.update(Update::Put(Entry { key: facts.metadata.key().into(), facts }), |_, _| ());
        Ok(estate)
    }

    /// The Machine, if it is yet to be told to go. Otherwise how far it has come.
    async fn untouched(&self, order: &ProviderRequest) -> Result<Result<Object, OperationStatus>, Error> {
        Ok(match self.machine(&order.machine).await?.filter(|machine| points_back(machine, &order.machine)) {
            None => Err(OperationStatus::Done(Timestamp::now())),
            Some(machine) if machine.is_terminating() => Err(going(&machine)),
            Some(machine) => Ok(machine),
        })
    }

    /// Marks the Machine, and then lowers the replicas, unless they have changed since we read them.
    async fn shrink(&self, lineage: &OwnerChain<'_>, replicas: u32) -> Result<OperationStatus, Error> {
        let mut machine = lineage.machine.clone();
        if machine.metadata.annotation(DELETE_FIRST).is_none() {
            let mark = json!({"metadata": {"annotations": {DELETE_FIRST: OURS}}});
            machine = self.writer.patch(&Of::<MACHINE>::kind(), seen(&machine), mark).await?.read()?;
        }
        match self.writer.rescale(&scaled_kind(lineage), seen(lineage.scaled()), replicas).await {
            Err(error) if error.is_rejection() => {
                self.unmark(&machine, OperationStatus::Refused(format!("its group could not be shrunk: {error}"))).await
            }
            outcome => outcome.map(|()| going(&machine)),
        }
    }

    async fn unmark(&self, machine: &Object, progress: OperationStatus) -> Result<OperationStatus, Error> {
        if machine.metadata.annotation(DELETE_FIRST) == Some(OURS) {
            let lift = json!({"metadata": {"annotations": {DELETE_FIRST: null}}});
            self.writer.patch(&Of::<MACHINE>::kind(), seen(machine), lift).await?;
        }
        Ok(progress)
    }
}

fn going(machine: &Object) -> OperationStatus {
    OperationStatus::Running(format!("Cluster API to delete Machine {}", machine.metadata.key()))
}

fn held_back() -> OperationStatus {
    OperationStatus::Idle(UNRELIABLE_STATE.into())
}

impl Provider for Management {
    async fn objection(&self, ours: &Machine, reason: DueReason) -> Result<Option<String>, Error> {
        match async { self.estate(self.machine(ours).await?).await }.await {
            Err(error) if is_forbidden(&error) => Ok(Some(OFF.into())),
            Err(error) if error.is_not_served() => Ok(Some(error.to_string())),
            estate => Ok(estate?.report(ours).objection(reason).map(Into::into)),
        }
    }

    async fn replace(&self, order: &ProviderRequest) -> Result<OperationStatus, Error> {
        let machine = match self.untouched(order).await? {
            Ok(machine) if order.call.begun => return Ok(going(&machine)),
            Ok(_) if !order.may_begin => return Ok(held_back()),
            Ok(machine) => machine,
            Err(progress) => return Ok(progress),
        };
        if let Some(why) =
            self.estate(Some(machine.clone())).await?.report(&order.machine).objection(DueReason::Expired)
        {
            return Ok(OperationStatus::Refused(why.into()));
        }
        match self.writer.delete(&Of::<MACHINE>::kind(), seen(&machine)).await {
            Err(error) if error.is_rejection() => {
                Ok(OperationStatus::Denied(format!("its Machine could not be deleted: {error}")))
            }
            outcome => outcome.map(|()| going(&machine)),
        }
    }

    async fn remove(&self, order: &ProviderRequest) -> Result<OperationStatus, Error> {
        let machine = match self.untouched(order).await? {
            Ok(machine) => machine,
            Err(progress) => return Ok(progress),
        };
        let _alone = self.shrinking.lock().await;
        // The Machines last: one that has gone by then cannot be counted against replicas from before.
        let owners = self.estate(Some(machine.clone())).await?;
        let estate = CapiObjects { machines: self.list::<MACHINE>(&machine.metadata.namespace).await?, ..owners };
        let lineage = estate.lineage(&order.machine);
        let Some(lineage) = lineage.ok().filter(|lineage| !lineage.machine.is_terminating()) else {
            return Err(Error::Outdated(format!("Machine {}", machine.metadata.key())));
        };
        let report = estate.report(&order.machine);
        let progress = match (lineage.shrinking(), report.objection(DueReason::Empty)) {
            (Shrinking::UnderWay, _) => return Ok(going(&machine)),
            _ if order.call.begun => {
                OperationStatus::Refused("its group has its size, and has kept this Machine".into())
            }
            _ if !order.may_begin => held_back(),
            (_, Some(why)) => OperationStatus::Refused(why.into()),
            (Shrinking::After(awaited), None) => OperationStatus::Idle(awaited),
            (Shrinking::To(replicas), None) => return self.shrink(&lineage, replicas).await,
        };
        self.unmark(lineage.machine, progress).await
    }

    async fn add(&self, _: &ProviderRequest) -> Result<OperationStatus, Error> {
        Ok(OperationStatus::Refused(
            "Cluster API does not surge: a MachineSet adds a Machine only for one that has gone".into(),
        ))
    }
}
