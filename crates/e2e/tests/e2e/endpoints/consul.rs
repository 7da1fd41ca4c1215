//! Consul, with its ACLs on.

use std::fs;

use nodekeep_testkit::{Daemon, Program, Tool, http_client, isolated};

use super::*;
use crate::support::contains;

const ADDRESS: &str = "127.0.0.1:8500";
const TOKEN: &str = "test-root";

async fn put(path: &str, body: &Value) -> Result<()> {
    let request = http_client().no_proxy().build()?.put(format!("http://{ADDRESS}/v1/catalog/{path}"));
    Ok(request.header("x-consul-token", TOKEN).json(body).send().await?.error_for_status().map(drop)?)
}

async fn register(id: &str, address: &str, port: u16, tag: &str, status: &str) -> Result<()> {
    let service = json!({"ID": id, "Service": "db", "Address": address, "Port": port, "Tags": [tag]});
    let check = json!({"Name": id, "Status": status, "ServiceID": id});
    put("register", &json!({"Node": "n", "Address": "192.0.2.100", "Service": service, "Check": check})).await
}

async fn consul(rig: &Rig) -> Result<Daemon> {
    let config = json!({
        "disable_update_check": true,
        "connect": {"enabled": false},
        "ports": {"serf_wan": -1, "dns": -1, "grpc": -1},
        "acl": {"enabled": true, "default_policy": "deny", "tokens": {"master": TOKEN}},
    });
    let file = rig.dir().join("consul.json");
    fs::write(&file, config.to_string())?;
    let flags = format!("agent -dev -bind=127.0.0.1 -client=127.0.0.1 -node=test -config-file={}", file.display());
    let flags: Vec<_> = flags.split(' ').collect();
    let mut daemon =
        Daemon::start(&Tool::Consul.path()?, &flags, &[("CHECKPOINT_DISABLE", "1")], rig.dir().join("consul.log"))?;
    daemon
        .until("Consul takes registrations", async || register("a", "192.0.2.1", 5432, "live", "passing").await)
        .await?;
    Ok(daemon)
}

#[test]
fn instances_are_followed_with_the_token_of_the_moment() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let mut consul = consul(&rig).await?;
        register("b", "", 0, "live", "warning").await?;
        register("c", "192.0.2.3", 5432, "other", "passing").await?;
        let (flag, error) =
            (format!("--allow-registry={ADDRESS}"), async |cause: &str| expect_source_error(&rig, "db", cause).await);
        let mut controller = start(&rig, &[&flag]).await?;
        let source = json!({
            "url": format!("http://{ADDRESS}/"),
            "service": "db",
            "tags": ["live"],
            "secretRef": {"name": "consul"},
        });
        create(&rig, "db", &[], json!({"endpointSource": {"endpoints": null, "consul": source}})).await?;
        error("add that namespace to the chart's value endpoints.secretNamespaces").await?;
        same(controller.page("/readyz").await?.0, 200)?;

        set_values(&rig, "secretNamespaces={default}").await?;
        rig.api.create(SECRETS, &json!({"metadata": {"name": "consul"}, "stringData": {"token": "wrong"}})).await?;
        error("no Secret consul with the label").await?;
        let secret = format!("{SECRETS}/consul");
        rig.api.patch(&secret, &json!({"metadata": {"labels": {"nodekeep.dev/credentials": "true"}}})).await?;
        error("HTTP status 403").await?;
        rig.api.patch(&secret, &json!({"stringData": {"token": format!("{TOKEN}\n")}})).await?;
        expect_routes(&rig, "db", &["web 192.0.2.1 5432", "web 192.0.2.100 80 unready"]).await?;
        let entry = json!({
            "address": "192.0.2.100:80",
            "name": "b",
            "servicePort": 80,
            "status": "Unhealthy",
            "reason": "the source marks the server as 'warning'",
        });
        rig.expect(&resource("db"), json!({"/status/endpoints/1": entry, "/status/source": null})).await?;

        edit(&rig, "db", json!({"endpointSource": {"consul": {"warningIsReady": true}}})).await?;
        expect_routes(&rig, "db", &["web 192.0.2.1 5432", "web 192.0.2.100 80"]).await?;
        register("a", "192.0.2.1", 5432, "live", "critical").await?;
        let routes = ["web 192.0.2.1 5432 unready", "web 192.0.2.100 80"];
        expect_routes(&rig, "db", &routes).await?;
        // It has been blocking, and not polling.
        let log = consul.log();
        contains(&log, "wait=45s")?;
        same(log.matches("/v1/health/service/db").count() < 25, true).context(log)?;

        controller.daemon.kill();
        consul.kill();
        rig.proxy.take_requests();
        let _controller = start(&rig, &[&flag]).await?;
        error("connection refused").await?;
        expect_routes(&rig, "db", &routes).await?;
        expect_nothing_published(&rig)
    })
}
