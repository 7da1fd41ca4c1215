//! A scheduler extender that hears which nodes have passed the real filters, and keeps at most the one that we name.

use std::{collections::BTreeMap, fs, sync::Arc};

use anyhow::Result;
use axum::{Json, Router, routing::post};
use nodekeep_testkit::{ControlPlane, Daemon, free_address};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// This annotation on a pod names the only node that the extender keeps. Without it, the pod is never bound.
pub(super) const DESTINATION: &str = "example.com/destination";

pub(super) struct Extender {
    config_flag: String,
    /// By the name of the pod.
    passed: Arc<Mutex<BTreeMap<String, Vec<String>>>>,
}

impl Extender {
    pub(super) async fn start(plane: &ControlPlane) -> Result<Self> {
        let address = free_address()?;
        let passed = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let heard = Arc::clone(&passed);
        let filter = async move |Json(mut arguments): Json<Value>| {
            let nodes: Vec<String> = serde_json::from_value(arguments["NodeNames"].take()).unwrap_or_default();
            let pod = &arguments["Pod"];
            let (kept, rejected): (Vec<_>, Vec<_>) =
                nodes.iter().partition(|node| pod["metadata"]["annotations"][DESTINATION] == **node);
            let failed: Value = rejected.iter().map(|node| (node.as_str(), "passed")).collect();
            let reply = json!({"NodeNames": kept, "FailedNodes": failed});
            heard.lock().insert(name(pod).to_owned(), nodes);
            Json(reply)
        };
        let router = Router::new().route("/filter", post(filter));
        tokio::spawn(axum::serve(TcpListener::bind(address).await?, router).into_future());
        let profile =
            json!({"schedulerName": "default-scheduler", "plugins": {"postFilter": {"disabled": [{"name": "*"}]}}});
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": plane.kubeconfig(), "qps": 500, "burst": 1000},
            "percentageOfNodesToScore": 100,
            "profiles": [profile],
            "extenders": [{"urlPrefix": format!("http://{address}"), "filterVerb": "filter", "nodeCacheCapable": true}],
        });
        let path = plane.dir().join("scheduler.json");
        fs::write(&path, config.to_string())?;
        Ok(Self { config_flag: format!("--config={}", path.display()), passed })
    }

    /// Starts a scheduler that consults this extender, and never preempts.
    pub(super) fn spawn_scheduler(&self, plane: &ControlPlane) -> Result<Daemon> {
        plane.spawn_scheduler(free_address()?, std::slice::from_ref(&self.config_flag))
    }

    /// The nodes that passed the filters for this pod. The scheduler does not call the extender when none has.
    pub(super) fn take_passed(&self, pod: &Value) -> Option<Vec<String>> {
        self.passed.lock().remove(name(pod))
    }
}

fn name(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().unwrap_or_default()
}
