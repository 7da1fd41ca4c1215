//! Reads each group once in a period, and makes the reports on nodes from that.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use nodekeep_api::{AwsProvider, Machine};
use nodekeep_fleet::Text;
use nodekeep_policy::disruption::NodeReport;
use tokio::time::Instant;
use wildmatch::WildMatch;

use crate::{
    Aws, Error,
    client::Client,
    group::{GroupState, TemplateVersion},
    instance_id::InstanceId,
};

/// The steps that lead up to one cordon share the reads of this time.
const CHECK_MAX_AGE: Duration = Duration::from_secs(5);
/// While reads fail, the last ones stand for this many periods. What no policy has asked about for as long is forgotten.
const PERIODS_TO_KEEP: u32 = 5;

#[derive(Default)]
pub(crate) struct Reads {
    instances: BTreeMap<InstanceId, KnownInstance>,
    groups: BTreeMap<String, KnownGroup>,
}

struct KnownInstance {
    /// This is `None` if the instance is in no group.
    group: Option<String>,
    read_at: Instant,
    asked_at: Instant,
    origin: Origin,
}

#[derive(Clone, PartialEq)]
enum Origin {
    /// EC2 has not listed the instance yet.
    Unknown,
    WithoutTemplate,
    Template(TemplateVersion),
}

struct KnownGroup {
    /// This is `None` if the group has been deleted.
    state: Option<Arc<GroupState>>,
    read_at: Instant,
    /// Whether the group is known to have changed since it was read.
    has_changed: bool,
}

pub(crate) fn refusal_of_group(settings: &AwsProvider, id: &InstanceId, group: &str) -> Option<String> {
    let is_allowed = settings.auto_scaling_groups.iter().any(|pattern| WildMatch::new(pattern).matches(group));
    (!is_allowed)
        .then(|| format!("instance {id} is in Auto Scaling group {group}: add that to provider.aws.autoScalingGroups"))
}

pub(crate) fn in_no_group(id: &InstanceId) -> String {
    format!(
        "instance {id} is in no Auto Scaling group of this account: leave the node out of this policy, or delete it if its instance has gone"
    )
}

fn blocked(why: String) -> NodeReport {
    NodeReport { blocker: Some(why), ..NodeReport::default() }
}

impl Client {
    pub(crate) async fn group_state(&self, name: &str) -> Result<Option<GroupState>, Error> {
        let Some(group) = self.group(name).await? else { return Ok(None) };
        Ok(Some(GroupState {
            is_refreshing: self.is_refreshing(name).await?,
            has_termination_hook: group.rebalances() && self.has_termination_hook(name).await?,
            templates: self.templates(&group.template_choices()).await?,
            group,
        }))
    }
}

impl Reads {
    /// Reads what is older than `max_age` about these instances, and about those of their groups that `settings` allows.
    async fn refresh(
        &mut self,
        client: &Client,
        settings: &AwsProvider,
        ids: &[InstanceId],
        max_age: Duration,
    ) -> Result<(), Error> {
        self.find_groups(client, ids, max_age).await?;
        let mut names = BTreeSet::new();
        for id in ids {
            let group = self.instances.get(id).and_then(|known| known.group.as_ref());
            names.extend(group.filter(|group| refusal_of_group(settings, id, group).is_none()).cloned());
        }
        for name in names {
            if self.groups.get(&name).is_some_and(|known| !known.has_changed && known.read_at.elapsed() < max_age) {
                continue;
            }
            let state = client.group_state(&name).await?.map(Arc::new);
            let lacks_origin =
                |known: &KnownInstance| known.group.as_ref() == Some(&name) && known.origin == Origin::Unknown;
            let members: Vec<_> =
                self.instances.iter().filter(|(_, known)| lacks_origin(known)).map(|(id, _)| id.clone()).collect();
            for instance in client.instances(&members).await? {
                if let Some(known) = self.instances.get_mut(&instance.instance_id) {
                    known.origin = TemplateVersion::of(&instance).map_or(Origin::WithoutTemplate, Origin::Template);
                }
            }
            self.groups.insert(name, KnownGroup { state, read_at: Instant::now(), has_changed: false });
        }
        Ok(())
    }

