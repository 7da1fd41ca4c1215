//! Offers, and the stream of changes.

use anyhow::{Context, Result};
use nodekeep_testkit::{Controller, Options, Program, Tool, eventually, isolated};
use reqwest::{Method, Response};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpStream};

use super::{expect, install, start};
use crate::{
    objects::{merged, node, pod},
    support::{NODES, PODS, Rig, contains, has, same},
};

pub(super) struct Events(pub(super) Response, pub(super) String);

impl Events {
    async fn open(inventory: &Controller, query: &str) -> Result<Self> {
        let reply = inventory.request(Method::GET, &format!("/api/v1/watch?{query}")).send().await?;
        Ok(Self(reply.error_for_status()?, String::new()))
    }

    /// The very next event must have this name and these fields.
    pub(super) async fn expect(&mut self, name: &str, fields: Value) -> Result<()> {
        let next = async {
            loop {
                while let Some(end) = self.1.find("\n\n") {
                    let event: String = self.1.drain(..end + 2).collect();
                    if let Some((name, data)) = event.split_once("\ndata: ") {
                        return anyhow::Ok((name.to_owned(), serde_json::from_str::<Value>(data)?));
                    }
                }
                self.1.push_str(str::from_utf8(&self.0.chunk().await?.context("the stream ended")?)?);
            }
        };
        let (actual, data) = tokio::time::timeout(std::time::Duration::from_secs(60), next).await??;
        same(actual, format!("event: {name}")).with_context(|| data.to_string()).and(has(&data, &fields))
    }
}

#[test]
fn an_offer_is_withdrawn_as_soon_as_it_stops_holding() -> Result<()> {
    isolated(async {
        let offers = json!({
            "excludeZones": ["far"],
            "schedulerTaint": {"key": "scheduler", "value": "ours"},
            "tolerations": [{"key": "gpu", "operator": "Exists"}],
            "attributePrefixes": ["example.com/"],
            "requiredAttributes": ["rack"],
        });
        let mut rig = install(Options::default(), &json!({"offers": offers})).await?;
        let taints = |value: &str| {
            let taints = [("scheduler", value), ("gpu", "")];
            json!({
                "spec": {
                    "taints": taints.map(|(key, value)| json!({"key": key, "value": value, "effect": "NoSchedule"})),
                },
            })
        };
        let rack = |rack: Value| json!({"metadata": {"annotations": {"example.com/rack": rack}}});
        let zone = |zone| json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}});
        let ready = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        let cordon = |on| json!({"spec": {"unschedulable": on}});
        rig.api.create(NODES, &node("a", merged(taints("ours"), rack("7".into())))).await?;
        rig.api.create(NODES, &node("bare", json!({}))).await?;
        let inventory = start(&rig, &[]).await?;
        let offered = json!({"/items/0/name": "a", "/items/0/attributes": {"rack": "7"}, "/items/1": null});
        expect(&inventory, "/api/v1/offers", offered.clone()).await?;

        let mut events = Events::open(&inventory, "offers=true").await?;
        events.expect("snapshot", offered).await?;
        rig.api.create_pod(&pod("elsewhere", "bare", "1", json!({}))).await?;
        rig.api.create_pod(&pod("web", "a", "1", json!({}))).await?;
        events.expect("update", json!({"/name": "a", "/resources/cpu/free": 3000})).await?;
        for (path, spoil, mend, code) in [
            ("a", taints("theirs"), taints("ours"), "OtherScheduler"),
            ("a", zone("far"), zone("near"), "ExcludedZone"),
            ("a", cordon(true), cordon(false), "Cordoned"),
            ("a", rack(Value::Null), rack("8".into()), "MissingAttribute"),
            ("a/status", ready("Unknown"), ready("True"), "NotReady"),
        ] {
            rig.api.patch(&format!("{NODES}/{path}"), &spoil).await?;
            events.expect("remove", json!({"": {"name": "a"}})).await?;
            has(&inventory.get("/api/v1/nodes/a").await?, &json!({"/notOffered/0/code": code, "/notOffered/1": null}))?;
            rig.api.patch(&format!("{NODES}/{path}"), &mend).await?;
            events.expect("update", json!({"/name": "a", "/notOffered": []})).await?;
        }
        rig.plane.stop(Tool::ApiServer);
        events.expect("stale", json!({})).await
    })
}

