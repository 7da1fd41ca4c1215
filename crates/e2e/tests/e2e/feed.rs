//! The list-and-watch loop, through the fault proxy.

mod every_field;

use std::{fs, process::Command, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use nodekeep_client::{Cluster, Connection, Feed};
use nodekeep_fleet::{Fleet, Update, wire};
use nodekeep_testkit::{ControlPlane, Fault, Options, Proxy, Signal, Tool, Verb, eventually, isolated};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    objects::{node, pod},
    support::{NODES, PODS, contains, same},
};

/// A Fleet on feeds of its own.
struct Mirror {
    cluster: Cluster,
    fleet: Arc<Mutex<Fleet>>,
    /// Every pod that the feed has taken out of the Fleet, even for a moment.
    dropped: Arc<Mutex<Vec<String>>>,
    _feeds: [AbortOnDropHandle<()>; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Protobuf,
    Json,
}

impl Mirror {
    async fn start(plane: &ControlPlane, server: &str, format: Format) -> Result<Self> {
        fn feed<W: nodekeep_client::Wire>(cluster: &Cluster, format: Format) -> Feed<W> {
            let feed = Feed::new(cluster).patience(Duration::from_secs(2));
            if format == Format::Json { feed.json_only() } else { feed }
        }
        let kubeconfig = Some(plane.write_kubeconfig("mirror", server, plane.admin_token())?);
        let cluster = Connection { kubeconfig, context: None }.open("test").await?;
        let (fleet, dropped) = (Arc::<Mutex<Fleet>>::default(), Arc::<Mutex<Vec<String>>>::default());
        let (nodes, pods, record) = (Arc::clone(&fleet), Arc::clone(&fleet), Arc::clone(&dropped));
        let feeds = [
            feed::<wire::Node>(&cluster, format).spawn(move |update| nodes.lock().update_nodes(update, |_| ())),
            feed::<wire::Pod>(&cluster, format).spawn(move |update| {
                let mut fleet = pods.lock();
                match &update {
                    Update::Remove(key) => record.lock().push(key.name.into()),
                    Update::KeepOnly(listed) => {
                        record
                            .lock()
                            .extend(fleet.pods().filter(|pod| !listed(pod.key())).map(|pod| pod.name.to_string()));
                    }
                    Update::Put(_) | Update::SetAside(_) => {}
                }
                fleet.update_pods(update, |_| ());
            }),
        ];
        Ok(Self { cluster, fleet, dropped, _feeds: feeds.map(AbortOnDropHandle::new) })
    }

    fn records(&self) -> Result<Vec<String>> {
        same(self.cluster.health().problems(), [""; 0])?;
        let fleet = self.fleet.lock();
        let mut records: Vec<_> = fleet.pods().map(|pod| format!("{pod:?}")).collect();
        records.extend(fleet.hosts().map(|host| format!("{:?} with {} pods", host.node, host.pods().count())));
        records.sort();
        Ok(records)
    }

