//! What an Auto Scaling group allows, and which of its instances have drifted.

use nodekeep_policy::disruption::NodeReport;

use crate::{
    api::{Group, Instance, Member, Template, TemplateChoice},
    instance_id::InstanceId,
};

/// EKS puts this tag on the groups of its managed node groups.
const OWNED_BY_EKS: &str = "eks:nodegroup-name";

/// One version of one launch template.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TemplateVersion {
    id: String,
    version: String,
}

impl TemplateVersion {
    /// What the instance was launched from. EC2 sets these tags at the launch, and nobody can change them.
    pub(crate) fn of(instance: &Instance) -> Option<Self> {
        let tag = |key| instance.tag_set.value(key).map(String::from);
        Some(Self { id: tag("aws:ec2launchtemplate:id")?, version: tag("aws:ec2launchtemplate:version")? })
    }
}

/// A group, with everything else that has been read about it.
pub(crate) struct GroupState {
    pub(crate) group: Group,
    pub(crate) is_refreshing: bool,
    /// This is only read for a group that [rebalances](Group::rebalances).
    pub(crate) has_termination_hook: bool,
    pub(crate) templates: Vec<Template>,
}

impl Group {
    fn is_suspended(&self, process: &str) -> bool {
        self.suspended_processes.items.iter().any(|it| it.process_name == process)
    }

    /// Whether the group terminates instances by itself once its zones are uneven.
    pub(crate) fn rebalances(&self) -> bool {
        self.availability_zones.items.len() > 1 && !self.is_suspended("AZRebalance")
    }

    pub(crate) fn member(&self, id: &InstanceId) -> Option<&Member> {
        self.instances.items.iter().find(|member| member.instance_id == *id)
    }

    /// Whether the group has more instances than it wants, and so is about to terminate one of its own choice.
    pub(crate) fn is_over_its_size(&self) -> bool {
        self.instances.items.iter().filter(|it| it.is_in_service()).count() > self.desired_capacity as usize
    }

    fn main_template(&self) -> Option<&TemplateChoice> {
        self.launch_template.as_ref().or(self
            .mixed_instances_policy
            .launch_template
            .launch_template_specification
            .as_ref())
    }

    pub(crate) fn template_choices(&self) -> Vec<&TemplateChoice> {
        let overrides = self.mixed_instances_policy.launch_template.overrides.items.iter();
        self.main_template()
            .into_iter()
            .chain(overrides.filter_map(|it| it.launch_template_specification.as_ref()))
            .collect()
    }

    /// The templates that the group may launch an instance of this type from.
    fn templates_for(&self, instance_type: &str) -> Vec<&TemplateChoice> {
        let overrides = self.mixed_instances_policy.launch_template.overrides.items.iter();
        let matching = overrides.filter(|it| it.instance_type == instance_type || it.instance_type.is_empty());
        let own: Vec<_> =
            matching.filter_map(|it| it.launch_template_specification.as_ref().or(self.main_template())).collect();
        if own.is_empty() { self.main_template().into_iter().collect() } else { own }
    }
}

impl GroupState {
    /// `launched_from` is `None` if the instance has no launch template.
    pub(crate) fn report(&self, member: &Member, launched_from: Option<&TemplateVersion>) -> NodeReport {
        let Group { name, max_size, desired_capacity, .. } = &self.group;
        let refresh =
            format!("Auto Scaling group {name} has an instance refresh in progress: let it end, or cancel it");
        NodeReport {
            drift: self.drift(member, launched_from),
            group: Some(format!("Auto Scaling group {name}")),
            rollout: self.is_refreshing.then_some(refresh),
            blocker: self.group_blocker().or_else(|| instance_blocker(member)),
            shrink_blocker: self.size_blocker(member).or_else(|| self.rebalance_blocker()),
            surge_blocker: self.surge_blocker(),
            surge_room: Some(max_size.saturating_sub(*desired_capacity) as usize),
            warning: self.warning(),
        }
    }

    fn resolve(&self, choice: &TemplateChoice) -> Option<TemplateVersion> {
        let template = self.templates.iter().find(|it| match choice.launch_template_id.as_str() {
            "" => it.launch_template_name == choice.launch_template_name,
            id => it.launch_template_id == id,
        })?;
        let version = match choice.version.as_str() {
            "$Latest" => template.latest_version_number.to_string(),
            "$Default" | "" => template.default_version_number.to_string(),
            number => number.into(),
        };
        Some(TemplateVersion { id: template.launch_template_id.clone(), version })
    }

