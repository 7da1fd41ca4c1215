//! `kubectl nodekeep preflight`, as a user runs it, and against real rotations of seeded random clusters.

mod cluster;
mod command;
mod rotation;

use std::{collections::BTreeSet, fmt};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use nodekeep_testkit::isolated;
use serde_json::Value;

use self::cluster::Cluster;
use crate::{
    plugin::plugin,
    support::{same, setting},
};

/// The control planes mostly wait, so this many run at once.
const CLUSTERS_AT_ONCE: usize = 5;
/// With fewer clusters, a share of wrong predictions means nothing.
const CLUSTERS_FOR_TARGETS: usize = 20;

/// What a rotation does, as predicted or as seen.
#[derive(Debug, Default)]
struct Course {
    /// The code, workload and node of each blocker that does not depend on where pods land.
    blockers: BTreeSet<[String; 3]>,
    nodes_without_room: BTreeSet<String>,
    outages: BTreeSet<String>,
    lost_jobs: BTreeSet<String>,
    seconds: f64,
}

impl Course {
    fn add_blocker(&mut self, code: &str, workload: &str, node: &str) {
        if code == "NoRoom" {
            self.nodes_without_room.insert(node.into());
        } else {
            self.blockers.insert([code, workload, node].map(String::from));
        }
    }

    fn predicted_by(report: &Value) -> Result<Self> {
        let mut course =
            Self { seconds: report["forecast"]["seconds"].as_f64().context("no seconds")?, ..Self::default() };
        let stuck = texts(&report["forecast"]["stuck"]);
        for finding in report["findings"].as_array().context("no findings")? {
            let (code, name, nodes) = (text(&finding["code"]), text(&finding["name"]), texts(&finding["nodes"]));
            // A harm on a stuck node is predicted only for when someone has unblocked the node.
            let is_drained = nodes.iter().any(|node| !stuck.contains(node));
            match code {
                _ if finding["severity"] == "Blocks" => {
                    nodes.iter().for_each(|node| course.add_blocker(code, name, node))
                }
                "Outage" if is_drained => drop(course.outages.insert(name.into())),
                "JobLost" if is_drained => drop(course.lost_jobs.insert(name.into())),
                _ => {}
            }
        }
        Ok(course)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(text).collect()
}

/// How well one kind of event was predicted.
#[derive(Default)]
struct Score {
    right: usize,
    missed: usize,
    false_alarms: usize,
}

impl Score {
    fn of<'a>(pairs: impl Iterator<Item = (&'a BTreeSet<String>, &'a BTreeSet<String>)>) -> Self {
        pairs.fold(Self::default(), |sum, (predicted, seen)| Self {
            right: sum.right + predicted.intersection(seen).count(),
            missed: sum.missed + seen.difference(predicted).count(),
            false_alarms: sum.false_alarms + predicted.difference(seen).count(),
        })
    }

    fn meets_target(&self) -> bool {
        self.missed * 10 < self.right + self.missed && self.false_alarms * 10 < self.right + self.false_alarms
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} right, {} missed, {} false", self.right, self.missed, self.false_alarms)
    }
}

/// Returns the prediction for the cluster of this seed, and what its rotation really did.
async fn predict_and_rotate(seed: usize) -> Result<(Course, Course)> {
    let cluster = Cluster::start(seed as u64).await?;
    let [boot, ready] = [cluster.boot_time, cluster.ready_time].map(|time| time.as_secs_f64().round());
    let arguments = format!("preflight -f - --boot-time {boot}s --ready-time {ready}s -o json");
    let report = plugin(&cluster.rig, &arguments, &cluster.policy.to_string())?.json()?;
    let predicted = Course::predicted_by(&report)?;
    let seen = rotation::run(&cluster).await.with_context(|| format!("seed {seed}, predicted {predicted:?}"))?;
    println!(
        "seed {seed}: {} blockers; NoRoom {}; Outage {}; {:.0} s predicted and {:.0} s seen, with {boot} s and {ready} s",
        seen.blockers.len(),
        Score::of([(&predicted.nodes_without_room, &seen.nodes_without_room)].into_iter()),
        Score::of([(&predicted.outages, &seen.outages)].into_iter()),
        predicted.seconds,
        seen.seconds,
    );
    Ok((predicted, seen))
}

/// `cargo xtask forecasts` runs this on more clusters, and then also checks the predictions that involve chance or time.
#[test]
fn predictions_hold_in_a_real_rotation() -> Result<()> {
    isolated(async {
        let (count, seed) = (setting("NODEKEEP_FORECAST_CLUSTERS", 1)?, setting("NODEKEEP_FORECAST_SEED", 1)?);
        let runs = stream::iter(seed..seed + count).map(predict_and_rotate).buffer_unordered(CLUSTERS_AT_ONCE);
        let courses: Vec<_> = runs.try_collect().await?;

        let room = Score::of(courses.iter().map(|(it, seen)| (&it.nodes_without_room, &seen.nodes_without_room)));
        let outages = Score::of(courses.iter().map(|(it, seen)| (&it.outages, &seen.outages)));
        let jobs = Score::of(courses.iter().map(|(it, seen)| (&it.lost_jobs, &seen.lost_jobs)));
        let error = |(it, seen): &(Course, Course)| (it.seconds - seen.seconds).abs() / seen.seconds.max(1.0);
        let worst_error = courses.iter().map(error).fold(0.0, f64::max);
        let mean_error = courses.iter().map(error).sum::<f64>() / count as f64;
        let blockers: usize = courses.iter().map(|(_, seen)| seen.blockers.len()).sum();
        println!("{count} clusters, {blockers} blockers\nNoRoom: {room}\nOutage: {outages}\nJobLost: {jobs}");
        println!(
            "The duration is off by {:.0}% on average, and {:.0}% at worst",
            100.0 * mean_error,
            100.0 * worst_error
        );

        for (predicted, seen) in &courses {
            same(&predicted.blockers, &seen.blockers)?;
        }
        ensure!(blockers > 0, "the clusters are too tidy to show anything: choose another seed");
        if count >= CLUSTERS_FOR_TARGETS {
            ensure!(room.meets_target() && outages.meets_target(), "a tenth or more of the predictions are wrong");
            ensure!(worst_error <= 0.2, "a duration is off by more than a fifth");
        }
        Ok(())
    })
}
