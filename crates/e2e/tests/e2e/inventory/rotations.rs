//! The routes that read policies and history from the API server.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use nodekeep_testkit::{Fault, Options, eventually, isolated};
use reqwest::Method;
use serde_json::json;

use super::{expect, install, start};
use crate::{
    objects::custom,
    support::{NAMESPACE, OURS, Rig, contains, has, same},
};

const POLICIES: &str = "/api/v1/policies";
const HISTORY: &str = "/api/v1/history";

pub(super) async fn create_policy(rig: &Rig) -> Result<()> {
    let spec = json!({"nodeSelector": {"matchLabels": {"pool": "a"}}});
    rig.api.create(&format!("{OURS}/disruptionpolicies"), &custom("DisruptionPolicy", "workers", spec)).await.map(drop)
}

/// A record with a higher number is newer, so its name sorts earlier.
pub(super) async fn create_record(rig: &Rig, number: usize) -> Result<()> {
    let spec = json!({
        "node": format!("n{number}"),
        "nodeUID": "uid",
        "policy": "workers",
        "reason": "Expired",
        "startedAt": "2026-01-01T00:00:00Z",
    });
    let record = custom("NodeDisruption", &format!("{}-n{number}", 999 - number), spec);
    rig.api.create(&format!("{OURS}/nodedisruptions"), &record).await.map(drop)
}

#[test]
fn policies_and_history_are_read_on_demand_and_say_what_is_missing() -> Result<()> {
    isolated(async {
        let rig = install(Options::default(), &json!({})).await?;
        let inventory = start(&rig, &[]).await?;
        let lists = || rig.proxy.requests().iter().filter(|request| request.resource == "nodedisruptions").count();
        same(lists(), 0)?;
        for path in [POLICIES, HISTORY] {
            expect(&inventory, path, json!({"/items": [], "/unavailable/code": "Forbidden"})).await?;
        }
        same(inventory.page("/readyz").await?.0, 200)?;

        let chart = "charts/nodekeep/charts/inventory";
        rig.helm(&["upgrade", "nodekeep", chart, "--namespace", NAMESPACE, "--set=api.readRotations=true"]).await?;
        for path in [POLICIES, HISTORY] {
            expect(&inventory, path, json!({"/items": [], "/unavailable/code": "NotInstalled"})).await?;
        }

        rig.install_crds().await?;
        create_policy(&rig).await?;
        try_join_all((0..30).map(|number| create_record(&rig, number))).await?;
        expect(&inventory, POLICIES, json!({"/items/0/state": "Observing", "/unavailable": null})).await?;
        expect(&inventory, HISTORY, json!({"/items/0/node": "n29", "/items/19/node": "n10", "/items/20": null}))
            .await?;

        // However many callers there are, the API server gets one list every 2 s.
        let (before, started) = (lists(), Instant::now());
        try_join_all((0..50).map(|_| inventory.get(HISTORY))).await?;
        let allowed = 1 + usize::try_from(started.elapsed().as_secs())? / 2;
        ensure!(lists() - before <= allowed, "{} lists", lists() - before);

        // A policy that this version cannot decode hides no other policy.
        let items = [("new", "Unheard"), ("old", "Observe")]
            .map(|(name, mode)| json!({"metadata": {"name": name, "resourceVersion": "1"}, "spec": {"mode": mode}}));
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": items});
        rig.proxy.always("disruptionpolicies", Fault::Garble(list.to_string().into()));
        expect(&inventory, POLICIES, json!({"/items/0/name": "old", "/unreadable/0/name": "new"})).await?;

        rig.proxy.always("nodedisruptions", Fault::Refuse(500));
        eventually("the failure is reported", async || {
            let reply = inventory.request(Method::GET, HISTORY).send().await?;
            same(reply.status(), 502)?;
            contains(&reply.text().await?, "nodedisruptions.nodekeep.dev cannot be listed")
        })
        .await?;
        has(&inventory.get("/api/v1/nodes").await?, &json!({"/items": []}))?;
        // The watch of ManagedNodes may still be starting, since their CRD is new.
        eventually("the inventory is ready", async || same(inventory.page("/readyz").await?.1, "ok\n")).await
    })
}
