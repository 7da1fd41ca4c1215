//! Which policies `plan` and `why` ask about, and at what time.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use nodekeep_api::{ConditionType, DisruptionPolicy, NodeBaseline, Period, Reason};
use nodekeep_client::{Custom, CustomKind, Kind};
use nodekeep_disruption::World;
use nodekeep_fleet::{Operator, Requirement, Selector, Store, Update};
use nodekeep_manifest::{Fault, decode, decode_strictly, read_objects};
use nodekeep_policy::disruption::{self, Clock, Plan, PlanMode};
use serde_json::{Value, json};

use crate::{
    output::warn,
    source::{self, Scope, Snapshot, is_kind, reopen, with_input},
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// DisruptionPolicies and NodeBaselines, taken as if applied; - is standard input [default: the cluster's]
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Instead, a policy with the defaults for the nodes that match this label selector
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "filename", requires = "expire_after")]
    selector: Option<Selector>,
    /// That policy's expireAfter, such as 21d
    #[arg(long, value_name = "DURATION", requires = "selector")]
    expire_after: Option<nodekeep_api::Duration>,
    /// The time to plan for, such as 2027-01-04T09:00:00+01:00 [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<Timestamp>,
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    text.parse().map_err(|_| "write a date, a time and an offset, such as 2027-01-04T09:00:00Z")
}

/// Policies and baselines that the user gave.
#[derive(Default)]
struct GivenObjects {
    policies: Vec<Custom<DisruptionPolicy>>,
    baselines: Vec<Custom<NodeBaseline>>,
}

/// No API server has checked it, so a misspelt field would otherwise pass for its default.
fn checked<K: CustomKind>(object: &Value) -> Result<Custom<K>, Fault> {
    let mut fields = object.as_object().into_iter().flatten().map(|(field, _)| field.as_str());
    if let Some(stray) = fields.find(|field| !["apiVersion", "kind", "metadata", "spec", "status"].contains(field)) {
        return Err(Fault::new("unknown field: it may belong under spec").under(&[stray]));
    }
    decode_strictly::<K::Spec>(object.get("spec").unwrap_or(&json!({}))).map_err(|fault| fault.under(&["spec"]))?;
    let custom: Custom<K> = decode(object)?;
    if custom.header.key.name.is_empty() { Err(Fault::new("it has no metadata.name")) } else { Ok(custom) }
}

/// As `kubectl apply` would: the status stays, and a cluster-scoped object has no namespace.
fn apply<K: CustomKind<Status: Clone>>(store: &mut Store<Custom<K>>, mut given: Custom<K>) {
    given.header.key.namespace = "".into();
    if let Some(known) = store.get(&given.header.key) {
        given.status = known.status.clone();
        given.status_error = known.status_error.clone();
        given.header.annotations = known.header.annotations.clone();
    }
    store.update(Update::Put(given), |_, _| ());
}

fn expression(Requirement { key, operator }: &Requirement) -> Value {
    let (operator, values) = match operator {
        Operator::In(values) => ("In", json!(values)),
        Operator::NotIn(values) => ("NotIn", json!(values)),
        Operator::Exists => ("Exists", json!([])),
        Operator::DoesNotExist => ("DoesNotExist", json!([])),
        Operator::GreaterThan(bound) => ("Gt", json!([bound.to_string()])),
        Operator::LessThan(bound) => ("Lt", json!([bound.to_string()])),
    };
    json!({"key": key, "operator": operator, "values": values})
}

impl Flags {
    /// The plan, with only the pools that were asked about, and what it was made from.
    pub(crate) fn plan(&self, source: &source::Flags, intent: PlanMode, focus: Option<&str>) -> Result<(Plan, World)> {
        source.check_stdin(&self.filename)?;
        let given = self.given()?;
        let asked: BTreeSet<_> = given.policies.iter().map(|policy| policy.header.key.name.to_string()).collect();
        let Snapshot { mut world, unreadable, .. } = source.open()?.load(Scope::WithPolicies)?;
        if self.selector.is_some() {
            world.policies = Store::default();
        }
        given.policies.into_iter().for_each(|policy| apply(&mut world.policies, policy));
        given.baselines.into_iter().for_each(|baseline| apply(&mut world.baselines, baseline));
        ensure!(
            world.policies.iter().next().is_some(),
            "there is no DisruptionPolicy: give one with -f, or try -l pool=workers --expire-after 21d"
        );

        let (pools, clock) =
            (world.compile_pools(), Clock { now: self.at.unwrap_or_else(Timestamp::now), skewed: false });
        let mut plan = disruption::plan(&world.scene(&pools, &unreadable, clock), intent, focus);
        plan.pools.retain(|name, _| asked.is_empty() || asked.contains(name));
        for (name, pool) in &plan.pools {
            for condition in [ConditionType::Ready, ConditionType::Unlimited, ConditionType::NoDomains]
                .map(|kind| pool.status.conditions.get(kind))
            {
                match condition.map(|condition| (condition.reason, &condition.message)) {
                    None | Some((Reason::Reconciled, _)) => {}
                    Some((Reason::InvalidSpec, fault)) if asked.contains(name) => {
                        bail!("DisruptionPolicy {name}: {fault}")
                    }
                    Some((_, message)) => warn(&format!("warning: DisruptionPolicy {name}: {message}")),
                }
            }
        }
        Ok((plan, world))
    }

    fn given(&self) -> Result<GivenObjects> {
        let mut given = GivenObjects::default();
        if let Some((selector, lifetime)) = self.selector.as_ref().zip(self.expire_after) {
            let selector =
                json!({"matchExpressions": selector.requirements().iter().map(expression).collect::<Value>()});
            let spec = json!({"nodeSelector": selector, "due": {"expireAfter": Period::After(lifetime)}});
            given.policies.push(serde_json::from_value(json!({"metadata": {"name": "preview"}, "spec": spec}))?);
        }
        for path in &self.filename {
            let count = given.policies.len() + given.baselines.len();

            with_input(path, |input| {
                read_objects(
                    input,
                    || reopen(path),
                    |object| {
                        if is_kind(object, &Kind::of::<DisruptionPolicy>()) {
                            given.policies.push(checked(object)?);
                        } else if is_kind(object, &Kind::of::<NodeBaseline>()) {
                            given.baselines.push(checked(object)?);
                        }
                        Ok(())
                    },
                )
            })?;
            let has_more = given.policies.len() + given.baselines.len() > count;
            ensure!(has_more, "{} holds no DisruptionPolicy or NodeBaseline", path.display());
        }
        Ok(given)
    }
}
