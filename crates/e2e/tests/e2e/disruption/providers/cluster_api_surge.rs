//! `provider.clusterAPI.surge`.

use anyhow::Result;
use nodekeep_testkit::{Options, isolated};
use serde_json::json;

use super::{
    beside, crash_until, enforce, has_settled,
    management::{Management, path},
    occupy, rig, rotate,
};
use crate::{
    disruption::{policy, record},
    support::{OURS, has, same},
};

#[test]
fn a_full_group_surges_by_one_and_undoes_an_aborted_surge_through_a_crash_after_every_write() -> Result<()> {
    isolated(async {
        let rig = rig(Options::default(), json!({"clusterAPI": {"enabled": true}})).await?;
        let management = Management::install(&rig, &rig.api, 2).await?;
        for name in ["m0", "m1"] {
            occupy(&rig, name, "4").await?;
        }
        rotate(&rig, "m1").await?;
        enforce(&rig, json!({"provider": {"type": "ClusterAPI", "clusterAPI": {"surge": true}}})).await?;
        beside(async || management.step().await, async {
            crash_until(&rig, async || has_settled(&rig, &["m0", "m2"]).await).await?;
            has(&rig.api.list(&format!("{OURS}/nodedisruptions")).await?[0], &json!({"/status/replacement": "m2"}))?;

            rig.api.patch(&policy("p"), &json!({"spec": {"drain": {"settleTime": "3s"}}})).await?;
            rotate(&rig, "m0").await?;
            let has_added = json!({"/status/disruption/surge/providerID": "test://m3"});
            crash_until(&rig, async || has(&rig.api.get(&record("m0")).await?, &has_added)).await?;
            rig.api.patch(&policy("p"), &json!({"spec": {"mode": "Observe"}})).await?;
            crash_until(&rig, async || has_settled(&rig, &["m0", "m2"]).await).await?;
            has(&rig.api.get(&policy("p")).await?, &json!({"/Halted": null}))?;
            same(management.deleted.lock().clone(), ["m1", "m3"])?;
            // The replicas were written twice for each surge.
            has(
                &rig.api.get(&path("machinedeployments", "workers")).await?,
                &json!({"/spec/replicas": 2, "/metadata/generation": 5}),
            )
        })
        .await
    })
}