    /// An instance is looked up once, and again only while it is in no group, or its group does not list it.
    async fn find_groups(&mut self, client: &Client, ids: &[InstanceId], max_age: Duration) -> Result<(), Error> {
        let is_settled = |id: &InstanceId, known: &KnownInstance| {
            let lists_it = |it: &KnownGroup| it.state.as_ref().is_some_and(|state| state.group.member(id).is_some());
            // A group that no policy allows is never read.
            known.group.as_ref().is_some_and(|name| self.groups.get(name).is_none_or(lists_it))
        };
        let needs_lookup = |id: &&InstanceId| {
            self.instances.get(id).is_none_or(|known| known.read_at.elapsed() >= max_age && !is_settled(id, known))
        };
        let unknown: Vec<_> = ids.iter().filter(needs_lookup).cloned().collect();
        let groups: BTreeMap<_, _> =
            client.members(&unknown).await?.into_iter().map(|it| (it.instance_id, it.group)).collect();
        let now = Instant::now();
        for id in unknown {
            let group = groups.get(&id).cloned();
            group.iter().for_each(|name| self.note_change(name));
            self.instances.insert(id, KnownInstance { group, read_at: now, asked_at: now, origin: Origin::Unknown });
        }
        Ok(())
    }

    pub(crate) fn note_change(&mut self, group: &str) {
        if let Some(known) = self.groups.get_mut(group) {
            known.has_changed = true;
        }
    }

    /// Returns `None` if the reads so far do not tell.
    fn report(&self, settings: &AwsProvider, id: &InstanceId) -> Option<NodeReport> {
        let known = self.instances.get(id)?;
        let Some(group) = &known.group else { return Some(blocked(in_no_group(id))) };
        if let Some(why) = refusal_of_group(settings, id, group) {
            return Some(blocked(why));
        }
        let state = self.groups.get(group)?.state.as_ref()?;
        let launched_from = match &known.origin {
            Origin::Unknown => return None,
            Origin::WithoutTemplate => None,
            Origin::Template(template) => Some(template),
        };
        Some(state.report(state.group.member(id)?, launched_from))
    }

    fn forget_older_than(&mut self, age: Duration, asked: &[InstanceId]) {
        for id in asked {
            self.instances.entry(id.clone()).and_modify(|known| known.asked_at = Instant::now());
        }
        self.instances.retain(|_, known| known.asked_at.elapsed() < age);
        self.groups.retain(|_, known| known.read_at.elapsed() < age);
    }
}

impl Aws {
    /// Reports on each node, from reads that are at most a period old. A node has no report until its instance has been read.
    pub async fn inspect(
        &self,
        settings: &AwsProvider,
        machines: &[Machine],
    ) -> Result<BTreeMap<Text, NodeReport>, Error> {
        let (client, period) = (self.client()?, self.flags.aws_poll_period);
        let parsed: Vec<_> =
            machines.iter().map(|machine| InstanceId::of(&machine.provider_id, &client.region)).collect();
        let ids: Vec<_> = parsed.iter().flatten().cloned().collect();
        // The cause is then in the policy or in the region, and not in one node.
        if let (Some(Err(why)), true) = (parsed.first(), ids.is_empty()) {
            return Err(Error::Misconfigured(format!(
                "no node of the policy is an instance that the controller can reach: {why}"
            )));
        }
        let mut reads = self.reads.lock().await;
        let result = reads.refresh(client, settings, &ids, period).await;
        reads.forget_older_than(period.saturating_mul(PERIODS_TO_KEEP), &ids);
        let report = |(machine, id): (&Machine, Result<InstanceId, String>)| {
            Some((
                Text::from(&machine.node),
                id.map_or_else(|why| Some(blocked(why)), |id| reads.report(settings, &id))?,
            ))
        };
        let mut reports: BTreeMap<_, _> = machines.iter().zip(parsed).filter_map(report).collect();
        // Each start reads its group again, so earlier reads may stand through a passing error.
        if let Err(error) = result
            && !(error.may_pass() && reports.values().any(|report| report.group.is_some()))
        {
            return Err(error);
        }
        NodeReport::share_rollouts(reports.values_mut());
        Ok(reports)
    }

    /// Reports on one node, from reads that are at most a few seconds old.
    pub async fn check(&self, settings: &AwsProvider, machine: &Machine) -> Result<NodeReport, Error> {
        let client = self.client()?;
        let id = match InstanceId::of(&machine.provider_id, &client.region) {
            Ok(id) => id,
            Err(why) => return Ok(blocked(why)),
        };
        let mut reads = self.reads.lock().await;
        reads
            .refresh(client, settings, std::slice::from_ref(&id), CHECK_MAX_AGE.min(self.flags.aws_poll_period))
            .await?;
        Ok(reads
            .report(settings, &id)
            .unwrap_or_else(|| blocked(format!("AWS does not list instance {id} in its group"))))
    }
}
