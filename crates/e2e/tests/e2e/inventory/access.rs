//! Who may look, and what the API says of itself.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{Options, Pki, Profile, Program, binaries, eventually, http_client, isolated};
use reqwest::{Certificate, Client, Method};
use serde_json::{Value, json};

use super::{install, rotations, start, watching::Events};
use crate::{
    objects::{custom, node, pod},
    support::{NODES, OURS, Rig, contains, has, same},
};

/// Writes a new certificate, and gives a client that trusts only that.
fn certify(rig: &Rig) -> Result<Client> {
    let pki = Pki::generate()?;
    fs::write(rig.dir().join("api.crt"), pki.certificate)?;
    fs::write(rig.dir().join("api.key"), pki.key)?;
    Ok(http_client().no_proxy().tls_certs_only([Certificate::from_pem(pki.ca.as_bytes())?]).build()?)
}

async fn token_for(rig: &Rig, name: &str, kinds: &str) -> Result<String> {
    rig.kubectl(&["create", "serviceaccount", name]).await?;
    rig.kubectl(&["create", "clusterrole", name, "--verb=list", "--resource", kinds]).await?;
    let account = format!("--serviceaccount=default:{name}");
    rig.kubectl(&["create", "clusterrolebinding", name, "--clusterrole", name, &account]).await?;
    rig.token("default", name).await
}

#[test]
fn beyond_loopback_a_caller_sees_only_what_it_may_list() -> Result<()> {
    isolated(async {
        let rig = install(Options::default(), &json!({"api": {"tlsSecret": "api"}})).await?;
        rig.install_crds().await?;
        let uid = rig.api.create(NODES, &node("a", json!({}))).await?["metadata"]["uid"].take();
        rig.api.create_pod(&pod("secret-pod", "a", "1", json!({}))).await?;
        rig.api.create(&format!("{OURS}/managednodes"), &custom("ManagedNode", "a", json!({"nodeUID": uid}))).await?;
        let blocker = json!({"code": "DoNotDisrupt", "message": "pod secret-pod", "since": "2026-01-01T00:00:00Z"});
        let status = json!({"status": {"due": "Expired", "blockedBy": [blocker]}});
        rig.api.patch(&format!("{OURS}/managednodes/a/status"), &status).await?;
        let (nothing, nodes) = (token_for(&rig, "nothing", "pods").await?, token_for(&rig, "nodes", "nodes").await?);
        let (both, client) = (token_for(&rig, "both", "nodes,pods").await?, certify(&rig)?);
        let [cert, key] = [("cert", "crt"), ("key", "key")]
            .map(|(flag, ending)| format!("--api-tls-{flag}={}/api.{ending}", rig.dir().display()));
        let inventory = start(&rig, &[&cert, &key]).await?;
        let url = |path: &str| format!("https://{}{path}", inventory.api_address);

        let open = ["nodes", "offers", "summary", "watch", "watch?offers=true"].map(|path| (path, 200));
        let naming =
            ["nodes/a", "pods/default/secret-pod", "garbage", "watch?pods=", "watch?%70ods=a", "fit?without=pool"];
        for (path, with_nodes) in open.into_iter().chain(naming.map(|path| (path, 403))) {
            for (token, status) in [("", 401), ("forged", 401), (&nothing, 403), (&nodes, with_nodes), (&both, 200)] {
                let method = if path.starts_with("fit") { Method::POST } else { Method::GET };
                let reply = client.request(method, url(&format!("/api/v1/{path}"))).bearer_auth(token).send().await?;
                same(reply.status(), status).context(path)?;
            }
        }
        for (path, kind) in [("policies", "disruptionpolicies"), ("history", "nodedisruptions")] {
            let allowed = token_for(&rig, path, &format!("nodes,{kind}")).await?;
            let get =
                async |path: &str, token| client.get(url(&format!("/api/v1/{path}"))).bearer_auth(token).send().await;
            same(get(path, &allowed).await?.status(), 200)?;
            same(get("nodes/a", &allowed).await?.status(), 403)?;
            contains(&get(path, &both).await?.text().await?, &format!("you may not list {kind}"))?;
        }
        let list = client.get(url("/api/v1/nodes")).bearer_auth(&nodes).send().await?.text().await?;
        ensure!(list.contains("DoNotDisrupt") && !list.contains("secret-pod"), "{list}");
        ensure!(inventory.get("/api/v1/nodes").await.is_err(), "it answers without TLS");
        same(client.get(url("/")).send().await?.status(), 200)?;

        let mut events = Events(client.get(url("/api/v1/watch")).bearer_auth(&nodes).send().await?, String::new());
        events.expect("snapshot", json!({"/items/0/disruption/due": "Expired"})).await?;
        rig.kubectl(&["delete", "clusterrolebinding", "nodes"]).await?;
        let renewed = certify(&rig)?;
        contains(&events.expect("none", json!({})).await.err().context("an event came")?.to_string(), "ended")?;
        eventually("the new certificate is served", async || Ok(renewed.get(url("/")).send().await?)).await.map(drop)
    })
}