#[test]
fn a_pod_is_followed_with_its_nodes_address() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Inventory).await?;
        let app = |app| json!({"metadata": {"labels": {"app": app}}});
        for (name, label) in [("web", "web"), ("db", "db")] {
            rig.api.create_pod(&pod(name, "a", "1", app(label))).await?;
        }
        let inventory = rig.start().await?;
        let mut events = Events::open(&inventory, "pods=app%3Dweb").await?;
        events
            .expect("snapshot", json!({"/items/0/node": "a", "/items/0/hostAddress": null, "/items/1": null}))
            .await?;
        let addresses = json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.1.0.4"}]}});
        rig.api.create(NODES, &node("a", addresses)).await?;
        let placed = json!({"/name": "web", "/hostAddress": "10.1.0.4", "/attributes": {"hostIp": "10.1.0.4"}});
        events.expect("update", placed.clone()).await?;
        expect(&inventory, "/api/v1/pods/default/web", merged(placed, json!({"/phase": "Pending"}))).await?;

        rig.api.patch(&format!("{PODS}/web"), &json!({"metadata": {"labels": {"unseen": "1"}}})).await?;
        rig.api.patch(&format!("{PODS}/db"), &app("web")).await?;
        events.expect("update", json!({"/name": "db"})).await?;
        rig.api.patch(&format!("{PODS}/web"), &app("other")).await?;
        events.expect("remove", json!({"": {"namespace": "default", "name": "web"}})).await?;
        rig.api.delete(&format!("{PODS}/web")).await?;
        rig.api.delete_within(&format!("{PODS}/db"), 30).await?;
        events.expect("update", json!({"/name": "db", "/terminating": true})).await?;
        rig.api.delete(&format!("{PODS}/db")).await?;
        events.expect("remove", json!({"/name": "db"})).await
    })
}

#[test]
fn a_reader_that_stalls_holds_nobody_up_and_gets_the_latest_state() -> Result<()> {
    isolated(async {
        const CHANGES: usize = 120;
        let rig = install(Options::default(), &json!({"offers": {"attributePrefixes": ["a/"]}})).await?;
        rig.api.create(NODES, &node("a", json!({}))).await?;
        let inventory = start(&rig, &[]).await?;
        let (mut slow, mut quick) = (Events::open(&inventory, "").await?, Events::open(&inventory, "").await?);
        quick.expect("snapshot", json!({})).await?;
        // Together far more than the sockets hold.
        for number in 0..CHANGES {
            let annotations = json!({"a/filler": "x".repeat(200_000), "a/number": number.to_string()});
            rig.api.patch(&format!("{NODES}/a"), &json!({"metadata": {"annotations": annotations}})).await?;
            quick.expect("update", json!({"/attributes/number": number.to_string()})).await?;
        }
        slow.expect("snapshot", json!({})).await?;
        for _ in 0..CHANGES / 2 {
            if slow.expect("update", json!({"/attributes/number": (CHANGES - 1).to_string()})).await.is_ok() {
                return Ok(());
            }
        }
        anyhow::bail!("the changes were queued for the slow reader")
    })
}

#[test]
fn watchers_and_connections_are_bounded() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Inventory).await?;
        let (inventory, mut watchers, mut idle) = (rig.start().await?, Vec::new(), Vec::new());
        for _ in 0..256 {
            watchers.push(Events::open(&inventory, "").await?);
        }
        contains(&Events::open(&inventory, "").await.err().context("it was admitted")?.to_string(), "429")?;
        for _ in 0..256 {
            idle.push(TcpStream::connect(inventory.api_address).await?);
        }
        let (mut extra, mut reply) = (TcpStream::connect(inventory.api_address).await?, String::new());
        tokio::io::AsyncWriteExt::write_all(&mut extra, b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").await?;
        extra.read_to_string(&mut reply).await?;
        contains(&reply, "429 Too Many Requests")?;
        drop((watchers, idle));
        eventually("there is room again", async || Events::open(&inventory, "").await).await.map(drop)
    })
}
