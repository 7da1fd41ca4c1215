//! Runs the planner for `plan` and `why`, with the policies and the time that their flags give.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use nodekeep_api::{ConditionType, Period, Reason};
use nodekeep_client::{Custom, CustomKind};
use nodekeep_fleet::{Selector, Store, Update};
use nodekeep_policy::{
    disruption::{self, Clock, Plan, PlanMode, PoolPlan},
    selector,
};
use nodekeep_state::ClusterState;
use serde_json::json;

use crate::{
    manifests::Recursion,
    output::warn,
    policy_files::GivenObjects,
    source::{self, Scope, Snapshot},
    time_flag,
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Preview the DisruptionPolicies and NodeBaselines in this file or directory, as if they were applied. Use - for
    /// standard input [default: the policies in the cluster]
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    recursion: Recursion,
    /// Preview a policy with default settings for the nodes that match this label selector, instead of the policies in
    /// the cluster
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "filename", requires = "expire_after")]
    selector: Option<Selector>,
    /// Set expireAfter of the policy that --selector previews, such as 21d
    #[arg(long, value_name = "DURATION", requires = "selector")]
    expire_after: Option<nodekeep_api::Duration>,
    /// Plan for this time, such as 2027-01-04T09:00:00+01:00, for the start of a date in UTC, such as 2027-01-04, or
    /// for a time from now, such as +22d [default: now]
    #[arg(long, value_name = "TIME", value_parser = time_flag::parse)]
    at: Option<Timestamp>,
}

/// Puts `given` into `store` as `kubectl apply` would. An existing object keeps its status and annotations, and the
/// namespace is dropped because these kinds are cluster-scoped.
fn apply<K: CustomKind<Status: Clone>>(store: &mut Store<Custom<K>>, mut given: Custom<K>) {
    given.header.key.namespace = "".into();
    if let Some(known) = store.get(&given.header.key) {
        given.status = known.status.clone();
        given.status_error = known.status_error.clone();
        given.header.annotations = known.header.annotations.clone();
    }
    store.update(Update::Put(given), |_, _| ());
}

/// Prints a warning for each problem in a policy's conditions. An invalid spec is an error if the user gave the policy.
fn report_problems(name: &str, pool: &PoolPlan, is_given: bool) -> Result<()> {
    for kind in [ConditionType::Ready, ConditionType::Unlimited, ConditionType::NoDomains] {
        let Some(condition) = pool.status.conditions.get(kind) else { continue };
        if condition.reason == Reason::InvalidSpec && is_given {
            bail!("DisruptionPolicy {name}: {}", condition.message);
        }
        if condition.reason != Reason::Reconciled {
            warn(&format!("warning: DisruptionPolicy {name}: {}", condition.message));
        }
    }
    Ok(())
}

impl Flags {
    /// Whether the user gave none of these flags.
    pub(crate) fn is_empty(&self) -> bool {
        self.filename.is_empty() && self.selector.is_none() && self.at.is_none()
    }

    /// Runs the planner, and returns the plan with the cluster state that it was made from. If the user gave policies,
    /// the plan contains only those. `node` names a node to explain.
    pub(crate) fn plan(
        &self,
        source: &source::Flags,
        mode: PlanMode,
        node: Option<&str>,
    ) -> Result<(Plan, ClusterState)> {
        source.check_stdin(&self.filename)?;
        let given = self.given()?;
        let asked: BTreeSet<_> = given.policies.iter().map(|policy| policy.header.key.name.to_string()).collect();
        let source = source.open()?;
        let Snapshot { mut state, unreadable, .. } = source.load(Scope::WithPolicies)?;
        if self.selector.is_some() {
            state.policies = Store::default();
        }
        given.policies.into_iter().for_each(|policy| apply(&mut state.policies, policy));
        given.baselines.into_iter().for_each(|baseline| apply(&mut state.baselines, baseline));
        ensure!(
            state.policies.iter().next().is_some(),
            "there is no DisruptionPolicy to preview: give one with -f, or try -l pool=workers --expire-after 21d"
        );

        if state.has_policy_that_replaces_first() {
            source.add_deployments(&mut state.fleet)?;
        }
        let pools = state.compile_pools();
        let clock = Clock { now: self.at.unwrap_or_else(Timestamp::now), skewed: false };
        let mut plan = disruption::plan(&state.snapshot(&pools, &unreadable, clock), mode, node);
        plan.pools.retain(|name, _| asked.is_empty() || asked.contains(name));
        for (name, pool) in &plan.pools {
            report_problems(name, pool, asked.contains(name))?;
        }
        Ok((plan, state))
    }

    fn given(&self) -> Result<GivenObjects> {
        let mut given = GivenObjects::read(&self.filename, self.recursion)?;
        if let Some((selector, lifetime)) = self.selector.as_ref().zip(self.expire_after) {
            let selector = selector::of_requirements(selector.requirements());
            let spec = json!({"nodeSelector": selector, "due": {"expireAfter": Period::After(lifetime)}});
            given.policies.push(serde_json::from_value(json!({"metadata": {"name": "preview"}, "spec": spec}))?);
        }
        Ok(given)
    }
}
