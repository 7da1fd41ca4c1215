//! Really rotates a cluster, and records what happens.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodekeep_testkit::eventually_within;
use serde_json::{Value, json};

use super::{Course, cluster::Cluster, text};
use crate::{
    objects::merged,
    plugin::plugin,
    referee::{Changes, is_serving, watch},
    support::{OURS, PODS, has, same},
};

const LIMIT: Duration = Duration::from_secs(600);

pub(super) async fn run(cluster: &Cluster) -> Result<Course> {
    let api = &cluster.rig.api;
    let _controller = cluster.rig.start().await?;
    let serving = serving_workloads(api.list(PODS).await?.iter());
    let outages = RefCell::new(BTreeSet::new());
    let record_outages = watch(api, PODS, |pods| {
        outages.borrow_mut().extend(serving.difference(&serving_workloads(pods.into_iter())).cloned());
        Ok(())
    });
    let mut managed_nodes = Changes::open(api, &format!("{OURS}/managednodes")).await?;
    let policy = merged(cluster.policy.clone(), json!({"spec": {"due": {"rotateBefore": Timestamp::now()}}}));
    api.create(&format!("{OURS}/disruptionpolicies"), &policy).await?;
    let (started, seconds) = (Instant::now(), Cell::new(0.0));
    let record_last_finish = async {
        loop {
            if managed_nodes.next().await?.is_deletion {
                seconds.set(started.elapsed().as_secs_f64());
            }
        }
    };
    let mut course = tokio::select! {
        biased;
        verdict = record_outages => return verdict.into_error().map(|()| Course::default()),
        failure = record_last_finish => return failure,
        course = eventually_within(LIMIT, "only stuck nodes are left", async || stuck_nodes(cluster).await) => course?,
    };
    for job in api.list("/apis/batch/v1/namespaces/default/jobs").await? {
        if has(&job, &json!({"/Failed/status": "True"})).is_ok() {
            course.lost_jobs.insert(text(&job["metadata"]["name"]).into());
        }
    }
    Ok(Course { outages: outages.take(), seconds: seconds.get(), ..course })
}

fn serving_workloads<'a>(pods: impl Iterator<Item = &'a Value>) -> BTreeSet<String> {
    let apps = pods.filter(|pod| is_serving(pod)).map(|pod| text(&pod["metadata"]["labels"]["app"]));
    apps.filter(|app| !["job", "agent"].contains(app)).map(String::from).collect()
}

/// The blockers in the statuses of the nodes that are left. Fails while the rotation can go on.
async fn stuck_nodes(cluster: &Cluster) -> Result<Course> {
    let api = &cluster.rig.api;
    let done = json!({"/status/inFlight": 0, "/status/nodes": cluster.nodes.len()});
    has(&api.get(&format!("{OURS}/disruptionpolicies/p")).await?, &done)?;
    cluster.pods_at_rest().await?;
    // A status can be a moment behind, so it counts only once it agrees with a plan that is made now.
    let plan = plugin(&cluster.rig, "plan -o json", "")?.json()?;
    same(&plan["items"][0]["name"], "p")?;
    let mut course = Course::default();
    for verdict in plan["items"][0]["nodes"].as_array().context("no nodes")? {
        let node = text(&verdict["name"]);
        ensure!(verdict["state"] == "Stuck", "node {node} is not stuck: {verdict}");
        let stored = api.get(&format!("{OURS}/managednodes/{node}")).await?;
        let blockers = stuck_blockers(&stored["status"]);
        same(&blockers, &stuck_blockers(verdict))?;
        for (code, object) in blockers {
            let workload = if object == node { node } else { object.split('-').next().unwrap_or_default() };
            course.add_blocker(code, workload, node);
        }
    }
    has(&api.get(&format!("{OURS}/disruptionpolicies/p")).await?, &done).map(|()| course)
}

/// The code and the object's name of each blocker that needs someone's help.
fn stuck_blockers(status: &Value) -> BTreeSet<(&str, &str)> {
    let stuck = status["blockedBy"].as_array().into_iter().flatten().filter(|blocker| blocker["state"] == "Stuck");
    stuck.map(|blocker| (text(&blocker["code"]), text(&blocker["object"]["name"]))).collect()
}
