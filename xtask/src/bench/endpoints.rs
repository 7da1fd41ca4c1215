//! What probing 10,000 addresses costs, and how soon after its deciding probe a failed one stops getting traffic.

use std::{
    collections::HashMap,
    env,
    net::{IpAddr, Ipv4Addr},
    path::Path,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use nodekeep_testkit::{Api, Controller, Program, Usage, eventually_within};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    time::sleep,
};

use super::dataset::{self, Dataset};

pub(super) const NODES: usize = 1000;
const RESOURCES: u32 = 1000;
const EACH: u32 = 10;
const FAILURES: u32 = 200;
/// The default.
const FAILURE_THRESHOLD: usize = 3;
const INSIDE: &str = "NODEKEEP_BENCH_INSIDE";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

/// For each address that has been told to fail, when it did so to a probe.
type Failing = Arc<Mutex<HashMap<IpAddr, Vec<Instant>>>>;

fn address(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 77, 1, 0).to_bits() + number).into()
}

/// Runs itself again in a network namespace, where the backends' addresses are local and there is no route out.
pub(super) async fn run(binaries: &Path) -> Result<()> {
    if env::var_os(INSIDE).is_some() {
        return measure(binaries).await;
    }
    let network = r#"PATH=$PATH:/usr/sbin:/sbin
        ip link set lo up && ip addr add 10.77.0.1/16 dev lo && exec "$0" bench endpoints"#;
    let mut unshare = Command::new("unshare");
    unshare.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    unshare
        .args(["--net", "sh", "-c", network])
        .arg(env::current_exe()?)
        .env(INSIDE, "1")
        .env("NODEKEEP_BIN_DIR", binaries);
    ensure!(unshare.status()?.success(), "the endpoints benchmark failed");
    Ok(())
}

async fn measure(binaries: &Path) -> Result<()> {
    let ((plane, _data), failing) = (dataset::start(Dataset::Running, NODES).await?, Failing::default());
    tokio::spawn(serve(TcpListener::bind("0.0.0.0:8080").await?, Arc::clone(&failing)));
    let create = async |number: u32| {
        let endpoints: Vec<_> = (0..EACH).map(|place| json!({"address": address(number * EACH + place)})).collect();
        let resource = json!({
            "apiVersion": "nodekeep.dev/v1alpha1",
            "kind": "ThirdPartyService",
            "metadata": {"name": format!("outside-{number}")},
            "spec": {"ports": [{"port": 8080}], "endpointSource": {"endpoints": endpoints}, "probe": {"httpGet": {}}},
        });
        plane.api.create("/apis/nodekeep.dev/v1alpha1/namespaces/default/thirdpartyservices", &resource).await.map(drop)
    };
    stream::iter(0..RESOURCES).map(Ok).try_for_each_concurrent(8, create).await?;
    let controller = Controller::start(binaries, Program::Endpoints, &plane.kubeconfig(), &[])?.ready().await?;
    eventually_within(Duration::from_secs(900), "every address is ready", async || {
        sleep(Duration::from_secs(2)).await;
        let ready = controller.metrics().await?.sum("nodekeep_endpoints_addresses", &[("status", "Ready")]);
        ensure!(ready == Some((RESOURCES * EACH).into()), "{ready:?} are");
        Ok(())
    })
    .await?;
    // For the last writes, and their Events.
    sleep(Duration::from_secs(10)).await;

    let (started, before) = (Instant::now(), Usage::of(controller.daemon.id())?);
    let fail = async {
        for number in 0..FAILURES {
            failing.lock().insert(address(number * (RESOURCES / FAILURES) * EACH), Vec::new());
            sleep(Duration::from_millis(100)).await;
        }
    };
    let (millis, ()) =
        tokio::join!(tokio::time::timeout(Duration::from_secs(120), withdrawals(&plane.api, &failing)), fail);
    let (mut millis, after) = (millis.context("some addresses never left")??, Usage::of(controller.daemon.id())?);
    millis.sort_by(f64::total_cmp);
    let [median, p99] = [50, 99].map(|share| millis.get(millis.len() * share / 100 - 1).copied().unwrap_or_default());
    let core = (after.cpu - before.cpu).as_secs_f64() / started.elapsed().as_secs_f64() * 100.0;
    println!("\n| {RESOURCES} resources of {EACH} addresses | measured | target |\n|---|--:|--:|");
    println!("| Peak MiB | {:.1} | 50 |\n| % of one core | {core:.1} | 10 |", after.peak_mib);
    println!("| ms from the deciding probe to the slice, median | {median:.0} | |\n| The same, p99 | {p99:.0} | 100 |");
    drop((controller, plane));
    Ok(())
}

/// Answers for every address.
async fn serve(listener: TcpListener, failing: Failing) {
    while let Ok((mut stream, _)) = listener.accept().await {
        let failing = Arc::clone(&failing);
        tokio::spawn(async move {
            let _request = stream.read(&mut [0; 1024]).await?;
            let fails =
                failing.lock().get_mut(&stream.local_addr()?.ip()).map(|times| times.push(Instant::now())).is_some();
            let status = if fails { "503 Service Unavailable" } else { "200 OK" };
            stream.write_all(format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n").as_bytes()).await
        });
    }
}

/// For each failure, the milliseconds from the reply that decided it until a watch shows it unready.
async fn withdrawals(api: &Api, failing: &Failing) -> Result<Vec<f64>> {
    let list = api.get(&format!("{SLICES}?limit=1")).await?;
    let version = list.pointer("/metadata/resourceVersion").and_then(Value::as_str).context("no version")?;
    let mut watch = api.stream(&format!("{SLICES}?watch=true&resourceVersion={version}")).await?;
    let (mut bytes, mut millis) = (Vec::new(), HashMap::new());
    while millis.len() < FAILURES as usize {
        bytes.extend(watch.chunk().await?.context("the watch ended")?);
        while let Some(end) = bytes.iter().position(|byte| *byte == b'\n') {
            let event: Value = serde_json::from_slice(&bytes.drain(..=end).collect::<Vec<_>>())?;
            let endpoints = event.pointer("/object/endpoints").and_then(Value::as_array).into_iter().flatten();
            for endpoint in endpoints.filter(|endpoint| endpoint.pointer("/conditions/ready") == Some(&false.into())) {
                let ip: IpAddr =
                    endpoint.pointer("/addresses/0").and_then(Value::as_str).context("no address")?.parse()?;
                let decided = failing.lock().get(&ip).and_then(|times| times.get(FAILURE_THRESHOLD - 1).copied());
                let decided = decided.with_context(|| format!("{ip} was withdrawn before its probe said so"))?;
                millis.entry(ip).or_insert(decided.elapsed().as_secs_f64() * 1000.0);
            }
        }
    }
    Ok(millis.into_values().collect())
}
