//! `fit` refuses the manifests that kubectl refuses, and reads the ones that it accepts.

use std::fs;

use anyhow::Result;
use nodekeep_testkit::{Program, Tool, isolated};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    objects::node,
    plugin::plugin,
    support::{NODES, Rig, contains, has, same},
};

const DEPLOYMENT: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {commit: abc}}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      affinity: {}
      containers:
        - name: main
          image: web
          resources:
            requests: {cpu: 1}
";

const PREFERENCE: &str = "affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: \
                          [{weight: 1, podAffinityTerm: {topologyKey: zone}}]}}";

#[test]
fn fit_and_kubectl_refuse_the_same_manifests() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Inventory).await?;
        rig.api.create(NODES, &node("a", json!({}))).await?;
        for (from, to, is_valid) in [
            ("affinity: {}", PREFERENCE, true),
            ("abc", "12e4567", true),
            ("replicas: 2", "replicas: 2.0", true),
            ("affinity: {}", "hostNetwork: yes", true),
            ("abc", "12e45", false),
            ("replicas", "replica", false),
            ("Deployment", "Deploymnet", false),
            ("  requests", "requests", false),
            ("  requests: {cpu: 1}", "nodeSelector: {a: b}", false),
            ("  requests: {cpu: 1}", "env: [{name: PORT, value: 80}]", false),
        ] {
            let manifest = DEPLOYMENT.replace(from, to);
            let theirs = rig.run(Tool::Kubectl, &["create", "--dry-run=server", "--filename=-"], &manifest).await;
            let ours = plugin(&rig, "fit -f -", &manifest)?;
            same((to, theirs.is_ok(), ours.status), (to, is_valid, Some(if is_valid { 0 } else { 2 })))?;
        }

        let newer = DEPLOYMENT.replace("affinity", "warmPool");
        fs::create_dir(rig.dir().join("app"))?;
        fs::write(rig.dir().join("app/web.yaml"), &newer)?;
        let warning = "the unknown field spec.template.spec.warmPool is ignored";
        let run = plugin(&rig, "fit -f app", "")?;
        same(run.status, Some(0))?;
        contains(&run.err, &format!("warning: app/web.yaml: Deployment web: {warning}"))?;

        let inventory = rig.start().await?;
        let reply: Value = inventory.request(Method::POST, "/api/v1/fit").body(newer).send().await?.json().await?;
        has(&reply, &json!({"/items/0/replicasThatFit": 2}))?;
        contains(&reply["notCounted"].to_string(), warning)
    })
}
