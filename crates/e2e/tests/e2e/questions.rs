//! The plugin's questions about pods and groups, and the inventory's reply about one pod.

use anyhow::{Context, Result};
use nodekeep_testkit::{ControlPlane, Fault, Options, Program, eventually, isolated};
use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    objects::{node, pod},
    plugin::plugin,
    support::{NODES, PODS, Rig, contains, has, same},
};

#[test]
fn why_explains_the_pods_that_the_scheduler_leaves_pending() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options { scheduler: true, ..Options::default() }).await?;
        plane.api.create(NODES, &node("a", json!({}))).await?;
        plane.api.create_pod(&pod("web", "a", "3", json!({}))).await?;
        for (name, cpu, spec, code) in [
            ("huge", "6", json!({}), "LargerThanAnyNode"),
            ("late", "2", json!({}), "NoFreeRoom"),
            ("picky", "1", json!({"nodeSelector": {"pool": "typo"}}), "NoNodeSelected"),
        ] {
            plane.api.create_pod(&pod(name, "", cpu, json!({"spec": spec}))).await?;
            eventually("the scheduler has refused the pod", async || {
                has(
                    &plane.api.get(&format!("{PODS}/{name}")).await?,
                    &json!({"/status/conditions/0/reason": "Unschedulable"}),
                )
            })
            .await?;
            let run = plugin(&plane, &format!("why pod/{name} -o json"), "")?;
            has(&run.json()?, &json!({"/items/0/code": code, "/items/0/nodes/0/verdict": "No"}))?;
            same(run.status, Some(1))?;
        }
        for (arguments, status, part) in [
            ("why pod/huge", 1, "larger than any node: it requests 6 cpu, and the largest has 4 allocatable"),
            ("why pod/web", 0, "scheduled to node a"),
            ("why pod/web -n other", 2, "there is one in default"),
            ("why pod/web --at +1d", 2, "apply only to a node"),
            ("why web -n default", 2, "write pod/web"),
            ("why deployment/web", 2, "only a node or a pod"),
        ] {
            let run = plugin(&plane, arguments, "")?;
            same(run.status, Some(status)).and(contains(&(run.out + &run.err), part)).context(arguments)?;
        }
        Ok(())
    })
}

#[test]
fn totals_count_only_the_pods_and_nodes_that_matter() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        plane.api.create(NODES, &node("a", json!({}))).await?;
        plane.api.create(NODES, &node("cordoned", json!({"spec": {"unschedulable": true}}))).await?;
        plane.api.create_namespace("shop").await?;
        plane.kubectl(&["label", "namespace", "shop", "team=red"]).await?;
        for (name, node, cpu, changes) in [
            ("plain", "a", "1", json!({})),
            ("done", "a", "1", json!({"status": {"phase": "Succeeded"}})),
            ("red", "a", "500m", json!({"metadata": {"namespace": "shop"}})),
            ("blue", "a", "1500m", json!({"metadata": {"namespace": "shop", "labels": {"team": "blue"}}})),
            ("waiting", "", "9", json!({"metadata": {"namespace": "shop"}})),
        ] {
            plane.api.create_pod(&pod(name, node, cpu, changes)).await?;
        }
        let table = "\
NAMESPACE   PODS   UNSCHEDULED   CPU-REQUESTED   MEMORY-REQUESTED
default     1      0             1(12%)          0(0%)
shop        2      1             2(25%)          0(0%)
";
        same(plugin(&plane, "namespaces", "")?.out, table)?;
        let teams = json!({
            "/items/0/name": null, "/items/0/requests/cpu": 1000,
            "/items/1/name": "blue", "/items/1/requests/cpu": 1500,
            "/items/2/name": "red", "/items/2/requests/cpu": 500, "/items/2/unscheduledRequests/cpu": 9000,
        });
        has(&plugin(&plane, "namespaces --by team -o json", "")?.json()?, &teams)?;

        let groups = |flags| plugin(&plane, &format!("nodes --group-by pool {flags}"), "");
        contains(&groups("--no-headers")?.out, "3(37%)   1   0(0%)   8Gi")?;
        let free = json!({"/items/0/resources/cpu/free": 5000, "/items/0/schedulableFree/cpu": 1000});
        has(&groups("-o json")?.json()?, &free)?;
        let csv = groups("-o csv")?.out;
        contains(&csv, ",CPU-SCHEDULABLE-FREE,MEMORY-SCHEDULABLE-FREE,PODS-SCHEDULABLE-FREE\na,2,2,3000,5000,")?;
        contains(&csv, ",1000,8589934592,107\n")
    })
}

#[test]
fn the_api_lists_containers_and_answers_beside_stalled_uploads() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Inventory).await?;
        rig.api.create(NODES, &node("a", json!({}))).await?;
        let init = json!([
            {"name": "mesh", "image": "app", "restartPolicy": "Always", "resources": {"requests": {"cpu": "100m"}}},
            {"name": "migrate", "image": "app", "resources": {"limits": {"cpu": "2"}}},
        ]);
        rig.api.create_pod(&pod("web", "a", "1", json!({"spec": {"initContainers": init}}))).await?;
        rig.api.create_pod(&pod("zebra", "a", "0", json!({}))).await?;
        let inventory = rig.start().await?;
        let containers = json!([
            {"name": "mesh", "type": "Sidecar", "requests": {"cpu": 100}, "limits": {}},
            {"name": "migrate", "type": "Init", "requests": {"cpu": 2000}, "limits": {"cpu": 2000}},
            {"name": "main", "type": "App", "requests": {"cpu": 1000}, "limits": {}},
        ]);
        let route = "/api/v1/pods/default/web";
        has(&inventory.get(route).await?, &json!({"/requests/cpu": 2100, "/containers": containers}))?;

        let mut stalled = Vec::new();
        for _ in 0..3 {
            let mut upload = TcpStream::connect(inventory.api_address).await?;
            let head =
                "POST /api/v1/fit HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\nExpect: 100-continue\r\n\r\n";
            upload.write_all(head.as_bytes()).await?;
            // The server sends this line once the route has begun to wait for the body.
            let mut status = [0; 12];
            upload.read_exact(&mut status).await?;
            same(&status, b"HTTP/1.1 100")?;
            stalled.push(upload);
        }
        let manifest = pod("p", "", "1", json!({"kind": "Pod"})).to_string();
        same(inventory.request(Method::POST, "/api/v1/fit").body(manifest).send().await?.status(), 200)?;

        rig.proxy.always("pods", Fault::Refuse(500));
        let reply = inventory.get(route).await?;
        has(&reply, &json!({"/node": "a", "/containers": null}))?;
        contains(&reply["containersError"].to_string(), "cannot be read")
    })
}
