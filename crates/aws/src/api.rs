//! The reads that we make, and the fields that we take from their replies. Each read follows every page.
//!
//! The list in a reply is a required field, so that a reply of another kind never reads as an empty list.

use std::{fmt::Display, str::FromStr};

use serde::{Deserialize, Deserializer, de::DeserializeOwned};

use crate::{
    Error,
    client::{
        Call, Client,
        Service::{AutoScaling, Ec2},
    },
    instance_id::InstanceId,
};

/// A read is given up after this many pages, in case they never end.
const MAX_PAGES: usize = 100;

/// Auto Scaling calls the entries of a list `member`, and EC2 calls them `item`.
#[derive(Clone, Deserialize)]
pub(crate) struct List<T> {
    #[serde(default = "Vec::new", rename = "member", alias = "item")]
    pub(crate) items: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new() }
    }
}

/// Reads an element that may be empty, as those in the samples of AWS's API reference are.
fn unless_empty<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<Option<T>, D::Error> {
    let text = String::deserialize(deserializer)?;
    Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose().map_err(serde::de::Error::custom)
}

/// Reads a structure that counts as absent if it is empty.
fn unless_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default + PartialEq>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Ok(Some(T::deserialize(deserializer)?).filter(|value| *value != T::default()))
}

/// One page of a list.
#[derive(Deserialize)]
struct Page<T> {
    #[serde(
        rename = "AutoScalingGroups",
        alias = "AutoScalingInstances",
        alias = "InstanceRefreshes",
        alias = "LifecycleHooks",
        alias = "reservationSet",
        alias = "launchTemplates"
    )]
    list: List<T>,
    #[serde(default, rename = "NextToken", alias = "nextToken")]
    next_token: String,
}

/// Auto Scaling wraps each result in an element that is named after the call.
#[derive(Deserialize)]
pub(crate) struct Wrapped<T> {
    #[serde(
        rename = "DescribeAutoScalingGroupsResult",
        alias = "DescribeAutoScalingInstancesResult",
        alias = "DescribeInstanceRefreshesResult",
        alias = "DescribeLifecycleHooksResult",
        alias = "LaunchInstancesResult",
        alias = "TerminateInstanceInAutoScalingGroupResult"
    )]
    pub(crate) result: T,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Group {
    #[serde(rename = "AutoScalingGroupName")]
    pub(crate) name: String,
    pub(crate) min_size: u32,
    pub(crate) max_size: u32,
    pub(crate) desired_capacity: u32,
    /// What the three sizes count. It is `units`, or absent, if they count instances.
    #[serde(default, deserialize_with = "unless_empty")]
    pub(crate) desired_capacity_type: Option<String>,
    #[serde(default)]
    pub(crate) availability_zones: List<String>,
    #[serde(default)]
    pub(crate) launch_configuration_name: String,
    #[serde(default, deserialize_with = "unless_default")]
    pub(crate) launch_template: Option<TemplateChoice>,
    #[serde(default)]
    pub(crate) mixed_instances_policy: MixedInstances,
    #[serde(default)]
    pub(crate) instances: List<Member>,
    #[serde(default)]
    pub(crate) suspended_processes: List<SuspendedProcess>,
    #[serde(default)]
    pub(crate) tags: List<Tag>,
    /// This is set only while the group is being deleted.
    #[serde(default)]
    pub(crate) status: String,
    #[serde(default, deserialize_with = "unless_empty")]
    pub(crate) max_instance_lifetime: Option<u32>,
    #[serde(default, deserialize_with = "unless_empty")]
    pub(crate) capacity_rebalance: Option<bool>,
    #[serde(default, deserialize_with = "unless_default")]
    pub(crate) warm_pool_configuration: Option<WarmPool>,
    #[serde(default, deserialize_with = "unless_default")]
    pub(crate) operator: Option<Operator>,
}