    fn drift(&self, member: &Member, launched_from: Option<&TemplateVersion>) -> Option<String> {
        let group = &self.group;
        if group.tags.value(OWNED_BY_EKS).is_some() {
            return None;
        }
        let of_template = |it: &TemplateVersion| format!("version {} of launch template {}", it.version, it.id);
        let of_configuration = |name: &str| (!name.is_empty()).then(|| format!("launch configuration {name}"));
        let has = launched_from.map(of_template).or_else(|| of_configuration(&member.launch_configuration_name))?;
        let choices = group.templates_for(&member.instance_type).into_iter();
        let mut wanted: Vec<_> =
            choices.map(|choice| self.resolve(choice).as_ref().map(of_template)).collect::<Option<_>>()?;
        wanted.extend(of_configuration(&group.launch_configuration_name));
        let first = wanted.first().filter(|_| !wanted.contains(&has))?;
        Some(format!("instance {} has {has}, and its group {} launches {first}", member.instance_id, group.name))
    }

    fn group_blocker(&self) -> Option<String> {
        let group = &self.group;
        let why = if !group.status.is_empty() {
            "is being deleted".into()
        } else if let Some(operator) = &group.operator {
            format!("is managed by {}: leave its nodes out of this policy", operator.principal)
        } else if let Some(process) = ["Launch", "Terminate"].into_iter().find(|it| group.is_suspended(it)) {
            format!("has the process {process} suspended: resume it")
        } else if group.template_choices().iter().any(|choice| self.resolve(choice).is_none()) {
            "has a launch template that does not exist, so it could launch no replacement: give it another".into()
        } else {
            return None;
        };
        Some(format!("Auto Scaling group {} {why}", group.name))
    }

    pub(crate) fn size_blocker(&self, member: &Member) -> Option<String> {
        let Group { name, min_size, desired_capacity, .. } = &self.group;
        let would_be_under = desired_capacity.checked_sub(member.weighted_capacity.unwrap_or(1)) < Some(*min_size);
        would_be_under.then(|| {
            format!("Auto Scaling group {name} is at its minimum size of {min_size}: lower that to let it shrink")
        })
    }

    fn rebalance_blocker(&self) -> Option<String> {
        (self.group.rebalances() && !self.has_termination_hook).then(|| {
            format!(
                "Auto Scaling group {} would terminate undrained nodes once its zones are uneven: suspend its process \
                 AZRebalance, or add a termination hook that drains",
                self.group.name
            )
        })
    }

    fn surge_blocker(&self) -> Option<String> {
        let group = &self.group;
        let mixed = &group.mixed_instances_policy;
        let on_demand = &mixed.instances_distribution;
        let is_one_market = match on_demand.on_demand_percentage_above_base_capacity {
            None | Some(100) => true,
            Some(percentage) => percentage == 0 && on_demand.on_demand_base_capacity.unwrap_or(0) == 0,
        };
        let has_weights = mixed
            .launch_template
            .overrides
            .items
            .iter()
            .any(|it| it.weighted_capacity.is_some_and(|weight| weight != 1))
            || group.desired_capacity_type.as_deref().is_some_and(|unit| unit != "units");
        let obstacles = [
            (!group.launch_configuration_name.is_empty(), "a launch configuration"),
            (!is_one_market, "both Spot and On-Demand instances"),
            (group.warm_pool_configuration.is_some(), "a warm pool"),
            (has_weights, "instance weights"),
        ];
        let (_, obstacle) = obstacles.into_iter().find(|(applies, _)| *applies)?;
        Some(format!(
            "Auto Scaling group {} cannot surge, because it has {obstacle}: set provider.aws.surge to false",
            group.name
        ))
    }

    fn warning(&self) -> Option<String> {
        let group = &self.group;
        let settings = [
            (group.max_instance_lifetime > Some(0), "MaxInstanceLifetime"),
            (group.capacity_rebalance == Some(true), "CapacityRebalance"),
        ];
        let (_, setting) = settings.into_iter().find(|(is_set, _)| *is_set)?;
        Some(format!(
            "Auto Scaling group {} has {setting}, which terminates nodes outside this policy's budgets: switch it off, or \
             have a termination hook drain them",
            group.name
        ))
    }
}

fn instance_blocker(member: &Member) -> Option<String> {
    let Member { instance_id, lifecycle_state, .. } = member;
    if !member.is_in_service() {
        return Some(format!(
            "instance {instance_id} is {lifecycle_state}: wait until it is InService, or put it back into service"
        ));
    }
    member
        .protected_from_scale_in
        .then(|| format!("instance {instance_id} is protected from scale-in: remove that protection to let it go"))
}
