//! Which policy looks after a node.

use std::{collections::BTreeMap, sync::Arc};

use nodekeep_api::{DisruptionPolicySpec, Finding, NodeBaselineSpec, Reason, marks};
use nodekeep_fleet::Node;

use crate::disruption::{
    ProviderStatus, provider::request::Inspection, spec::compiled::CompiledPolicy, spec::expectation::Baseline,
    takes_orders,
};

/// By the name of the policy.
pub type ProviderStatuses = BTreeMap<String, Arc<ProviderStatus>>;

/// Every DisruptionPolicy and NodeBaseline, by name. One that is faulty is held with its fault.
#[derive(Default)]
pub struct PolicySet {
    pub(crate) policies: BTreeMap<String, Result<CompiledPolicy, Finding>>,
    baselines: BTreeMap<String, Result<Baseline, Finding>>,
    /// What is known of the providers. `None` where nobody asks them.
    pub standings: Option<ProviderStatuses>,
}

/// Whether a node is looked after.
pub enum Adoption<'a> {
    /// No policy may have it.
    None,
    /// Its policy cannot be read, so whatever was known of the node stands.
    Undecided,
    /// A policy has it.
    By(PolicyMatch<'a>),
}

/// A policy's hold on a node.
pub struct PolicyMatch<'a> {
    /// The name of the policy.
    pub policy: &'a str,
    pub(crate) pool: &'a CompiledPolicy,
    pub(crate) baseline: Result<Option<&'a Baseline>, Finding>,
    pub(crate) inspection: Inspection<'a>,
    /// Every policy that selects the node, by name.
    pub(crate) contenders: Vec<&'a str>,
}

/// The label that keeps a node from ever being ours: it is the control plane's, or Karpenter's.
pub fn foreign_label(node: &Node) -> Option<&'static str> {
    marks::NEVER_ADOPTED.into_iter().find(|label| node.labels.value(label).is_some())
}

impl PolicySet {
    /// Adds a policy, or the reason why its spec could not be decoded.
    pub fn add_policy(&mut self, name: &str, spec: Result<&DisruptionPolicySpec, &String>) {
        self.policies.insert(
            name.into(),
            spec.map_err(|error| Reason::InvalidSpec.because(error)).and_then(CompiledPolicy::new),
        );
    }

    /// Adds a baseline, or the reason why its spec could not be decoded.
    pub fn add_baseline(&mut self, name: &str, spec: Result<&NodeBaselineSpec, &String>) {
        let fault = |error| Reason::InvalidSpec.because(format!("NodeBaseline {name}: {error}"));
        self.baselines.insert(name.into(), spec.map(|spec| Baseline::new(name, spec)).map_err(fault));
    }

    /// Of several policies that select a node, its `incumbent` keeps it, else the first by name has it.
    pub fn adopt(&self, node: &Node, incumbent: Option<&str>) -> Adoption<'_> {
        if foreign_label(node).is_some() {
            return Adoption::None;
        }
        if incumbent.and_then(|name| self.policies.get(name)).is_some_and(Result::is_err) {
            return Adoption::Undecided;
        }
        let selecting: Vec<_> = self.sound().filter(|(_, pool)| pool.selector.matches(&node.labels)).collect();
        let Some(&(policy, pool)) = selecting.iter().find(|(name, _)| Some(*name) == incumbent).or(selecting.first())
        else {
            return Adoption::None;
        };
        let contenders = selecting.iter().map(|(name, _)| *name).collect();
        Adoption::By(PolicyMatch {
            policy,
            pool,
            baseline: self.baseline_of(pool),
            inspection: self.inspection(policy),
            contenders,
        })
    }

    /// Whether this policy selects the node.
    pub fn selects(&self, policy: &str, node: &Node) -> bool {
        self.policies
            .get(policy)
            .is_some_and(|pool| pool.as_ref().is_ok_and(|pool| pool.selector.matches(&node.labels)))
    }

    /// Whether this policy's provider or gate has changed since it was last inspected.
    pub fn awaits_inspection(&self, policy: &str) -> bool {
        matches!(self.inspection(policy), Inspection::Pending)
    }

    pub(crate) fn inspection(&self, policy: &str) -> Inspection<'_> {
        let pool = self.policies.get(policy).and_then(|pool| pool.as_ref().ok());
        let pool = pool.filter(|pool| pool.gate.is_some() || pool.provider.as_ref().is_some_and(takes_orders));
        let Some((pool, standings)) = pool.zip(self.standings.as_ref()) else { return Inspection::Waived };
        let is_current =
            |standing: &&Arc<ProviderStatus>| standing.subject.0 == pool.provider && standing.subject.1 == pool.gate;
        standings.get(policy).filter(is_current).map_or(Inspection::Pending, |standing| Inspection::Made(standing))
    }

    /// The policies that name a baseline.
    pub fn users_of(&self, baseline: &str) -> Vec<String> {
        self.sound().filter(|(_, pool)| pool.baseline() == Some(baseline)).map(|(name, _)| name.into()).collect()
    }

    pub(crate) fn baseline_of(&self, pool: &CompiledPolicy) -> Result<Option<&Baseline>, Finding> {
        let Some(name) = pool.baseline() else { return Ok(None) };
        let missing = || format!("NodeBaseline {name} does not exist: create it, or remove spec.due.expect.baseline");
        let baseline = self.baselines.get(name).ok_or_else(|| Reason::BaselineNotFound.because(missing()))?;
        baseline.as_ref().map(Some).map_err(Finding::clone)
    }

    fn sound(&self) -> impl Iterator<Item = (&str, &CompiledPolicy)> {
        self.policies.iter().filter_map(|(name, pool)| Some((name.as_str(), pool.as_ref().ok()?)))
    }
}

impl PolicyMatch<'_> {
    /// What to tell users if several policies select the node.
    pub(crate) fn overlap(&self, node: &Node) -> Option<String> {
        (self.contenders.len() > 1).then(|| {
            let policies = self.contenders.join(" and ");
            format!("node {} is selected by policies {policies}: narrow all but one nodeSelector", node.name)
        })
    }
}
