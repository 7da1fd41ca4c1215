//! The simulated controller's cache.

use std::{collections::BTreeMap, rc::Rc};

use nodekeep_api::DisruptionPolicySpec;
use nodekeep_fleet::{Fleet, KeyRef, Update, wire};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{StoredManagedNode, StoredPolicy};
use crate::disruption::{
    DaemonSets, DisruptionBudgets, ManagedNodeView, PolicySet, PolicyView, ProviderStatus,
    reconcile::{Cache, ManagedNodeObject, PolicyObject},
};

/// A ManagedNode as it was when it was read.
#[derive(Clone)]
pub(super) struct ReadManagedNode {
    pub(super) name: String,
    pub(super) stored: StoredManagedNode,
}

/// A policy as it was when it was read.
pub(super) struct ReadPolicy {
    pub(super) name: String,
    pub(super) stored: StoredPolicy,
    spec: DisruptionPolicySpec,
}

impl ReadPolicy {
    pub(super) fn new(name: &str, stored: &StoredPolicy) -> Rc<Self> {
        let spec = DisruptionPolicySpec::deserialize(&stored.spec).unwrap();
        Rc::new(Self { name: name.into(), stored: stored.clone(), spec })
    }
}

impl ManagedNodeObject for ReadManagedNode {
    fn name(&self) -> &str {
        &self.name
    }

    fn view(&self) -> ManagedNodeView<'_> {
        let StoredManagedNode { node_uid, policy, status, status_error } = &self.stored;
        ManagedNodeView { node_uid, policy: Some(policy), generation: 1, status, status_error: *status_error }
    }

    fn is_terminating(&self) -> bool {
        false
    }
}

impl PolicyObject for Rc<ReadPolicy> {
    fn name(&self) -> &str {
        &self.name
    }

    fn spec(&self) -> Result<&DisruptionPolicySpec, &String> {
        Ok(&self.spec)
    }

    fn view(&self) -> PolicyView<'_> {
        let StoredPolicy { annotations, status, status_error, .. } = &self.stored;
        PolicyView { generation: 1, annotations, status, status_error: *status_error }
    }

    fn is_same_version(&self, other: &Self) -> bool {
        self.name == other.name && self.stored == other.stored
    }
}

#[derive(Default)]
pub(super) struct SimCache {
    /// The JSON that the stores were made from, so that only changed objects are decoded again.
    objects: BTreeMap<String, Value>,
    fleet: Fleet,
    budgets: DisruptionBudgets,
    daemon_sets: DaemonSets,
    policies: Vec<Rc<ReadPolicy>>,
    policy_set: PolicySet,
    managed_nodes: Vec<ReadManagedNode>,
}

#[derive(Clone, Copy)]
enum Change {
    Put,
    Remove,
}

impl SimCache {
    /// Applies every change since the last call, as watches would.
    pub(super) fn catch_up(
        &mut self,
        objects: &BTreeMap<String, Value>,
        policies: &BTreeMap<String, StoredPolicy>,
        managed_nodes: &BTreeMap<String, StoredManagedNode>,
    ) {
        let removed: Vec<_> = self.objects.extract_if(.., |name, _| !objects.contains_key(name)).collect();
        for (_, object) in removed {
            self.apply(&object, Change::Remove);
        }
        for (name, object) in objects {
            if self.objects.get(name) != Some(object) {
                self.apply(object, Change::Put);
                self.objects.insert(name.clone(), object.clone());
            }
        }
        self.fleet.catalog.scheduler_names = vec!["listed".into()];
        if !self.policies.iter().map(|policy| (&policy.name, &policy.stored)).eq(policies) {
            self.policies = policies.iter().map(|(name, stored)| ReadPolicy::new(name, stored)).collect();
            self.policy_set = self.compile_policies();
        }
        if !self.managed_nodes.iter().map(|cached| (&cached.name, &cached.stored)).eq(managed_nodes) {
            let read = |(name, stored): (&String, &StoredManagedNode)| ReadManagedNode {
                name: name.clone(),
                stored: stored.clone(),
            };
            self.managed_nodes = managed_nodes.iter().map(read).collect();
        }
    }

    fn apply(&mut self, object: &Value, change: Change) {
        let catalog = &mut self.fleet.catalog;
        match object["kind"].as_str().unwrap_or_default() {
            "Node" => self.fleet.update_nodes(update::<wire::Node, _>(object, change), |_| ()),
            "Pod" => self.fleet.update_pods(update::<wire::Pod, _>(object, change), |_| ()),
            "PodDisruptionBudget" => {
                self.budgets.update(update::<wire::DisruptionBudget, _>(object, change), |_, _| ())
            }
            "DaemonSet" => self.daemon_sets.update(update::<wire::DaemonSet, _>(object, change), |_, _| ()),
            "Deployment" => catalog.deployments.update(update::<wire::Deployment, _>(object, change), |_, _| ()),
            "Volume" => catalog.volumes.update(update::<wire::PersistentVolume, _>(object, change), |_, _| ()),
            "Claim" => catalog.volume_claims.update(update::<wire::VolumeClaim, _>(object, change), |_, _| ()),
            "Attachment" => catalog.attachments.update(update::<wire::Attachment, _>(object, change), |_, _| ()),
            "StorageClass" => {
                catalog.storage_classes.update(update::<wire::StorageClass, _>(object, change), |_, _| ())
            }
            other => panic!("the simulation does not know the kind {other:?}"),
        }
    }
}

fn update<W: DeserializeOwned + TryInto<R, Error: std::fmt::Debug>, R>(
    object: &Value,
    change: Change,
) -> Update<'_, R> {
    let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
    match change {
        Change::Put => Update::Put(W::deserialize(object).unwrap().try_into().unwrap()),
        Change::Remove => Update::Remove(KeyRef { namespace: field("namespace"), name: field("name") }),
    }
}

impl Cache for SimCache {
    type ManagedNode = ReadManagedNode;
    type Policy = Rc<ReadPolicy>;

    fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    fn budgets(&self) -> &DisruptionBudgets {
        &self.budgets
    }

    fn daemon_sets(&self) -> &DaemonSets {
        &self.daemon_sets
    }

    fn policy_set(&self) -> &PolicySet {
        &self.policy_set
    }

    fn compile_policies(&self) -> PolicySet {
        let mut policy_set = PolicySet::default();
        for policy in &self.policies {
            policy_set.add_policy(&policy.name, policy.spec());
            // Every inspection finds the provider usable.
            let subject = (policy.spec.provider.clone(), policy.spec.pace.gate.clone());
            let status = ProviderStatus {
                subject,
                replaces_first: policy.spec.drain.replace_first.is_some(),
                repairs: policy.spec.due.unhealthy.is_some(),
                ..ProviderStatus::default()
            };
            policy_set.standings.get_or_insert_default().insert(policy.name.clone(), status.into());
        }
        policy_set
    }

    fn policy(&self, name: &str) -> Option<Self::Policy> {
        self.policies.iter().find(|policy| policy.name == name).cloned()
    }

    fn policies(&self) -> Vec<Self::Policy> {
        self.policies.clone()
    }

    fn managed_node(&self, name: &str) -> Option<ReadManagedNode> {
        self.managed_nodes.iter().find(|managed_node| managed_node.name == name).cloned()
    }

    fn managed_nodes(&self) -> impl Iterator<Item = (&str, ManagedNodeView<'_>)> {
        self.managed_nodes.iter().map(|managed_node| (managed_node.name(), managed_node.view()))
    }
}
