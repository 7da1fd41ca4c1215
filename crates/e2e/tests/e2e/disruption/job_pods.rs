//! The drain of a node that runs the pod of a Job.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use nodekeep_testkit::isolated;
use serde_json::json;

use super::{
    record, time,
    two_nodes::{allow, edit, rig},
};
use crate::{
    objects::pod,
    support::{NODES, PODS, Rig, contains, same},
};

/// Starts a Job with no retry on node `a`.
async fn start_job(rig: &Rig, name: &str) -> Result<()> {
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "app"}]}});
    let job = json!({"metadata": {"name": name}, "spec": {"backoffLimit": 0, "template": template}});
    let job = rig.api.create("/apis/batch/v1/namespaces/default/jobs", &job).await?;
    let uid = &job["metadata"]["uid"];
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": true});
    let changes = json!({
        "metadata": {"ownerReferences": [owner]},
        "spec": {"terminationGracePeriodSeconds": 0},
        "status": {"phase": "Running"},
    });
    rig.api.create_pod(&pod(&format!("{name}-0"), "a", "0", changes)).await.map(drop)
}

#[test]
fn a_cordoned_node_waits_for_its_jobs_and_says_which_one_an_eviction_ends() -> Result<()> {
    isolated(async {
        let rig = rig(json!({"drain": {"waitForJobs": "9h", "loadBalancerDelay": "3s"}})).await?;
        allow(&rig, 1).await?;
        for name in ["long", "protected"] {
            start_job(&rig, name).await?;
        }
        let opt_out = json!({"metadata": {"annotations": {"nodekeep.dev/do-not-disrupt": "true"}}});
        rig.api.patch(&format!("{PODS}/protected-0"), &opt_out).await?;
        let _controller = rig.start().await?;
        let waiting = json!({
            "/status/phase": "Marked",
            "/status/blockedBy/0/code": "RunningJob", "/status/blockedBy/0/state": "Waiting",
            "/status/blockedBy/1/object/name": "protected-0",
        });
        rig.expect(&record("a"), waiting).await?;
        rig.expect(&format!("{NODES}/a"), json!({"/spec/unschedulable": true})).await?;

        rig.api.patch(&format!("{PODS}/protected-0/status"), &json!({"status": {"phase": "Succeeded"}})).await?;
        rig.expect(&record("a"), json!({"/status/phase": "Marked", "/status/blockedBy/1": null})).await?;
        same(rig.writes().iter().any(|write| write.resource == "pods"), false)?;

        let time_is_up = Timestamp::now();
        edit(&rig, json!({"drain": {"waitForJobs": "1ms"}})).await?;
        contains(&rig.expect_event("long", "JobLost").await?, "backoffLimit of 0")?;
        let evicting_since = time(&rig.api.get(&record("a")).await?["status"]["disruption"]["evictingSince"])?;
        ensure!(evicting_since >= time_is_up + SignedDuration::from_secs(3), "evictions began at {evicting_since}");
        rig.expect_gone(&format!("{PODS}/long-0")).await
    })
}