/// An element of which only the presence matters.
#[derive(Clone, Deserialize)]
pub(crate) struct Present {}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct WarmPool {
    min_size: String,
    pool_state: String,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Operator {
    pub(crate) principal: String,
}

/// A launch template, and the version of it that a group launches.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct TemplateChoice {
    pub(crate) launch_template_id: String,
    pub(crate) launch_template_name: String,
    /// A number, `$Latest` or `$Default`. An empty version means `$Default`.
    pub(crate) version: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct MixedInstances {
    pub(crate) launch_template: MixedTemplate,
    pub(crate) instances_distribution: Distribution,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct MixedTemplate {
    #[serde(default, deserialize_with = "unless_default")]
    pub(crate) launch_template_specification: Option<TemplateChoice>,
    pub(crate) overrides: List<Override>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Override {
    /// This is empty if the override selects types by their attributes.
    pub(crate) instance_type: String,
    #[serde(default, deserialize_with = "unless_empty")]
    pub(crate) weighted_capacity: Option<u32>,
    #[serde(default, deserialize_with = "unless_default")]
    pub(crate) launch_template_specification: Option<TemplateChoice>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Distribution {
    #[serde(default, deserialize_with = "unless_empty")]
    pub(crate) on_demand_base_capacity: Option<u32>,
    #[serde(default, deserialize_with = "unless_empty")]
    pub(crate) on_demand_percentage_above_base_capacity: Option<u32>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct SuspendedProcess {
    pub(crate) process_name: String,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Tag {
    #[serde(rename = "Key", alias = "key")]
    key: String,
    #[serde(default, rename = "Value", alias = "value")]
    value: String,
}

impl List<Tag> {
    pub(crate) fn value(&self, key: &str) -> Option<&str> {
        self.items.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }
}

/// An instance as Auto Scaling knows it.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Member {
    pub(crate) instance_id: InstanceId,
    /// This is empty in a group's own list of instances.
    #[serde(default, rename = "AutoScalingGroupName")]
    pub(crate) group: String,
    #[serde(default)]
    pub(crate) instance_type: String,
    pub(crate) availability_zone: String,
    pub(crate) lifecycle_state: String,
    #[serde(default)]
    pub(crate) launch_configuration_name: String,
    pub(crate) protected_from_scale_in: bool,
    #[serde(default, deserialize_with = "unless_empty")]
    pub(crate) weighted_capacity: Option<u32>,
}

impl Member {
    pub(crate) fn is_in_service(&self) -> bool {
        self.lifecycle_state == "InService"
    }

    pub(crate) fn is_starting(&self) -> bool {
        self.lifecycle_state.starts_with("Pending")
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.lifecycle_state.starts_with("Terminat")
    }
}

/// An instance as EC2 knows it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    pub(crate) instance_id: InstanceId,
    pub(crate) instance_state: InstanceState,
    #[serde(default)]
    pub(crate) tag_set: List<Tag>,
}

#[derive(Deserialize)]
pub(crate) struct InstanceState {
    pub(crate) name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    instances_set: List<Instance>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Template {
    pub(crate) launch_template_id: String,
    pub(crate) launch_template_name: String,
    pub(crate) default_version_number: u64,
    pub(crate) latest_version_number: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refresh {
    status: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Hook {
    lifecycle_transition: String,
}

impl Client {
    async fn pages<Reply: DeserializeOwned, T>(
        &self,
        call: Call,
        page_of: fn(Reply) -> Page<T>,
    ) -> Result<Vec<T>, Error> {
        let (mut all, mut next) = (Vec::new(), call.clone());
        for _ in 0..MAX_PAGES {
            let page = page_of(self.read(&next).await?);
            all.extend(page.list.items);
            if page.next_token.is_empty() {
                return Ok(all);
            }
            next = call.clone().with("NextToken", &page.next_token);
        }
        Err(Error::Unanswered(format!("AWS has sent more than {MAX_PAGES} pages of one list")))
    }

    async fn auto_scaling_pages<T: DeserializeOwned>(&self, call: Call) -> Result<Vec<T>, Error> {
        self.pages(call, |reply: Wrapped<Page<T>>| reply.result).await
    }

    /// Returns those of the instances that are in a group.
    pub(crate) async fn members(&self, ids: &[InstanceId]) -> Result<Vec<Member>, Error> {
        let mut members = Vec::new();
        for ids in ids.chunks(50) {
            let call = Call::new(AutoScaling, "DescribeAutoScalingInstances").with_list("InstanceIds.member", ids);
            members.extend(
                self.auto_scaling_pages::<Member>(call).await?.into_iter().filter(|it| ids.contains(&it.instance_id)),
            );
        }
        Ok(members)
    }

    pub(crate) async fn group(&self, name: &str) -> Result<Option<Group>, Error> {
        let call =
            Call::new(AutoScaling, "DescribeAutoScalingGroups").with_list("AutoScalingGroupNames.member", &[name]);
        Ok(self.auto_scaling_pages::<Group>(call).await?.into_iter().find(|group| group.name == name))
    }

    pub(crate) async fn is_refreshing(&self, group: &str) -> Result<bool, Error> {
        const ENDED: [&str; 5] = ["Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful"];
        let call = Call::new(AutoScaling, "DescribeInstanceRefreshes")
            .with("AutoScalingGroupName", group)
            .with("MaxRecords", &100);
        Ok(self
            .auto_scaling_pages::<Refresh>(call)
            .await?
            .iter()
            .any(|refresh| !ENDED.contains(&refresh.status.as_str())))
    }

    pub(crate) async fn has_termination_hook(&self, group: &str) -> Result<bool, Error> {
        let call = Call::new(AutoScaling, "DescribeLifecycleHooks").with("AutoScalingGroupName", group);
        let hooks = self.auto_scaling_pages::<Hook>(call).await?;
        Ok(hooks.iter().any(|hook| hook.lifecycle_transition == "autoscaling:EC2_INSTANCE_TERMINATING"))
    }

    /// Returns those of the instances that EC2 knows. A filter is used, since one unknown ID would fail a call by IDs.
    pub(crate) async fn instances(&self, ids: &[InstanceId]) -> Result<Vec<Instance>, Error> {
        let mut instances = Vec::new();
        for ids in ids.chunks(200) {
            let call = Call::new(Ec2, "DescribeInstances")
                .with("Filter.1.Name", "instance-id")
                .with_list("Filter.1.Value", ids);
            let reservations: Vec<Reservation> = self.pages(call.with("MaxResults", &200), |page| page).await?;
            instances.extend(
                reservations
                    .into_iter()
                    .flat_map(|it| it.instances_set.items)
                    .filter(|it| ids.contains(&it.instance_id)),
            );
        }
        Ok(instances)
    }

    /// Returns those of the launch templates that exist.
    pub(crate) async fn templates(&self, choices: &[&TemplateChoice]) -> Result<Vec<Template>, Error> {
        let (by_name, by_id): (Vec<&TemplateChoice>, Vec<_>) =
            choices.iter().partition(|it| it.launch_template_id.is_empty());
        let ids: Vec<_> = by_id.iter().map(|it| &it.launch_template_id).collect();
        let names: Vec<_> = by_name.iter().map(|it| &it.launch_template_name).collect();
        let mut templates = Vec::new();
        for (parameter, mut values) in [("LaunchTemplateId", ids), ("LaunchTemplateName", names)] {
            values.sort();
            values.dedup();
            if values.is_empty() {
                continue;
            }
            match self.pages(Call::new(Ec2, "DescribeLaunchTemplates").with_list(parameter, &values), |page| page).await
            {
                Ok(found) => templates.extend(found),
                // A template has been deleted, which the group's report says.
                Err(Error::NoSuchTemplate) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(templates)
    }
}