#[test]
fn a_bad_config_or_an_open_address_stops_start_up() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Inventory).await?;
        let path = rig.dir().join("config.yaml");
        fs::write(&path, "gc:\r\n  deadNode:\r\n    selecter: a=b\r\n")?;
        let config = format!("--config={}", path.display());
        let mut refused = rig.spawn_via(&rig.proxy.url(), &[&config])?;
        same(refused.daemon.exit().await?.code(), Some(2))?;
        contains(&refused.daemon.log(), "config.yaml: line 3: gc.deadNode.selecter: unknown field")?;

        let mut open = Command::new(binaries(Profile::Debug)?.join("nodekeep-inventory"));
        let output = open
            .args(["--listen=127.0.0.1:0", "--api-listen=10.77.0.1:8081", "--kubeconfig"])
            .arg(rig.kubeconfig())
            .output()?;
        contains(&String::from_utf8(output.stderr)?, "needs --api-tls-cert")
    })
}

/// Whether `value` has every field that `schema` requires, and no other than it lists.
fn conforms(value: &Value, schema: &Value, document: &Value) -> Result<()> {
    if let Some(reference) = schema["$ref"].as_str() {
        return conforms(value, document.pointer(reference.trim_start_matches('#')).context("it dangles")?, document);
    }
    for required in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        ensure!(value.get(required).is_some(), "{value} lacks {required}");
    }
    for (key, field) in value.as_object().into_iter().flatten().filter(|_| schema["type"] == "object") {
        let described = schema["properties"].get(key).or(schema.get("additionalProperties"));
        conforms(field, described.with_context(|| format!("{key} is not described"))?, document)?;
    }
    value.as_array().into_iter().flatten().try_for_each(|item| conforms(item, &schema["items"], document))
}

#[test]
fn every_reply_is_as_the_openapi_document_says() -> Result<()> {
    isolated(async {
        let values = json!({"api": {"readRotations": true}, "gc": {"orphanedPod": {"after": "0s"}}});
        let rig = install(Options::default(), &values).await?;
        rig.install_crds().await?;
        rotations::create_policy(&rig).await?;
        rotations::create_record(&rig, 0).await?;
        rig.api
            .create(NODES, &node("a", json!({"spec": {"taints": [{"key": "k", "effect": "PreferNoSchedule"}]}})))
            .await?;
        for (name, node) in [("a", "a"), ("orphan", "gone")] {
            rig.api.create_pod(&pod(name, node, "1", json!({}))).await?;
        }
        let inventory = start(&rig, &[]).await?;
        let document = inventory.get("/openapi.json").await?;
        let paths = document["paths"].as_object().context("no paths")?;
        same(paths.len(), 10)?;
        has(&paths["/api/v1/summary"], &json!({"/get/parameters/0/name": "groupBy"}))?;
        for (path, operations) in paths.iter().filter(|(path, _)| *path != "/api/v1/watch") {
            let (method, operation) = operations.as_object().and_then(|it| it.iter().next()).context("no method")?;
            let path = path.replace("{name}", "a").replace("{namespace}", "default");
            let request = inventory.request(method.to_uppercase().parse()?, &path);
            let reply = request.body(pod("p", "", "9", json!({"kind": "Pod"})).to_string()).send().await?;
            contains(reply.headers()["content-security-policy"].to_str()?, "default-src 'none'")?;
            let reply: Value = reply.error_for_status()?.json().await?;
            ensure!(reply["items"] != json!([]), "{path} has nothing to check");
            conforms(&reply, &operation["responses"]["200"]["content"]["application/json"]["schema"], &document)?;
        }
        Ok(())
    })
}
