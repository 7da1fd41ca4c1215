//! What must hold at every instant, whatever goes wrong.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use nodekeep_testkit::Api;
use parking_lot::Mutex;
use serde_json::Value;

use super::scene::{BUDGET, FLEET, HEALTHY, REPLICAS, SLICES};
use crate::{
    referee::{Verdict, at_least_serving, pods_serving, watch, within_budget},
    support::{NODES, OURS, PODS},
};

/// As [`watch`], through restarts of the API server.
async fn keep_watching(api: &Api, path: &str, rule: impl Fn(Vec<&Value>) -> Result<()>) -> Result<()> {
    loop {
        match watch(api, path, &rule).await {
            Verdict::Breach(breach) => return Err(breach),
            Verdict::Interrupted(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}

/// Returns only a breach.
pub(super) async fn judge(api: &Api) -> Result<()> {
    let name = |object: &Value| object["metadata"]["name"].to_string();
    let (innocent, records) = (Mutex::new(BTreeSet::new()), format!("{OURS}/managednodes"));
    let nodes = keep_watching(api, NODES, |nodes| {
        at_least_serving(FLEET - BUDGET, "nodes", nodes.iter().copied())?;
        let (present, innocent): (BTreeSet<_>, _) =
            (nodes.iter().map(|node| name(node)).collect(), &mut *innocent.lock());
        ensure!(innocent.is_subset(&present), "of {innocent:?}, which were not due, one has gone");
        let is_innocent = |node: &&&Value| node["metadata"]["annotations"]["nodekeep.dev/rotate"].is_null();
        *innocent = nodes.iter().filter(is_innocent).map(|node| name(node)).collect();
        Ok(())
    });
    let slots = keep_watching(api, &records, |records| within_budget(BUDGET, records));
    let pods = keep_watching(api, PODS, |pods| {
        pods_serving(REPLICAS - 1, "web", &pods)?;
        ensure!(pods.iter().any(|pod| pod["metadata"]["name"] == "waiting"), "a pod that is no garbage has gone");
        Ok(())
    });
    let slices = keep_watching(api, SLICES, |slices| {
        let endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
        let ready: Vec<_> =
            endpoints.filter(|it| it["conditions"]["ready"] == true).map(|it| &it["addresses"][0]).collect();
        ensure!(HEALTHY.iter().all(|ip| ready.iter().any(|other| *other == ip)), "only {ready:?} get traffic");
        Ok(())
    });
    tokio::try_join!(nodes, slots, pods, slices).map(drop)
}
