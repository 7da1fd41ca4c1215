//! A real Prometheus that finds pods by their annotations.

use std::{fs, net::SocketAddr};

use anyhow::{Context, Result};
use nodekeep_testkit::{Console, Daemon, Tool, free_address, http_client};
use serde_json::{Value, json};

use super::checks::NAMESPACE;

pub(super) struct Prometheus {
    address: SocketAddr,
    _daemons: [Daemon; 2],
}

impl Prometheus {
    /// Starts Prometheus. It scrapes through the API server, because a kind cluster's pods cannot be reached from
    /// outside.
    pub(super) fn start(console: &Console) -> Result<Self> {
        let address = free_address()?;
        let api = free_address()?;
        let dir = console.dir();
        let flags = [
            "proxy".into(),
            format!("--port={}", api.port()),
            format!("--kubeconfig={}", console.kubeconfig().display()),
        ];
        let proxy = Daemon::start(&Tool::Kubectl.path()?, &flags, &[], dir.join("kubectl-proxy.log"))?;

        let pod = |fact| format!("__meta_kubernetes_pod_{fact}");
        let config = json!({"scrape_configs": [{
            "job_name": "pods",
            "scrape_interval": "2s",
            "kubernetes_sd_configs": [{
                "role": "pod",
                "api_server": format!("http://{api}"),
                "namespaces": {"names": [NAMESPACE]},
            }],
            "relabel_configs": [
                {"source_labels": [pod("annotation_prometheus_io_scrape")], "regex": "true", "action": "keep"},
                {
                    "source_labels":
                        (["name", "annotation_prometheus_io_port", "annotation_prometheus_io_path"].map(pod)),
                    "regex": "(.+);(.+);(.+)",
                    "target_label": "__metrics_path__",
                    "replacement": format!("/api/v1/namespaces/{NAMESPACE}/pods/$1:$2/proxy$3"),
                },
                {"target_label": "__address__", "replacement": api.to_string()},
                {"source_labels": [pod("name")], "target_label": "pod"},
            ],
        }]});
        fs::write(dir.join("prometheus.yaml"), serde_yaml::to_string(&config)?)?;
        let flags = [
            format!("--config.file={}", dir.join("prometheus.yaml").display()),
            format!("--storage.tsdb.path={}", dir.join("prometheus").display()),
            format!("--web.listen-address={address}"),
        ];
        let server = Daemon::start(&Tool::Prometheus.path()?, &flags, &[], dir.join("prometheus.log"))?;
        Ok(Self { address, _daemons: [proxy, server] })
    }

    /// Returns the value of a query that has one sample.
    pub(super) async fn value(&self, query: &str) -> Result<f64> {
        let url =
            reqwest::Url::parse_with_params(&format!("http://{}/api/v1/query", self.address), [("query", query)])?;
        let reply: Value = http_client().no_proxy().build()?.get(url).send().await?.json().await?;
        let value = reply.pointer("/data/result/0/value/1").and_then(Value::as_str);
        Ok(value.with_context(|| format!("{query} gave {reply}"))?.parse()?)
    }
}
