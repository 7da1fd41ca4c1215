//! The stand-in's XML.

use super::{Account, Form, Group, Instance, REGION, field};

/// Lists are cut into pages of this length, which is far shorter than AWS's.
const PAGE: usize = 20;

fn element(name: &str, content: impl std::fmt::Display) -> String {
    format!("<{name}>{content}</{name}>")
}

fn is_of_ec2(form: &Form) -> bool {
    field(form, "Version") == "2016-11-15"
}

fn result(action: &str, content: &str) -> (u16, String) {
    (200, element(&format!("{action}Response"), element(&format!("{action}Result"), content)))
}

pub(super) fn error(form: &Form, status: u16, code: &str) -> (u16, String) {
    let error = element("Error", element("Code", code) + &element("Message", "The stand-in says no."));
    (
        status,
        if is_of_ec2(form) { element("Response", element("Errors", error)) } else { element("ErrorResponse", error) },
    )
}

pub(super) fn termination() -> (u16, String) {
    result("TerminateInstanceInAutoScalingGroup", &element("Activity", element("StatusCode", "InProgress")))
}

pub(super) fn launch(id: Option<&String>) -> (u16, String) {
    let content = match id {
        Some(id) => {
            element("Instances", element("member", element("InstanceIds", element("member", id)))) + "<Errors/>"
        }
        None => element("Errors", element("member", element("ErrorCode", "InsufficientInstanceCapacity"))),
    };
    result("LaunchInstances", &content)
}

fn member(instance: &Instance) -> String {
    [
        element("InstanceId", &instance.id),
        element("InstanceType", "m7i.large"),
        element("AvailabilityZone", format!("{REGION}a")),
        element("LifecycleState", instance.state),
        element("ProtectedFromScaleIn", instance.is_protected),
        instance.more_xml.into(),
    ]
    .concat()
}

fn group(account: &Account, name: &str, group: &Group) -> String {
    let members = account.instances.iter().filter(|it| it.group == name && it.state != "Terminated");
    [
        element("AutoScalingGroupName", name),
        element("MinSize", group.min),
        element("MaxSize", group.max),
        element("DesiredCapacity", group.desired),
        element(
            "AvailabilityZones",
            group.zones.chars().map(|zone| element("member", format!("{REGION}{zone}"))).collect::<String>(),
        ),
        element("Instances", members.map(|it| element("member", member(it))).collect::<String>()),
        group.template_xml.clone(),
        group.more_xml.clone(),
    ]
    .concat()
}

fn reservation(instance: &Instance) -> String {
    let tag = |key: &str, value: &str| {
        element("item", element("key", format!("aws:ec2launchtemplate:{key}")) + &element("value", value))
    };
    let tags = instance.version.map(|version| tag("id", "lt-1") + &tag("version", &version.to_string()));
    // An instance keeps running for a while after Auto Scaling has begun its termination.
    let state = element("name", if instance.state == "Terminated" { "terminated" } else { "running" });
    let content = element("instanceId", &instance.id)
        + &element("instanceState", state)
        + &element("tagSet", tags.unwrap_or_default());
    element("instancesSet", element("item", content))
}

pub(super) fn read(account: &Account, form: &Form) -> (u16, String) {
    let is_named = |name: &String| form.values().any(|value| value == name);
    let instances = account.instances.iter().filter(|it| is_named(&it.id));
    let groups = account.groups.iter().filter(|(name, _)| is_named(name));
    let action = field(form, "Action");
    let (list, entries): (_, Vec<_>) = match action {
        "DescribeAutoScalingGroups" => {
            ("AutoScalingGroups", groups.map(|(name, it)| group(account, name, it)).collect())
        }
        "DescribeAutoScalingInstances" => {
            let members = instances.filter(|it| it.state != "Terminated" && !it.group.is_empty());
            (
                "AutoScalingInstances",
                members.map(|it| member(it) + &element("AutoScalingGroupName", &it.group)).collect(),
            )
        }
        "DescribeInstanceRefreshes" => {
            ("InstanceRefreshes", groups.flat_map(|(_, it)| &it.refreshes).map(|it| element("Status", it)).collect())
        }
        "DescribeLifecycleHooks" => {
            let hook = |_| element("LifecycleTransition", "autoscaling:EC2_INSTANCE_TERMINATING");
            ("LifecycleHooks", groups.filter(|(_, it)| it.has_hook).map(hook).collect())
        }
        "DescribeInstances" => ("reservationSet", instances.map(reservation).collect()),
        "DescribeLaunchTemplates" if is_named(&"lt-1".into()) => {
            let names = element("launchTemplateId", "lt-1") + &element("launchTemplateName", "workers");
            let (default, latest) = account.versions;
            (
                "launchTemplates",
                vec![names + &element("defaultVersionNumber", default) + &element("latestVersionNumber", latest)],
            )
        }
        "DescribeLaunchTemplates" => return error(form, 400, "InvalidLaunchTemplateId.NotFound"),
        _ => return error(form, 400, "InvalidAction"),
    };
    let (entry, token) = if is_of_ec2(form) { ("item", "nextToken") } else { ("member", "NextToken") };
    let start: usize = field(form, "NextToken").parse().unwrap_or(0);
    let mut content =
        element(list, entries.iter().skip(start).take(PAGE).map(|it| element(entry, it)).collect::<String>());
    if start + PAGE < entries.len() {
        content += &element(token, start + PAGE);
    }
    if is_of_ec2(form) { (200, element(&format!("{action}Response"), content)) } else { result(action, &content) }
}
