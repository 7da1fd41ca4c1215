//! A whole fleet is rotated under the real scheduler and controller manager, by a controller that keeps being killed.

use std::time::Duration;

use anyhow::{Context, Result};
use nodekeep_testkit::{
    Api, Controller, Fault, Options, Profile, Program, Verb, binaries, eventually, eventually_within, isolated,
};
use serde_json::json;

use super::{expect_unmarked, policy};
use crate::{
    referee::{at_least_serving, is_serving, pods_serving, watch, within_budget},
    support::{NODES, OURS, PODS, Rig, has, same},
};

/// The examples' 30 nodes, and their budget of 20%.
const FLEET: usize = 30;
const BUDGET: usize = 6;

async fn referee(api: &Api) -> Result<()> {
    let records = format!("{OURS}/managednodes");
    let nodes = watch(api, NODES, |nodes| at_least_serving(FLEET - BUDGET, "nodes", nodes));
    let slots = watch(api, &records, |records| within_budget(BUDGET, records));
    let pods = watch(api, PODS, |pods| pods_serving(16, "web", &pods).and(pods_serving(2, "queue", &pods)));
    tokio::select! { verdict = nodes => verdict, verdict = slots => verdict, verdict = pods => verdict }.into_error()
}

async fn rotate(rig: &Rig) -> Result<Controller> {
    let mut controller = rig.start().await?;
    rig.kubectl(&["apply", "--filename=examples/upgrade.yaml"]).await?;
    for phase in ["Marked", "Draining", "Removing", "Recovering"].repeat(2) {
        match phase {
            // It would pass in an instant.
            "Removing" => rig.proxy.replace_rules("nodes", &vec![(Verb::Delete, Fault::Stall); FLEET]),
            "Marked" => rig.proxy.once(Verb::Update, "disruptionpolicies", Fault::LoseReply),
            "Draining" => rig.proxy.once(Verb::Create, "pods", Fault::LoseReply),
            _ => rig.proxy.once(Verb::Update, "managednodes", Fault::LoseReply),
        }
        eventually(&format!("a node is {phase}"), async || {
            let records = rig.api.list(&format!("{OURS}/managednodes")).await?;
            same(records.iter().any(|record| record["status"]["phase"] == phase), true)
        })
        .await?;
        controller.daemon.kill();
        rig.proxy.heal();
        controller = rig.start().await?;
    }
    let done = json!({"/status/nodes": FLEET, "/status/due": 0, "/status/inFlight": 0, "/Ready/status": "True"});
    eventually_within(Duration::from_secs(400), "every node is new", async || {
        has(&rig.api.get(&policy("workers")).await?, &done)
    })
    .await?;
    Ok(controller)
}

#[test]
fn a_loaded_fleet_is_rotated_within_its_budgets_through_crashes() -> Result<()> {
    isolated(async {
        let options = Options { scheduler: true, controller_manager: true, ..Options::default() };
        let rig = Rig::with(Program::Disruption, options).await?;
        rig.install_crd("simulatednodegroups").await?;
        let _simulator =
            Controller::start(&binaries(Profile::Debug)?, Program::Simulator, &rig.kubeconfig(), &["--no-taint"])?;
        for example in ["nodes", "workloads", "disruption"] {
            rig.kubectl(&["apply", &format!("--filename=examples/demo/{example}.yaml")]).await?;
        }
        let all_serve = async || {
            let serving =
                async |path| Ok::<_, anyhow::Error>(rig.api.list(path).await?.into_iter().filter(is_serving).count());
            // Beside the workloads' pods, one of the DaemonSet on each node.
            same([serving(NODES).await?, serving(PODS).await?], [FLEET, 27 + FLEET])
        };
        eventually("the fleet is up", all_serve).await?;

        let controller = tokio::select! {
            biased;
            breach = referee(&rig.api) => return breach,
            controller = rotate(&rig) => controller?,
        };
        eventually("the fleet is whole", all_serve).await?;
        for node in rig.api.list(NODES).await? {
            same(&node["status"]["nodeInfo"]["kubeletVersion"], "v1.34.3")?;
            expect_unmarked(&rig, node["metadata"]["name"].as_str().context("no name")?).await?;
        }
        let metrics = controller.metrics().await?;
        same(metrics.sum("nodekeep_disruption_evictions_total", &[("code", "201")]) > Some(0.0), true)?;
        same(
            metrics.sum("nodekeep_disruption_phase_duration_seconds_count", &[("phase", "Recovering")]) > Some(0.0),
            true,
        )?;
        same(rig.writes().iter().any(|write| write.verb == Verb::Delete && write.resource == "pods"), false)
    })
}
