//! The AWS provider, against moto, and against a stand-in for what moto lacks.

mod front;
mod moto;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{
    Options, Program,
    aws::{Mishap, REGION},
    eventually, isolated,
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use self::{
    front::Front,
    moto::{Moto, policy_of_manual, texts},
};
use super::{beside, enforce, has_settled, kill, occupy, repairing, rotate, start};
use crate::{
    disruption::{policy, record},
    objects::{merged, node, pod},
    support::{NODES, PODS, Rig, contains, same},
};

fn provider(surge: bool) -> Value {
    json!({"provider": {"type": "AWS", "aws": {"autoScalingGroups": ["workers-*"], "surge": surge}}})
}

async fn rig() -> Result<Rig> {
    Rig::with_values(Program::Disruption, Options::default(), &json!({"allowRepair": true})).await
}

/// Registers a Node for each instance that has not had one, as its kubelet would. A Node is named after its instance.
async fn register(rig: &Rig, instances: Vec<String>, registered: &mut BTreeSet<String>) -> Result<()> {
    for id in instances.into_iter().filter(|id| registered.insert(id.clone())) {
        rig.api.create(NODES, &node(&id, json!({"spec": {"providerID": format!("aws:///{REGION}a/{id}")}}))).await?;
    }
    Ok(())
}

async fn expect_in_status(rig: &Rig, path: &str, words: &str) -> Result<()> {
    eventually(&format!("{path} says {words}"), async || {
        contains(&rig.api.get(path).await?["status"].to_string(), words)
    })
    .await
}

/// The group `workers-a` has two instances of a launch template's default version.
async fn rig_with_moto() -> Result<(Rig, Moto, [String; 2])> {
    let rig = rig().await?;
    let moto = Moto::start(rig.dir()).await?;
    let template =
        "LaunchTemplateName=workers&LaunchTemplateData.ImageId=ami-00000001&LaunchTemplateData.InstanceType=t3.small";
    moto.call("ec2", "CreateLaunchTemplate", template).await?;
    let group = format!(
        "AutoScalingGroupName=workers-a&MinSize=1&MaxSize=3&DesiredCapacity=2&AvailabilityZones.member.1={REGION}a&\
         LaunchTemplate.LaunchTemplateName=workers&LaunchTemplate.Version=$Default"
    );
    moto.call("autoscaling", "CreateAutoScalingGroup", &group).await?;
    let keys = moto.create_user().await?;
    moto.set_policy(&policy_of_manual()?).await?;
    Ok((rig, moto, keys))
}

#[test]
fn drifted_instances_are_replaced_and_an_empty_one_is_removed_through_a_crash_after_every_write() -> Result<()> {
    isolated(async {
        let (mut rig, moto, keys) = rig_with_moto().await?;
        let (front, _server) = Front::start(&mut rig, Some(moto), keys).await?;
        let moto = front.moto.as_ref().context("no moto")?;
        let old = moto.instances().await?;
        let mut registered = BTreeSet::new();
        register(&rig, old.clone(), &mut registered).await?;
        enforce(&rig, merged(provider(false), json!({"mode": "Observe"}))).await?;
        let controller = start(&rig).await?;
        let version = "LaunchTemplateName=workers&SourceVersion=1&LaunchTemplateData.ImageId=ami-00000002&LaunchTemplateData.InstanceType=t3.small";
        moto.call("ec2", "CreateLaunchTemplateVersion", version).await?;
        rig.expect(&policy("p"), json!({"/Ready/status": "True", "/status/nodes": 2, "/status/due": 0})).await?;
        moto.call("ec2", "ModifyLaunchTemplate", "LaunchTemplateName=workers&SetDefaultVersion=2").await?;
        rig.expect(&record(&old[0]), json!({"/Drifted/reason": "ProviderDrifted"})).await?;
        for words in ["has version 1 of launch template", "workers-a launches version 2"] {
            expect_in_status(&rig, &record(&old[0]), words).await?;
        }
        drop(controller);

        let has_only_new_nodes = async |size: usize| {
            let mut instances = moto.instances().await?;
            instances.sort();
            ensure!(
                instances.len() == size && instances.iter().all(|id| !old.contains(id)),
                "the group has {instances:?}"
            );
            has_settled(&rig, &instances.iter().map(String::as_str).collect::<Vec<_>>()).await
        };
        rig.api.patch(&policy("p"), &json!({"spec": {"mode": "Enforce"}})).await?;
        let replaced = front.crash_until(&rig, async || has_only_new_nodes(2).await);
        beside(async || register(&rig, moto.instances().await?, &mut registered).await, replaced).await?;
        same(front.writes.lock().iter().filter(|write| write.ends_with("DesiredCapacity=false")).count(), 2)?;

        rig.api.patch(&policy("p"), &json!({"spec": {"due": {"emptyAfter": "0s"}}})).await?;
        front.crash_until(&rig, async || has_only_new_nodes(1).await).await?;
        let _controller = start(&rig).await?;
        expect_in_status(&rig, &record(&moto.instances().await?[0]), "minimum size of 1").await?;
        same(texts(&moto.call("autoscaling", "DescribeAutoScalingGroups", "").await?, "DesiredCapacity"), ["1"])?;
        same(front.writes.lock().len(), 3)
    })
}

#[test]
fn a_wrong_secret_and_each_missing_permission_show_in_the_status() -> Result<()> {
    isolated(async {
        let (mut rig, moto, [key, secret]) = rig_with_moto().await?;
        let (front, _server) = Front::start(&mut rig, Some(moto), [key, "wrong".into()]).await?;
        let moto = front.moto.as_ref().context("no moto")?;
        let instances = moto.instances().await?;
        register(&rig, instances.clone(), &mut BTreeSet::new()).await?;
        rotate(&rig, &instances[0]).await?;
        enforce(&rig, provider(false)).await?;
        let controller = start(&rig).await?;
        expect_in_status(&rig, &policy("p"), "refuses the controller's credentials").await?;
        drop(controller);

        rig.variables.push(("AWS_SECRET_ACCESS_KEY", secret));
        for permission in [
            "autoscaling:DescribeAutoScalingGroups",
            "ec2:DescribeInstances",
            "autoscaling:TerminateInstanceInAutoScalingGroup",
        ] {
            same(&rig.api.get(&format!("{NODES}/{}", instances[0])).await?["spec"]["unschedulable"], &Value::Null)?;
            moto.set_policy(&policy_of_manual()?.replace(permission, "sqs:ListQueues")).await?;
            let _controller = start(&rig).await?;
            expect_in_status(&rig, &policy("p"), &format!("AWS denies {permission}")).await?;
        }
        same(moto.instances().await?, instances)
    })
}

/// The stand-in's group `workers-a` has `size` instances. The server runs until the handle is dropped.
async fn rig_with_stand_in(size: usize) -> Result<(Rig, Arc<Front>, AbortOnDropHandle<()>)> {
    let mut rig = rig().await?;
    let (front, server) = Front::start(&mut rig, None, ["key".into(), "secret".into()]).await?;
    front.stand_in.lock().add_group("workers-a", size);
    Ok((rig, front, server))
}

/// Ends the stand-in's terminations, and registers its new instances.
async fn play_cloud(rig: &Rig, front: &Front, registered: &mut BTreeSet<String>) -> Result<()> {
    front.stand_in.lock().settle();
    let instances = front.stand_in.lock().account.instances.iter().map(|instance| instance.id.clone()).collect();
    register(rig, instances, registered).await
}

#[test]
fn a_surge_uses_the_instance_that_it_launched_through_a_crash_after_every_write() -> Result<()> {
    isolated(async {
        let (rig, front, _server) = rig_with_stand_in(2).await?;
        let mut registered = BTreeSet::new();
        play_cloud(&rig, &front, &mut registered).await?;
        for name in ["i-00000000", "i-00000001"] {
            occupy(&rig, name, "4").await?;
        }
        rotate(&rig, "i-00000000").await?;
        let set_maximum = |max| front.change_groups(|group| group.max = max);
        set_maximum(2);
        enforce(&rig, provider(true)).await?;
        let controller = start(&rig).await?;
        expect_in_status(&rig, &record("i-00000000"), "over its maximum size").await?;
        drop(controller);

        set_maximum(4);
        front.crash_until(&rig, async || same(front.stand_in.lock().effects.len(), 1)).await?;
        // cluster-autoscaler adds an instance too, whose node joins first.
        front.change_groups(|group| group.desired += 1);
        register(&rig, vec!["i-00000003".into()], &mut registered).await?;
        let has_ended = async || {
            let surge =
                rig.api.find(&record("i-00000000")).await?.unwrap_or_default()["status"]["disruption"]["surge"].take();
            assert_ne!(surge["machine"]["node"], "i-00000003");
            has_settled(&rig, &["i-00000001", "i-00000002", "i-00000003"]).await
        };
        beside(async || play_cloud(&rig, &front, &mut registered).await, front.crash_until(&rig, has_ended)).await?;
        let records = rig.api.list("/apis/nodekeep.dev/v1alpha1/nodedisruptions").await?;
        same(&records[0]["status"]["replacement"], "i-00000002")?;
        same(front.stand_in.lock().effects.join(", "), "add i-00000002, remove i-00000000")
    })
}

#[test]
fn a_dead_node_is_fenced_once_ec2_says_so_and_a_shared_provider_id_is_refused() -> Result<()> {
    isolated(async {
        let (rig, front, _server) = rig_with_stand_in(2).await?;
        front.change_groups(|it| it.more_xml = "<CapacityRebalance>true</CapacityRebalance>".into());
        front.stand_in.lock().mishaps.extend([
            ("TerminateInstanceInAutoScalingGroup", Mishap::Error(400, "Throttling")),
            ("TerminateInstanceInAutoScalingGroup", Mishap::LostReply),
        ]);
        play_cloud(&rig, &front, &mut BTreeSet::new()).await?;
        let claims_other = json!({"spec": {"providerID": format!("aws:///{REGION}b/i-00000001")}});
        rig.api.create(NODES, &node("liar", claims_other)).await?;
        rotate(&rig, "liar").await?;
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": true});
        rig.api.create_pod(&pod("db-0", "i-00000000", "1", json!({"metadata": {"ownerReferences": [owner]}}))).await?;
        kill(&rig, "i-00000000").await?;
        enforce(&rig, merged(provider(false), repairing())).await?;
        let _controller = start(&rig).await?;
        expect_in_status(&rig, &record("liar"), "node i-00000001 has the same provider ID").await?;
        rig.expect(&policy("p"), json!({"/ProviderWarning/reason": "GroupEndsMachines"})).await?;

        expect_in_status(&rig, &record("i-00000000"), "AWS to terminate instance").await?;
        let dead_node = async || Ok::<_, anyhow::Error>(rig.api.get(&format!("{NODES}/i-00000000")).await?.to_string());
        ensure!(!dead_node().await?.contains("out-of-service"), "the instance is still running");
        front.stand_in.lock().settle();
        eventually("the node is tainted", async || contains(&dead_node().await?, "out-of-service")).await?;
        rig.api.delete_within(&format!("{PODS}/db-0"), 0).await?;
        rig.expect_gone(&format!("{NODES}/i-00000000")).await?;
        same(front.stand_in.lock().effects.join(", "), "replace i-00000000")
    })
}

#[test]
fn a_replacement_that_is_ready_before_aws_reports_its_drift_stays_on_probation() -> Result<()> {
    isolated(async {
        let (rig, front, _server) = rig_with_stand_in(1).await?;
        let mut registered = BTreeSet::new();
        // The group wants the default version, and goes on launching the latest.
        front.stand_in.lock().account.versions = (2, 1);
        front.change_groups(|it| it.template_xml = it.template_xml.replace("$Latest", "$Default"));
        play_cloud(&rig, &front, &mut registered).await?;
        enforce(&rig, provider(false)).await?;
        let _controller = start(&rig).await?;
        let on_probation = json!({"/Drifted/reason": "ProviderDrifted", "/status/probation": "Pending"});
        let is_held = async { rig.expect(&record("i-00000001"), on_probation).await.map(drop) };
        beside(async || play_cloud(&rig, &front, &mut registered).await, is_held).await?;
        same(front.stand_in.lock().effects.join(", "), "replace i-00000000")
    })
}
