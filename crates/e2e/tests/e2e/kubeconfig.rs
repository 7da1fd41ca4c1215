//! The kubeconfigs that work in kubectl also work here.

mod certificates;
mod tunnel;

use std::{
    fs,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use nodekeep_client::{Cluster, Connection, Kind};
use nodekeep_testkit::{
    ControlPlane, Fault, Options, PLUGIN, Pki, Profile, Proxy, Verb, binaries, eventually, isolated,
};
use serde_json::{Value, json};

use self::{certificates::ClientCa, tunnel::Tunnel};
use crate::{
    objects::{merged, node},
    support::{NODES, contains, same},
};

/// Writes the file `config`: the administrator's kubeconfig, with these changes to its cluster and its user.
fn write_config(plane: &ControlPlane, cluster: Value, user: Value) -> Result<()> {
    let cluster = merged(json!({"server": plane.url(), "certificate-authority": "ca.crt"}), cluster);
    let config = json!({
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": merged(json!({"token": plane.admin_token()}), user)}],
        "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "here",
    });
    Ok(fs::write(plane.dir().join("config"), config.to_string())?)
}

/// Runs `kubectl nodekeep nodes` with no terminal, and checks that it lists the node. Its standard error is the error.
fn list_nodes(plane: &ControlPlane, variables: &[(&str, &str)]) -> Result<()> {
    let mut command = Command::new(binaries(Profile::Debug)?.join(PLUGIN));
    command.arg("nodes").current_dir(plane.dir()).stdin(Stdio::null());
    let output = command.env_clear().env("KUBECONFIG", "config").envs(variables.iter().copied()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    contains(&String::from_utf8(output.stdout)?, "worker-1")
}

fn fails_with(outcome: Result<()>, cause: &str) -> Result<()> {
    contains(&outcome.err().with_context(|| format!("expected a failure with {cause:?}"))?.to_string(), cause)
}

async fn start(options: Options) -> Result<ControlPlane> {
    let plane = ControlPlane::start(options).await?;
    plane.api.create(NODES, &node("worker-1", json!({}))).await?;
    Ok(plane)
}

#[test]
fn files_proxies_and_throttling_work_as_in_kubectl() -> Result<()> {
    isolated(async {
        let plane = start(Options::default()).await?;
        check_merged_files(&plane)?;
        check_empty_fields(&plane)?;
        check_proxies(&plane).await?;
        check_throttling(&plane).await
    })
}

fn check_empty_fields(plane: &ControlPlane) -> Result<()> {
    let reply = json!({"status": {"token": plane.admin_token()}}).to_string();
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/echo", "args": [reply]});
    let cluster = json!({"certificate-authority-data": "", "tls-server-name": ""});
    let user = json!({
        "client-certificate-data": "", "client-key-data": "", "token": "", "username": "", "password": "", "exec": exec,
    });
    write_config(plane, cluster, user)?;
    list_nodes(plane, &[])
}

fn check_merged_files(plane: &ControlPlane) -> Result<()> {
    write_config(plane, json!({}), json!({}))?;
    fs::write(plane.dir().join("blank"), "apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: \"\"\n")?;
    fs::write(plane.dir().join("garbled"), "clusters: 3")?;
    for files in ["missing:config", "config:missing", "blank:config"] {
        list_nodes(plane, &[("KUBECONFIG", files)]).context(files)?;
    }
    fails_with(list_nodes(plane, &[("KUBECONFIG", "missing:absent")]), "missing")?;
    fails_with(list_nodes(plane, &[("KUBECONFIG", "garbled:config")]), "cannot read kubeconfig")
}

async fn check_proxies(plane: &ControlPlane) -> Result<()> {
    let tunnel = Tunnel::start(plane.url().trim_start_matches("https://").parse()?).await?;
    let bare = tunnel.address.to_string();
    let url = format!("http://{bare}");
    list_nodes(plane, &[("HTTPS_PROXY", &url)])?;
    same(tunnel.take_requests(), "").context("a server on loopback is reached directly")?;

    // Nothing listens at this address, so only the tunnel leads to the API server.
    write_config(plane, json!({"server": "https://10.77.0.1:1", "tls-server-name": "localhost"}), json!({}))?;
    for proxy in [&url, &bare] {
        list_nodes(plane, &[("HTTPS_PROXY", proxy)])?;
        contains(&tunnel.take_requests(), "CONNECT 10.77.0.1:1 ")?;
    }
    list_nodes(plane, &[("https_proxy", &format!("me:p%40ss@{bare}"))])?;
    contains(&tunnel.take_requests(), &STANDARD.encode("me:p@ss"))?;
    fails_with(list_nodes(plane, &[("HTTPS_PROXY", &url), ("NO_PROXY", "10.77.0.0/16")]), "refused")?;

    write_config(plane, json!({"proxy-url": url}), json!({}))?;
    list_nodes(plane, &[("NO_PROXY", "127.0.0.1")])?;
    contains(&tunnel.take_requests(), "CONNECT 127.0.0.1:")
}

async fn check_throttling(plane: &ControlPlane) -> Result<()> {
    let proxy = Proxy::start(plane).await?;
    write_config(plane, json!({"server": proxy.url()}), json!({}))?;
    proxy.once(Verb::List, "pods", Fault::Refuse(429));
    list_nodes(plane, &[])?;
    same(proxy.requests().iter().filter(|request| request.resource == "pods").count(), 2)
}

#[test]
fn certificates_and_exec_plugins_work_as_in_kubectl() -> Result<()> {
    isolated(async {
        let ca = ClientCa::generate()?;
        let plane = start(Options { client_ca: Some(ca.certificate.clone()), ..Options::default() }).await?;
        plane.kubectl(&["create", "clusterrolebinding", "ann", "--clusterrole=cluster-admin", "--user=ann"]).await?;
        check_certificates(&plane, &ca).await?;
        check_exec_plugin(&plane)?;
        check_renewal(&plane, &ca).await
    })
}

async fn check_certificates(plane: &ControlPlane, ca: &ClientCa) -> Result<()> {
    let (certificate, key) = ca.issue("ann")?;
    fs::write(plane.dir().join("ann.key"), key)?;
    let user = json!({"token": null, "client-certificate-data": STANDARD.encode(certificate), "client-key": "ann.key"});
    write_config(plane, json!({}), user.clone())?;
    eventually("the role is in force", async || list_nodes(plane, &[])).await?;
    fs::write(plane.dir().join("other.key"), ca.issue("ann")?.1)?;
    write_config(plane, json!({}), merged(user, json!({"client-key": "other.key"})))?;
    fails_with(list_nodes(plane, &[]), "cannot reach the API server")?;

    write_config(plane, json!({"certificate-authority": "tls.crt"}), json!({}))?;
    list_nodes(plane, &[])?;
    write_config(plane, json!({"certificate-authority": "tls.crt", "tls-server-name": "other.example"}), json!({}))?;
    fails_with(list_nodes(plane, &[]), "not valid for name")?;
    fs::write(plane.dir().join("other.crt"), Pki::generate()?.certificate)?;
    write_config(plane, json!({"certificate-authority": "other.crt"}), json!({}))?;
    fails_with(list_nodes(plane, &[]), "invalid peer certificate")
}

/// Configures a plugin that appends its request to the file `runs`, and prints the file `credential`.
fn write_exec_config(plane: &ControlPlane, mode: &str) -> Result<()> {
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "/bin/sh",
        "args": ["-c", r#"echo "$KUBERNETES_EXEC_INFO" >>"$DIR/runs"; /bin/cat "$DIR/credential""#],
        "env": [{"name": "DIR", "value": plane.dir()}],
        "interactiveMode": mode,
    });
    fs::write(plane.dir().join("runs"), "")?;
    write_config(plane, json!({}), json!({"token": null, "exec": exec}))
}

fn set_credential(plane: &ControlPlane, status: &Value) -> Result<()> {
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
    Ok(fs::write(plane.dir().join("credential"), credential.to_string())?)
}

/// Returns `spec.interactive` of each run of the plugin.
fn runs(plane: &ControlPlane) -> Result<Vec<Value>> {
    let requests = fs::read_to_string(plane.dir().join("runs"))?;
    requests.lines().map(|line| Ok(serde_json::from_str::<Value>(line)?["spec"]["interactive"].take())).collect()
}

fn check_exec_plugin(plane: &ControlPlane) -> Result<()> {
    write_exec_config(plane, "IfAvailable")?;
    set_credential(plane, &json!({"token": plane.admin_token()}))?;
    list_nodes(plane, &[])?;
    same(runs(plane)?, [false])?;
    set_credential(plane, &json!({}))?;
    fails_with(list_nodes(plane, &[]), "did not print an ExecCredential")?;
    write_exec_config(plane, "Always")?;
    fails_with(list_nodes(plane, &[]), "not a terminal")
}

async fn user_name(cluster: &Cluster) -> Result<Value> {
    let kind = Kind {
        api_version: "authentication.k8s.io/v1".into(),
        name: "SelfSubjectReview".into(),
        plural: "selfsubjectreviews".into(),
    };
    let mut review: Value = cluster.review(&kind, &json!({"apiVersion": kind.api_version, "kind": kind.name})).await?;
    Ok(review["status"]["userInfo"]["username"].take())
}

async fn check_renewal(plane: &ControlPlane, ca: &ClientCa) -> Result<()> {
    let issue = |user: &str, until: &str| {
        let (certificate, key) = ca.issue(user)?;
        let status = json!({"clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": until});
        set_credential(plane, &status)
    };
    write_exec_config(plane, "Never")?;
    set_credential(plane, &json!({"token": "revoked"}))?;
    let connection = Connection { kubeconfig: Some(plane.dir().join("config")), context: None };
    let cluster = connection.open("test").await?;
    fails_with(user_name(&cluster).await.map(drop), "401")?;
    issue("ann", "2020-01-01T00:00:00Z")?;
    same(user_name(&cluster).await?, "ann").context("a refused credential is renewed")?;
    issue("bob", "2120-01-01T00:00:00Z")?;
    same(user_name(&cluster).await?, "bob").context("an expired certificate is renewed")?;
    same(user_name(&connection.reopen(&cluster, "test").await?).await?, "bob")?;
    same(runs(plane)?.len(), 3)
}
