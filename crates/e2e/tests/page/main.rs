//! The inventory's page in headless Chromium. `make page-test` runs these, and leaves screenshots in `target/page`.
#![expect(clippy::indexing_slicing, reason = "indexing JSON gives null for what is absent")]

mod browser;
mod fleet;

use anyhow::Result;
use nodekeep_testkit::{ControlPlane, Controller, Options, Profile, Program, Signal, Tool, binaries, isolated};
use serde_json::json;

use crate::browser::{Browser, DOWN, ENTER, ESCAPE, RIGHT, TAB};

const TILES: &str = "$$('#map .node').length";
const FOCUSED: &str = "document.activeElement.value";
const MARKUP: &str = "<img src=x onerror=alert(1)>";
const MANIFEST: &str = "kind: Deployment
metadata: {name: reports}
spec:
  replicas: 6
  template:
    spec:
      containers:
        - name: main
          resources: {requests: {cpu: 7}}
";

async fn start(plane: &ControlPlane, flags: &[&str]) -> Result<(Controller, Browser)> {
    let inventory = Controller::start(&binaries(Profile::Debug)?, Program::Inventory, &plane.kubeconfig(), flags)?;
    Ok((inventory.ready().await?, Browser::start(plane.dir()).await?))
}

#[test]
fn the_map_follows_the_cluster_and_the_url() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        fleet::in_rotation(&plane).await?;
        let config = plane.dir().join("config.yaml");
        std::fs::write(&config, "offers: {attributePrefixes: [example.com/]}")?;
        let (inventory, page) = start(&plane, &[&format!("--config={}", config.display())]).await?;
        let home = format!("http://{}/", inventory.api_address);
        page.open(&home).await?;
        page.expect("$$('#map h2').map((it) => it.textContent)", json!(["zone-a", "zone-b", "zone-c"])).await?;
        let legend = ["57 ready", "2 cordoned", "1 not ready", "9 due", "1 due, stuck", "2 draining"];
        page.expect("$$('#legend li').map((it) => it.textContent)", json!(legend)).await?;
        page.click("[data-rotation=blocked][value]").await?;
        page.expect_text("#details", "PodDisruptionBudget shop/queue").await?;
        page.expect_text("#details", "shop/web-").await?;
        page.photograph("light").await?;

        let annotations = json!({"metadata": {"annotations": {"example.com/note": MARKUP}}});
        plane.api.patch("/api/v1/nodes/worker-07", &annotations).await?;
        page.expect_text("#details", MARKUP).await?;
        page.click("#fit-toggle").await?;
        page.insert(MANIFEST).await?;
        page.press(&format!("{TAB}{ENTER}")).await?;
        page.expect_text("#fit-answer", "Deployment reports: 6 of 6 pods fit").await?;
        page.expect("$$('[data-verdict=Fits]').length > 5 && $$('[data-verdict=No]').length > 5", true).await?;
        page.prefer("dark").await?;
        page.photograph("dark").await?;
        page.click("#fit-toggle").await?;

        page.press(&format!("{ESCAPE}{RIGHT}{DOWN}")).await?;
        let moved_to = page.evaluate(FOCUSED).await?;
        page.press(ENTER).await?;
        page.expect(&format!("$('#details-title').textContent == {moved_to} && {moved_to} > 'worker-10'"), true)
            .await?;
        page.press(&format!("{ESCAPE}/pool=gpu")).await?;
        page.expect(&format!("[location.search, {TILES}]"), json!(["?selector=pool%3Dgpu", 6])).await?;
        page.press(" x").await?;
        page.expect_text("#notice", "selector: ").await?;

        page.open(&format!("{home}?selector=pool%3Dgpu&group=pool&fill=nvidia.com%2Fgpu")).await?;
        page.expect_text("#map", "6 nodes · 3 of 24 nvidia.com/gpu").await?;
        plane.api.delete("/api/v1/nodes/worker-59").await?;
        page.expect(TILES, 5).await?;
        page.resize(420, 800).await?;
        page.photograph("narrow").await?;
        page.expect("document.documentElement.scrollWidth", 420).await?;
        page.expect_clean_console().await
    })
}

#[test]
fn a_lost_connection_is_said_plainly_and_mended() -> Result<()> {
    isolated(async {
        let mut plane = ControlPlane::start(Options::default()).await?;
        plane.api.create("/api/v1/nodes", &fleet::node(0)).await?;
        let [cert, key] = [("cert", "crt"), ("key", "key")]
            .map(|(flag, ending)| format!("--api-tls-{flag}={}/tls.{ending}", plane.dir().display()));
        let (inventory, page) = start(&plane, &[&cert, &key]).await?;
        page.open(&format!("https://{}/", inventory.api_address)).await?;
        page.expect_text("#notice", "send a bearer token").await?;
        page.press(&format!("{}{ENTER}", plane.admin_token())).await?;
        page.expect(TILES, 1).await?;

        // As a dead port-forward does, this leaves the connection open.
        inventory.daemon.signal(Signal::STOP)?;
        page.expect_text("#notice", "no connection to the inventory").await?;
        page.photograph("lost").await?;
        plane.api.create("/api/v1/nodes", &fleet::node(1)).await?;
        inventory.daemon.signal(Signal::CONT)?;
        page.expect(&format!("[$('#connection').textContent, {TILES}]"), json!(["Live", 2])).await?;
        plane.stop(Tool::ApiServer);
        page.expect_text("#notice", "view of the cluster is stale").await?;
        page.expect_clean_console().await
    })
}

#[test]
fn among_5000_nodes_a_change_touches_one_tile() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        fleet::create_nodes(&plane, 5000).await?;
        let (inventory, page) = start(&plane, &[]).await?;
        page.open(&format!("http://{}/", inventory.api_address)).await?;
        page.expect(TILES, 5000).await?;
        let note = "(all) => all.forEach(({target}) => touched.add(target.value ?? target.tagName))";
        let observe = format!(
            "new MutationObserver({note}).observe($('#map'), {{subtree: true, attributes: true, childList: true}})"
        );
        page.evaluate(&format!("window.touched = new Set(), {observe}")).await?;
        plane.api.create_pod(&fleet::pod(0, 4321, 12)).await?;
        page.expect("[...touched]", json!(["worker-4321", "P"])).await?;
        page.photograph("large").await?;

        // A figure to read, not a check: the time of a frame in which 50 tiles change.
        let frames = "(async () => {
            const {paint} = await import('./page/map.js');
            const {items} = await (await fetch('api/v1/nodes')).json(), times = [];
            for (let frame = 0; frame < 61; frame++) {
                times.push(await new Promise(requestAnimationFrame));
                for (const node of items.filter((_, place) => place % 100 == frame))
                    paint({...node, ready: false}, {fill: 'cpu'});
            }
            return times.slice(1).map((time, place) => time - times[place]).sort((a, b) => a - b)[30];
        })()";
        println!("median ms per frame: {}", page.evaluate(frames).await?);
        page.expect_clean_console().await
    })
}