    /// Waits until it holds what a fresh start gives, and that is all that the API server holds.
    async fn expect_current(&self, plane: &ControlPlane) -> Result<Vec<String>> {
        let fresh = Self::start(plane, plane.url(), Format::Protobuf).await?;
        let objects = plane.api.list(PODS).await?.len() + plane.api.list(NODES).await?.len();
        eventually("the feed has caught up", async || {
            let records = self.records()?;
            same(&records, &fresh.records()?).and(same(records.len(), objects)).map(|()| records)
        })
        .await
    }
}

async fn populated() -> Result<ControlPlane> {
    let plane = ControlPlane::start(Options::default()).await?;
    plane.api.create(NODES, &node("a", json!({}))).await?;
    for number in 0..20 {
        plane.api.create_pod(&pod(&format!("old-{number}"), "a", "1", json!({}))).await?;
    }
    Ok(plane)
}

/// Deletes one pod, creates one and changes one.
async fn churn(plane: &ControlPlane, round: usize) -> Result<()> {
    plane.api.delete(&format!("{PODS}/old-{round}")).await?;
    plane.api.create_pod(&pod(&format!("new-{round}"), "a", "1", json!({}))).await?;
    plane
        .api
        .patch(&format!("{PODS}/old-19"), &json!({"metadata": {"labels": {"round": round.to_string()}}}))
        .await
        .map(drop)
}

/// Waits until the feed has been refused, so that all that happens next is missed.
async fn cut_off(mirror: &Mirror, proxy: &Proxy) -> Result<()> {
    proxy.always("pods", Fault::Refuse(503));
    proxy.cut_watches();
    eventually("the feed is broken", async || same(mirror.cluster.health().is_synced("Pod"), false)).await
}

async fn recovers_from_every_fault(format: Format) -> Result<()> {
    let plane = populated().await?;
    let mid_item = 5000;
    let on_watch = |fault| vec![(Verb::Watch, fault)];
    let on_relist = |fault| vec![(Verb::Watch, Fault::Refuse(410)), (Verb::List, fault)];
    let rounds = [
        vec![],
        on_watch(Fault::Expire),
        on_watch(Fault::Refuse(429)),
        on_watch(Fault::Refuse(500)),
        on_watch(Fault::Stall),
        on_watch(Fault::LoseReply),
        on_watch(Fault::EndAfter(100)),
        on_watch(Fault::Garble(vec![0xff; 4])),
        on_relist(Fault::Refuse(429)),
        on_relist(Fault::Refuse(504)),
        on_relist(Fault::LoseReply),
        on_relist(Fault::CutAfter(mid_item)),
        on_relist(Fault::EndAfter(mid_item)),
        on_relist(Fault::StallAfter(mid_item)),
    ];
    // Each fault has a feed of its own, and all miss the same changes.
    let mut mirrors = Vec::new();
    for faults in rounds {
        let proxy = Proxy::start(&plane).await?;
        let mirror = Mirror::start(&plane, &proxy.url(), format).await?;
        mirror.expect_current(&plane).await?;
        mirrors.push((mirror, proxy, faults));
    }
    for (mirror, proxy, _) in &mirrors {
        cut_off(mirror, proxy).await?;
    }
    churn(&plane, 0).await?;
    for (_, proxy, faults) in &mirrors {
        proxy.replace_rules("pods", faults);
    }
    for (mirror, proxy, faults) in &mirrors {
        eventually("every fault has struck", async || same(proxy.is_spent(), true)).await?;
        mirror.expect_current(&plane).await.with_context(|| format!("after {faults:?}"))?;
        same(mirror.dropped.lock().clone(), ["old-0"]).with_context(|| format!("after {faults:?}"))?;
        let lists =
            proxy.requests().into_iter().filter(|request| request.verb == Verb::List && request.resource == "pods");
        same(lists.filter(|list| list.uri.contains("resourceVersion=0")).count(), 1)
            .context("it stepped back in time")?;
    }
    Ok(())
}

#[test]
fn a_protobuf_feed_recovers_from_every_fault() -> Result<()> {
    isolated(recovers_from_every_fault(Format::Protobuf))
}

#[test]
fn a_json_feed_recovers_from_every_fault() -> Result<()> {
    isolated(recovers_from_every_fault(Format::Json))
}

#[test]
fn a_feed_waits_as_long_as_a_refusal_asks() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        let (proxy, started) = (Proxy::start(&plane).await?, tokio::time::Instant::now());
        // Each asks for a second. The feed's own backoff would come to less than half of that.
        proxy.replace_rules("pods", &vec![(Verb::List, Fault::Refuse(429)); 3]);
        let mirror = Mirror::start(&plane, &proxy.url(), Format::Protobuf).await?;
        eventually("it has synced", async || mirror.records()).await?;
        same(started.elapsed() >= Duration::from_secs(3), true)
    })
}

#[test]
fn a_feed_outlives_silence_a_restart_and_a_restore_from_backup() -> Result<()> {
    isolated(async {
        let mut plane = populated().await?;
        let proxy = Proxy::start(&plane).await?;
        let mirror = Mirror::start(&plane, &proxy.url(), Format::Protobuf).await?;
        mirror.expect_current(&plane).await?;
        proxy.stall_watches();
        churn(&plane, 0).await?;
        mirror.expect_current(&plane).await?;

        let (data, backup) = (plane.etcd_data(), plane.dir().join("backup"));
        plane.daemon(Tool::Etcd)?.signal(Signal::STOP)?;
        ensure!(Command::new("cp").arg("-a").args([&data, &backup]).status()?.success());
        plane.daemon(Tool::Etcd)?.signal(Signal::CONT)?;

        cut_off(&mirror, &proxy).await?;
        churn(&plane, 1).await?;
        plane.stop(Tool::ApiServer);
        plane.start_api_server().await?;
        proxy.heal();
        mirror.expect_current(&plane).await?;
        same(mirror.dropped.lock().clone(), ["old-0", "old-1"])?;

        for round in 2..18 {
            churn(&plane, round).await?;
        }
        mirror.expect_current(&plane).await?;
        plane.stop(Tool::ApiServer);
        plane.stop(Tool::Etcd);
        fs::remove_dir_all(&data).and_then(|()| fs::rename(&backup, &data))?;
        plane.start_etcd().await?;
        plane.start_api_server().await?;
        let records = mirror.expect_current(&plane).await?;
        same(records.iter().any(|record| record.contains("\"old-17\"")), true)
    })
}

#[test]
fn both_encodings_give_the_same_records() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        let proxy = Proxy::start(&plane).await?;
        let start = async |format| Mirror::start(&plane, &proxy.url(), format).await;
        let watching = [start(Format::Protobuf).await?, start(Format::Json).await?];
        let expected = every_field::create(&plane).await?;
        let listing = [start(Format::Protobuf).await?, start(Format::Json).await?];
        for mirror in watching.iter().chain(&listing) {
            let records = mirror.expect_current(&plane).await?.join("\n");
            expected.iter().try_for_each(|part| contains(&records, part))?;
        }
        let asked_for = |encoding| proxy.requests().iter().any(|request| request.accept.starts_with(encoding));
        same(["application/vnd.kubernetes.protobuf", "application/json"].map(asked_for), [true, true])
    })
}
