//! Drift, refusals, and how often AWS is read.

use nodekeep_api::DueReason;
use nodekeep_testkit::aws::template_xml;
use tokio::time::advance;

use super::*;

fn mixed(overrides: &str, distribution: &str) -> String {
    let template = template_xml("LaunchTemplateSpecification", "1");
    format!(
        "<MixedInstancesPolicy><LaunchTemplate>{template}<Overrides>{overrides}</Overrides></LaunchTemplate>\
         <InstancesDistribution>{distribution}</InstancesDistribution></MixedInstancesPolicy>"
    )
}

fn suspended(process: &str) -> String {
    format!("<SuspendedProcesses><member><ProcessName>{process}</ProcessName></member></SuspendedProcesses>")
}

const CONFIGURATION: &str = "<LaunchConfigurationName>old</LaunchConfigurationName>";

#[tokio::test(start_paused = true)]
async fn drift_compares_the_launched_version_with_the_resolved_one() {
    let of_type = |kind: &str| {
        format!(
            "<member><InstanceType>{kind}</InstanceType>{}</member>",
            template_xml("LaunchTemplateSpecification", "$Latest")
        )
    };
    let plain = |version| template_xml("LaunchTemplate", version);
    // The instance has version 1. The default is 2, and the latest 3.
    for (template, wanted) in [
        (plain("1"), None),
        (plain("$Latest"), Some("version 3 of launch template lt-1")),
        (plain("$Default"), Some("version 2 of launch template lt-1")),
        (plain(""), Some("version 2 of launch template lt-1")),
        (mixed(&of_type("c7i.large"), ""), None),
        (mixed(&of_type("m7i.large"), ""), Some("version 3 of launch template lt-1")),
        (CONFIGURATION.into(), Some("launch configuration old")),
    ] {
        let scene = Scene::new(1);
        scene.cloud().account.versions = (2, 3);
        scene.change(|group, _| group.template_xml.clone_from(&template));
        let expected = wanted.map(|it| {
            format!("instance i-00000000 has version 1 of launch template lt-1, and its group workers launches {it}")
        });
        assert_eq!(scene.report().await.drift, expected, "{template}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_of_eks_or_of_unknown_origin_has_not_drifted() {
    type Change = fn(&mut Group, &mut Instance);
    let changes: [(Change, bool); 4] = [
        (
            |group, _| {
                group.more_xml = "<Tags><member><Key>eks:nodegroup-name</Key><Value>a</Value></member></Tags>".into()
            },
            false,
        ),
        (|_, instance| instance.version = None, false),
        (|_, instance| (instance.version, instance.more_xml) = (None, CONFIGURATION), true),
        (|_, _| (), true),
    ];
    for (change, has_drifted) in changes {
        let scene = Scene::new(1);
        scene.cloud().account.versions = (2, 2);
        scene.change(change);
        assert_eq!(scene.report().await.drift.is_some(), has_drifted);
    }
}

#[tokio::test(start_paused = true)]
async fn each_refusal_blocks_what_it_should_and_says_what_to_change() {
    type Change = fn(&mut Group, &mut Instance);
    type Field = fn(&NodeReport) -> Option<&str>;
    let replace: Field = |report| report.objection(DueReason::Expired);
    let shrink: Field = |report| report.shrink_blocker.as_deref();
    let surge: Field = |report| report.surge_blocker.as_deref();
    let warning: Field = |report| report.warning.as_deref();
    let cases: &[(Change, Field, Option<&str>)] = &[
        (|group, _| group.refreshes = vec!["Successful", "Cancelled"], replace, None),
        (|group, _| group.refreshes = [vec!["Failed"; 30], vec!["Baking"]].concat(), replace, Some("instance refresh")),
        (|group, _| group.more_xml = suspended("Launch"), replace, Some("Launch suspended: resume it")),
        (|group, _| group.more_xml = suspended("Terminate"), replace, Some("Terminate suspended")),
        (
            |group, _| group.more_xml = "<Operator><Principal>eks.amazonaws.com</Principal></Operator>".into(),
            replace,
            Some("managed by eks"),
        ),
        (|group, _| group.more_xml = "<Status>Delete in progress</Status>".into(), replace, Some("being deleted")),
        (|group, _| group.template_xml = group.template_xml.replace("lt-1", "lt-2"), replace, Some("does not exist")),
        (|_, instance| instance.state = "Standby", replace, Some("is Standby")),
        (|_, instance| instance.is_protected = true, replace, Some("protected from scale-in")),
        (|_, instance| instance.group.clear(), replace, Some("in no Auto Scaling group")),
        (|group, _| group.min = 2, shrink, Some("minimum size of 2")),
        (|_, instance| instance.more_xml = "<WeightedCapacity>2</WeightedCapacity>", shrink, Some("minimum size of 1")),
        (|group, _| group.zones = "ab", shrink, Some("AZRebalance")),
        (|group, _| group.zones = "ab", replace, None),
        (|group, _| (group.zones, group.has_hook) = ("ab", true), shrink, None),
        (|group, _| (group.zones, group.more_xml) = ("ab", suspended("AZRebalance")), shrink, None),
        (|group, _| group.template_xml = CONFIGURATION.into(), surge, Some("a launch configuration")),
        (
            |group, _| group.more_xml = "<WarmPoolConfiguration><MinSize>1</MinSize></WarmPoolConfiguration>".into(),
            surge,
            Some("a warm pool"),
        ),
        (
            |group, _| group.template_xml = mixed("<member><WeightedCapacity>4</WeightedCapacity></member>", ""),
            surge,
            Some("weights"),
        ),
        (|group, _| group.template_xml = mixed("", &on_demand(50)), surge, Some("both Spot and On-Demand")),
        (|group, _| group.template_xml = mixed("", &on_demand(0)), surge, None),
        (
            |group, _| group.more_xml = "<MaxInstanceLifetime>86400</MaxInstanceLifetime>".into(),
            warning,
            Some("MaxInstanceLifetime"),
        ),
        (
            |group, _| group.more_xml = "<CapacityRebalance>true</CapacityRebalance>".into(),
            warning,
            Some("CapacityRebalance"),
        ),
    ];
    fn on_demand(percentage: u32) -> String {
        format!("<OnDemandPercentageAboveBaseCapacity>{percentage}</OnDemandPercentageAboveBaseCapacity>")
    }
    for (change, field, expected) in cases {
        let scene = Scene::new(2);
        scene.change(change);
        let report = scene.report().await;
        match (field(&report), expected) {
            (Some(found), Some(expected)) if found.contains(expected) => {}
            (found, _) => assert_eq!(found, *expected),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_cannot_name_an_instance_outside_the_allowed_groups() {
    let scene = Scene::new(1);
    scene.cloud().add_group("database", 1);
    for (provider_id, expected) in [
        ("aws:///eu-west-1a/i-00000001", "group database: add that to provider.aws.autoScalingGroups"),
        ("aws:///us-east-1a/i-00000000", "correct that region"),
        ("aws:///eu-west-1a/i-00000000&Action=x", "is not of the form"),
        ("aws:///eu-west-1a/fargate/i-00000000", "is not of the form"),
        ("", "is not of the form"),
    ] {
        let machine = Machine { provider_id: provider_id.into(), ..Machine::default() };
        let blocker = scene.aws.check(&scene.settings, &machine).await.unwrap().blocker.unwrap();
        assert!(blocker.contains(expected), "{blocker}");
        let request = |operation| ProviderRequest { machine: machine.clone(), ..scene.request(operation) };
        scene.aws.terminate(&scene.settings, &request(Operation::Replace)).await;
        scene.aws.launch(&scene.settings, &request(Operation::Add)).await;
    }
    assert!(scene.cloud().effects.is_empty());
    assert!(scene.cloud().traffic.iter().all(|(request, _)| !request.contains("database")));
}

#[tokio::test(start_paused = true)]
async fn a_group_at_rest_costs_four_calls_a_minute_whatever_its_size() {
    let scene = Scene::new(500);
    scene.change(|group, _| group.zones = "abc");
    assert_eq!(scene.inspect().await.unwrap().len(), 500);
    scene.cloud().traffic.clear();
    for _ in 0..120 {
        advance(Duration::from_secs(5)).await;
        assert_eq!(scene.inspect().await.unwrap().len(), 500);
    }
    assert_eq!(scene.cloud().traffic.len(), 40);

    // A new instance is read at once, together with the version that it may have.
    scene.cloud().account.versions = (1, 2);
    scene.change(|group, _| group.desired += 1);
    scene.cloud().settle();
    assert_eq!(scene.inspect().await.unwrap().iter().filter(|report| report.drift.is_some()).count(), 500);
    assert_eq!(scene.inspect().await.unwrap().len(), 501);
}

#[tokio::test(start_paused = true)]
async fn failing_reads_back_off_and_mean_neither_gone_nor_drifted() {
    for mishap in [
        Mishap::Error(400, "Throttling"),
        Mishap::Error(500, "InternalFailure"),
        Mishap::Error(200, "NotAList"),
        Mishap::LostReply,
    ] {
        let scene = Scene::new(1);
        let before = scene.inspect().await;
        (0..100).for_each(|_| scene.strike("DescribeAutoScalingGroups", mishap));
        for _ in 0..58 {
            advance(Duration::from_secs(5)).await;
            assert_eq!(scene.inspect().await, before);
        }
        assert!(scene.cloud().mishaps.len() >= 90, "{}", scene.cloud().mishaps.len());
        assert!(scene.aws.check(&scene.settings, &scene.machines()[0]).await.unwrap_err().may_pass());
        advance(MINUTE).await;
        assert!(scene.inspect().await.is_err(), "reads that are five minutes old still stand");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_is_named_and_is_never_taken_for_an_empty_answer() {
    for (action, code, permission) in [
        ("DescribeInstanceRefreshes", "AccessDenied", "autoscaling:DescribeInstanceRefreshes"),
        ("DescribeLaunchTemplates", "UnauthorizedOperation", "ec2:DescribeLaunchTemplates"),
    ] {
        let scene = Scene::new(1);
        scene.strike(action, Mishap::Error(403, code));
        assert!(scene.inspect().await.unwrap_err().to_string().contains(permission));
    }
}

#[tokio::test(start_paused = true)]
async fn empty_elements_count_as_absent() {
    let scene = Scene::new(2);
    let plain = scene.report().await;
    scene.change(|group, instance| {
        let empty = [
            "MaxInstanceLifetime",
            "CapacityRebalance",
            "WarmPoolConfiguration",
            "DesiredCapacityType",
            "Operator",
            "MixedInstancesPolicy",
        ];
        group.more_xml = empty.map(|name| format!("<{name} />")).concat();
        instance.more_xml = "<WeightedCapacity/><LaunchConfigurationName/>";
    });
    advance(MINUTE).await;
    assert_eq!(scene.report().await, plain);
    scene.change(|group, _| group.template_xml = format!("{CONFIGURATION}<LaunchTemplate />"));
    advance(MINUTE).await;
    assert_eq!(scene.report().await.blocker, None);
}

#[tokio::test(start_paused = true)]
async fn an_expired_request_and_a_wrong_region_are_faults_of_the_policy() {
    let scene = Scene::new(1);
    scene.strike("DescribeLaunchTemplates", Mishap::Error(400, "RequestExpired"));
    assert!(scene.inspect().await.unwrap_err().to_string().contains("the clock"));
    let elsewhere = Machine { provider_id: "aws:///us-east-1a/i-00000000".into(), ..Machine::default() };
    assert!(
        scene.aws.inspect(&scene.settings, &[elsewhere]).await.unwrap_err().to_string().contains("correct that region")
    );
}
