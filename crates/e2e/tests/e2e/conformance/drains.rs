//! Drains against the real scheduler, on seeded random clusters.
//!
//! `kubectl nodekeep why` says where each pod of a node would go. The test then marks the node, removes those pods, and
//! creates their successors in that order. The scheduler must accept each destination, and must find no node for the
//! first pod that we say has none.

mod scene;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nodekeep_testkit::{ControlPlane, Options, eventually, isolated};
use serde_json::{Value, json};

use self::{
    scene::Scene,
    workloads::{HOST, needs_agent, rules_of},
};
use super::{extender::Extender, setting};
use crate::{
    plugin::plugin,
    support::{PODS, same},
};

/// The pod would fit if the node were deleted.
const FOR_ITS_DOMAIN: &str = "refused, because the cordoned node is still a spread domain";
/// What the tally counts, and the least share of all drains, in percent, that must show it.
const LEAST: [(&str, usize); 11] = [
    ("accepted", 30),
    ("accepted, with affinity", 2),
    ("accepted, with anti-affinity", 2),
    ("accepted, with spread that honours taints", 2),
    ("accepted, with spread that ignores taints", 2),
    ("refused", 15),
    (FOR_ITS_DOMAIN, 2),
    ("refused, with affinity", 1),
    ("refused, with anti-affinity", 1),
    ("refused, with spread that honours taints", 1),
    ("refused, with spread that ignores taints", 2),
];

#[test]
fn the_scheduler_places_the_pods_of_a_drained_node_as_we_say() -> Result<()> {
    isolated(async {
        let drains = setting("NODEKEEP_CONFORMANCE_DRAINS", 60)?;
        let seed = setting("NODEKEEP_CONFORMANCE_SEED", 1)?;
        let plane = ControlPlane::start(Options::default()).await?;
        let extender = Extender::start(&plane).await?;
        let _scheduler = extender.spawn_scheduler(&plane)?;

        let mut rng = Rng::with_seed(seed as u64);
        let mut tally = BTreeMap::<String, usize>::new();
        let mut judged = 0;
        let mut clusters = 0;
        while judged < drains {
            let mut scene = Scene::create(&plane.api, clusters, &mut rng).await?;
            for node in scene.schedulable_nodes() {
                let before = scene.describe();
                let findings = judge(&plane, &extender, &mut scene, &node).await;
                let findings = findings.with_context(|| format!("seed {seed}, node {node} of\n{before}"))?;
                judged += usize::from(!findings.is_empty());
                for finding in findings {
                    *tally.entry(finding).or_default() += 1;
                }
            }
            scene.clear().await?;
            clusters += 1;
        }

        println!("{judged} drains judged in {clusters} clusters, with no disagreement: {tally:#?}");
        for (finding, percent) in LEAST {
            let count = tally.get(finding).copied().unwrap_or_default();
            ensure!(count * 100 >= judged * percent, "too few drains were {finding}");
        }
        Ok(())
    })
}

/// Where we say that each pod of `node` would go. The node must be blocked exactly if one of them has nowhere to go.
fn ask_why(plane: &ControlPlane, node: &str) -> Result<Vec<Value>> {
    // The policy has only this node, so that no other node has first call on the room.
    let arguments = format!("why {node} -l {HOST}={node} --expire-after 0s -o json");
    let answer = plugin(plane, &arguments, "")?.json()?["items"][0].take();
    let moves = answer["pods"].as_array().context("no pods")?;
    let blockers = answer["blockedBy"].as_array().context("no blockers")?;
    let mut codes: BTreeSet<_> = blockers.iter().filter_map(|blocker| blocker["code"].as_str()).collect();
    codes.remove("ObserveMode");
    let lacks_room = moves.iter().any(|next| next["goesTo"].is_null());
    same(codes, BTreeSet::from_iter(lacks_room.then_some("NoRoom"))).context(answer.to_string())?;
    Ok(moves.clone())
}

/// Drains `node` as far as we say that it can be, and puts it back in service. Returns what the tally should count.
async fn judge(plane: &ControlPlane, extender: &Extender, scene: &mut Scene, node: &str) -> Result<BTreeSet<String>> {
    let moves = ask_why(plane, node)?;
    let names: Vec<_> = moves.iter().filter_map(|next| next["name"].as_str()).collect();
    same(names.iter().copied().collect::<BTreeSet<_>>(), scene.movable_pods(node))?;
    if moves.is_empty() {
        return Ok(BTreeSet::new());
    }

    scene.mark(node).await?;
    let mut removed = scene.remove_pods(&names).await?.into_iter();
    scene.await_scheduler(extender, node).await?;
    let is_refused = moves.iter().any(|next| next["goesTo"].is_null());
    let outcome = if is_refused { "refused" } else { "accepted" };
    let mut findings = BTreeSet::from([outcome.to_owned()]);
    for (next, pod) in moves.iter().zip(&mut removed) {
        let destination = next["goesTo"].as_str();
        let successor = scene.create_successor(&pod, destination).await?;
        let (bound_to, message) = decision(plane, &successor).await?;
        let passed = extender.take_passed(&successor).unwrap_or_default();
        let disagreement =
            || format!("we say {next}, and the scheduler passes {passed:?}: {message}\n{}", json!(moves));
        same(bound_to.as_deref(), destination).with_context(disagreement)?;
        if destination.is_none() == is_refused {
            findings.extend(rules_of(&pod).map(|rule| format!("{outcome}, with {rule}")));
        }
        if destination.is_none() {
            // The scheduler would accept a cordoned node, or the company of an agent that goes down with its node.
            ensure!(passed.iter().all(|other| scene.is_cordoned(other)) || needs_agent(&pod), disagreement());
            if next["whyNot"].as_str().is_some_and(|why| why.contains("nodeTaintsPolicy")) {
                findings.insert(FOR_ITS_DOMAIN.into());
            }
            scene.withdraw(&successor).await?;
            scene.run(pod, node).await?;
            break;
        }
    }
    for pod in removed {
        scene.run(pod, node).await?;
    }
    scene.unmark(node).await?;
    Ok(findings)
}

/// The node that the scheduler has bound a pod to, or else why it has not.
async fn decision(plane: &ControlPlane, pod: &Value) -> Result<(Option<String>, String)> {
    let path = format!("{PODS}/{}", pod["metadata"]["name"].as_str().context("no name")?);
    eventually("the scheduler has tried the pod", async || {
        let pod = plane.api.get(&path).await?;
        let condition = pod["status"]["conditions"].get(0).context("it has not yet")?;
        let message = condition["message"].as_str().unwrap_or_default();
        Ok((pod["spec"]["nodeName"].as_str().map(String::from), message.into()))
    })
    .await
}
