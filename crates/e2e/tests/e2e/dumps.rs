//! The plugin, on dumps that kubectl makes of a real cluster.

use anyhow::{Context, Result};
use nodekeep_testkit::{ControlPlane, Options, isolated};
use serde_json::json;

use crate::{
    objects::{node, pod},
    plugin::{Run, plugin},
    support::{NODES, contains, same},
};

#[test]
fn every_form_of_cluster_info_dump_gives_the_clusters_answer() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        // These nodes have no address, so each container's log is an error message, and no kubelet is called.
        for name in ["a", "b"] {
            plane.api.create(NODES, &node(name, json!({}))).await?;
        }
        plane.api.create_namespace("shop").await?;
        for (namespace, name, node) in [("default", "web", "a"), ("shop", "db", "a"), ("shop", "cart", "b")] {
            plane.api.create_pod(&pod(name, node, "1", json!({"metadata": {"namespace": namespace}}))).await?;
        }
        let live = plugin(&plane, "nodes -o json", "")?;
        same(&live.json()?["items"][0]["resources"]["cpu"]["requested"], 2000)?;
        for format in ["json", "yaml"] {
            let dump = plane.kubectl(&["cluster-info", "dump", "-A", "-o", format]).await?;
            contains(&dump, "==== START logs for container main of pod shop/db ====")?;
            same(&plugin(&plane, "nodes -o json --from -", &dump)?, &live).context(format)?;

            let directory = format!("--output-directory={}", plane.dir().join(format).display());
            plane.kubectl(&["cluster-info", "dump", "-A", "-o", format, &directory]).await?;
            same(&plugin(&plane, &format!("nodes -o json --from {format}"), "")?, &live).context(format)?;
        }
        let partial = plugin(&plane, "nodes --from -", &plane.kubectl(&["cluster-info", "dump"]).await?)?;
        contains(&partial.err, "covers only 2 of the cluster's namespaces")?;

        plane.kubectl(&["create", "deployment", "web", "--image=app"]).await?;
        let parts = [
            plane.kubectl(&["get", "node", "b", "-o", "json"]).await?,
            plane.kubectl(&["get", "pods,deployments,services", "-A", "-o", "json"]).await?,
            plane.kubectl(&["get", "pod", "web", "-o", "json"]).await?,
        ];
        let Run { status, err, .. } = plugin(&plane, "nodes --from -", &parts.concat())?;
        same((status, err.lines().count()), (Some(0), 3))?;
        contains(&err, "they were skipped: 1 Deployment.apps\n")?;
        contains(&err, "repeats the name of a Pod, so only the last counts: 1 skipped")?;
        contains(&err, "has 2 pods on nodes that it lacks (a)")
    })
}
