//! Runs the planner for `plan` and `why`, with the policies and the time that their flags give.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, bail, ensure};
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use nodekeep_api::{ConditionType, DisruptionPolicy, NodeBaseline, Period, Reason};
use nodekeep_client::{Custom, CustomKind, Kind};
use nodekeep_fleet::{Operator, Requirement, Selector, Store, Update};
use nodekeep_manifest::{FieldError, decode, decode_strictly, read_objects};
use nodekeep_policy::disruption::{self, Clock, Plan, PlanMode, PoolPlan};
use nodekeep_state::ClusterState;
use serde_json::{Value, json};

use crate::{
    manifests::{self, Recursion},
    output::warn,
    source::{self, Scope, Snapshot, is_kind, reopen, with_input},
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
    #[arg(long, value_name = "TIME", value_parser = |text: &str| time(text, Timestamp::now()))]
    at: Option<Timestamp>,
}

fn time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    const FORMS: &str = "write a time with its UTC offset, such as 2027-01-04T09:00:00Z, a date, such as 2027-01-04, \
                         or a time from now, such as +22d";
    if let Some(length) = text.strip_prefix('+') {
        let later = length.parse::<nodekeep_api::Duration>().map_err(|error| error.to_string())?.after(now);
        return if later == Timestamp::MAX {
            Err("that time is too far away: write a nearer one".into())
        } else {
            Ok(later)
        };
    }
    if let Ok(date) = Date::strptime("%Y-%m-%d", text)
        && date.to_string() == text
    {
        return date.to_zoned(TimeZone::UTC).map(|start| start.timestamp()).map_err(|_| FORMS.into());
    }
    text.parse().map_err(|_| FORMS.into())
}

/// The policies and baselines that the user gave in files or flags.
#[derive(Default)]
struct GivenObjects {
    policies: Vec<Custom<DisruptionPolicy>>,
    baselines: Vec<Custom<NodeBaseline>>,
}

/// Decodes an object from a file, and refuses unknown fields. No API server has validated the object, so a misspelt
/// field would otherwise be ignored and its default used.
fn decode_checked<K: CustomKind>(object: &Value) -> Result<Custom<K>, FieldError> {
    let mut fields = object.as_object().into_iter().flatten().map(|(field, _)| field.as_str());
    if let Some(unknown) = fields.find(|field| !["apiVersion", "kind", "metadata", "spec", "status"].contains(field)) {
        return Err(FieldError::new("unknown field: check whether it belongs under spec").under(&[unknown]));
    }
    decode_strictly::<K::Spec>(object.get("spec").unwrap_or(&json!({}))).map_err(|error| error.under(&["spec"]))?;
    let custom: Custom<K> = decode(object)?;
    if custom.header.key.name.is_empty() {
        return Err(FieldError::new("the object has no name: set metadata.name"));
    }
    Ok(custom)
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

/// Converts one requirement of a `-l` selector into an entry of `matchExpressions`.
fn match_expression(Requirement { key, operator }: &Requirement) -> Value {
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
        let Snapshot { mut state, unreadable, .. } = source.open()?.load(Scope::WithPolicies)?;
        if self.selector.is_some() {
            state.policies = Store::default();
        }
        given.policies.into_iter().for_each(|policy| apply(&mut state.policies, policy));
        given.baselines.into_iter().for_each(|baseline| apply(&mut state.baselines, baseline));
        ensure!(
            state.policies.iter().next().is_some(),
            "there is no DisruptionPolicy to preview: give one with -f, or try -l pool=workers --expire-after 21d"
        );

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
        let mut given = GivenObjects::default();
        if let Some((selector, lifetime)) = self.selector.as_ref().zip(self.expire_after) {
            let selector =
                json!({"matchExpressions": selector.requirements().iter().map(match_expression).collect::<Value>()});
            let spec = json!({"nodeSelector": selector, "due": {"expireAfter": Period::After(lifetime)}});
            given.policies.push(serde_json::from_value(json!({"metadata": {"name": "preview"}, "spec": spec}))?);
        }
        for path in &self.filename {
            let count = given.policies.len() + given.baselines.len();
            for file in manifests::files(std::slice::from_ref(path), self.recursion)? {
                with_input(&file, |input| read_objects(input, || reopen(&file), |object| given.add(object)))?;
            }
            let has_more = given.policies.len() + given.baselines.len() > count;
            ensure!(has_more, "{} contains no DisruptionPolicy or NodeBaseline", path.display());
        }
        Ok(given)
    }
}

impl GivenObjects {
    /// Adds `object` if it is a DisruptionPolicy or a NodeBaseline.
    fn add(&mut self, object: &Value) -> Result<(), FieldError> {
        if is_kind(object, &Kind::of::<DisruptionPolicy>()) {
            self.policies.push(decode_checked(object)?);
        } else if is_kind(object, &Kind::of::<NodeBaseline>()) {
            self.baselines.push(decode_checked(object)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_takes_a_time_a_date_or_a_time_from_now() {
        let now = "2027-01-01T10:00:00Z".parse().unwrap();
        for (text, expected) in [
            ("2027-01-04T09:00:00+01:00", "2027-01-04T08:00:00Z"),
            ("2027-01-04", "2027-01-04T00:00:00Z"),
            ("+22d", "2027-01-23T10:00:00Z"),
            ("+1h30m", "2027-01-01T11:30:00Z"),
        ] {
            assert_eq!(time(text, now).unwrap().to_string(), expected);
        }
        for unclear in ["2027-01-04T09:00:00", "04/01/2027", "27-01-04", "2027-02-30", "22d", "+22", "+9999999d", ""] {
            assert!(time(unclear, now).is_err(), "{unclear}");
        }
    }
}
