//! Fit against the real scheduler, on seeded random clusters.
//!
//! The scheduler is given an extender, which hears which nodes have passed its filters and then rejects them all. So it
//! answers for every node at once, and no pod is ever bound.

mod cluster;
mod drains;
mod extender;
mod outages;
mod pods;
mod volumes;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nodekeep_testkit::{ControlPlane, Options, eventually, isolated, kubernetes_is_at_least};
use serde_json::Value;

use self::{
    cluster::{NODES_PER_ROUND, Round},
    extender::Extender,
};
use crate::{
    plugin::plugin,
    support::{same, setting},
};

const PODS_PER_ROUND: usize = 40;

/// Our codes with the scheduler's words for them. It names only the first filter that fails on a node.
const WORDING: [(&str, &str); 15] = [
    ("Cordoned", "were unschedulable"),
    ("UntoleratedTaint", "untolerated taint"),
    ("NodeAffinity", "Pod's node affinity/selector"),
    ("HostPort", "free ports"),
    ("TooManyPods", "Too many pods"),
    ("InsufficientResource", "Insufficient "),
    ("VolumeUnusable", "ersistent"),
    ("VolumeInUse", "ReadWriteOncePod"),
    ("VolumeLimit", "max volume count"),
    ("VolumeAffinity", "olume"),
    ("TopologySpread", "topology spread"),
    ("PodAffinity", "pod affinity rules"),
    ("PodAntiAffinity", "match pod anti-affinity rules"),
    ("ExistingAntiAffinity", "existing pods anti-affinity"),
    ("DeviceUnavailable", "resourceclaim not available"),
];

#[test]
fn fit_agrees_with_the_scheduler() -> Result<()> {
    isolated(async {
        let (pairs, seed) = (setting("NODEKEEP_CONFORMANCE_PAIRS", 1900)?, setting("NODEKEEP_CONFORMANCE_SEED", 1)?);
        let plane = ControlPlane::start(Options::default()).await?;
        let extender = Extender::start(&plane).await?;
        cluster::create_constants(&plane.api).await?;

        let (mut rng, mut tally) = (Rng::with_seed(seed as u64), BTreeMap::<String, usize>::new());
        let rounds = pairs.div_ceil(NODES_PER_ROUND * PODS_PER_ROUND);
        for number in 0..rounds {
            let round = Round::create(&plane.api, number, &mut rng).await?;
            let mut probes = Vec::new();
            for index in 0..PODS_PER_ROUND {
                let probe = pods::probe(&format!("probe-{number}-{index}"), &round, &mut rng);
                plane.api.create_pod(&probe).await?;
                probes.push(probe);
            }
            let scheduler = extender.spawn_scheduler(&plane)?;
            for probe in &probes {
                let message = refusal(&plane, probe).await.with_context(|| scheduler.last_words())?;
                let theirs = extender.take_passed(probe).unwrap_or_default();
                let ours = plugin(&plane, "fit -f - -o json", &probe.to_string())?.json()?["items"][0]["nodes"].take();
                compare(&ours, &theirs, &message, &mut tally)
                    .with_context(|| format!("seed {seed}\n{probe}\n{message}\n{ours}"))?;
            }
            drop(scheduler);
            cluster::clear(&plane.api).await?;
        }

        let compared = tally["Fits"] + tally["No"];
        println!("{compared} pairs compared in {rounds} clusters, with no disagreement: {tally:#?}");
        for (code, least) in WORDING
            .map(|(code, _)| (code, compared / 200))
            .into_iter()
            .filter(|(code, _)| *code != "DeviceUnavailable" || kubernetes_is_at_least(34))
            .chain([("Fits", compared / 8), ("No", compared / 8)])
        {
            ensure!(tally.get(code).is_some_and(|count| *count >= least), "{code} is too rare to be proved");
        }
        Ok(())
    })
}

/// What the scheduler says once it has tried the pod.
async fn refusal(plane: &ControlPlane, pod: &Value) -> Result<String> {
    let [namespace, name] = ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap_or_default());
    eventually("the scheduler has tried the pod", async || {
        let pod = plane.api.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")).await?;
        Ok(pod["status"]["conditions"][0]["message"].as_str().context("not yet")?.into())
    })
    .await
}

fn compare(ours: &Value, passed: &[String], message: &str, tally: &mut BTreeMap<String, usize>) -> Result<()> {
    // A fault of the whole pod, or a node ruled out by name, is reported before any filter runs.
    let filters_ran = !message.contains("satisfy plugin(s)")
        && message.split_once(": ").is_some_and(|(_, counts)| counts.starts_with(char::is_numeric));
    for node in ours.as_array().context("no nodes")? {
        let verdict = node["verdict"].as_str().context("no verdict")?;
        let codes: Vec<_> =
            node["reasons"].as_array().into_iter().flatten().filter_map(|reason| reason["code"].as_str()).collect();
        for key in codes.iter().copied().chain([verdict]).collect::<std::collections::BTreeSet<_>>() {
            *tally.entry(key.into()).or_default() += 1;
        }
        same(verdict, if passed.iter().any(|name| node["name"] == *name) { "Fits" } else { "No" })
            .context(node["name"].to_string())?;
        // The scheduler of 1.31 gives no reason for the nodes that a pod's affinity rules out by name.
        if codes.contains(&"NodeAffinity") && !kubernetes_is_at_least(34) {
            continue;
        }
        if let Some((code, words)) = WORDING.iter().find(|(code, _)| filters_ran && codes.first() == Some(code)) {
            ensure!(message.contains(words), "the scheduler does not give {code} for {}", node["name"]);
        }
    }
    Ok(())
}
