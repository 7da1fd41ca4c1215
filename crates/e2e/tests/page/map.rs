//! What the map and a node's panel show.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{ControlPlane, Options, Profile, binaries, isolated};
use serde_json::{Value, json};

use crate::{
    MARKUP, TILES,
    browser::Browser,
    fleet::{self, NODES, in_seconds, readiness, set_status},
    home, start, tile,
};

#[test]
fn the_map_and_the_panel_follow_the_cluster() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        fleet::in_rotation(&plane).await?;
        let config = plane.dir().join("config.yaml");
        std::fs::write(&config, "offers: {attributePrefixes: [example.com/]}")?;
        let (inventory, page) = start(&plane, &[&format!("--config={}", config.display())]).await?;
        page.open(&home(&inventory)).await?;
        page.expect_texts("#map h2", &["zone-a", "zone-b", "zone-c"]).await?;

        waiting_and_stuck_nodes_differ(&plane, &page).await?;
        the_panel_says_what_drifted(&plane, &page).await?;
        booting_is_no_failure(&plane, &page).await?;
        nodes_and_pods_are_sorted_by_size(&plane, &page).await?;
        amounts_are_rounded_as_by_the_plugin(&plane, &page).await?;

        page.open(&format!("{}?selector=pool%3Dgpu&group=pool&fill=nvidia.com%2Fgpu", home(&inventory))).await?;
        page.expect_text("#map", "6 nodes · 3 of 24 nvidia.com/gpu · 12%").await?;
        plane.api.delete(&format!("{NODES}/worker-59")).await?;
        page.expect(TILES, 5).await?;
        page.expect_clean_console().await
    })
}

/// The expression for whether the tile or its mark is painted with the colour of errors.
fn is_red(number: usize) -> String {
    let styles = format!("[null, '::after'].map((part) => getComputedStyle($('{}'), part))", tile(number));
    format!("{styles}.some((style) => style.background.includes(getComputedStyle($('.error')).color))")
}

async fn expect_look(page: &Browser, number: usize, label: &str, red: bool) -> Result<()> {
    let states = format!("$('{}').ariaLabel.split(' requested, ')[1]", tile(number));
    page.expect(&format!("[{states}, {}]", is_red(number)), json!([label, red])).await
}

async fn waiting_and_stuck_nodes_differ(plane: &ControlPlane, page: &Browser) -> Result<()> {
    let legend =
        ["56 ready", "2 cordoned", "1 booting", "1 not ready", "9 due, waiting", "1 due, stuck", "2 in flight"];
    page.expect_texts("#legend li", &legend).await?;
    expect_look(page, 15, "ready, due, waiting", false).await?;
    expect_look(page, 7, "ready, due, stuck", true).await?;

    // The blocker's state decides, and not its code.
    for (number, state, label) in [(18, "Waiting", "ready, due, waiting"), (12, "Stuck", "cordoned, in flight, stuck")]
    {
        let blocker = json!({"code": "NoRoom", "state": state, "message": "no room", "since": in_seconds(0)});
        set_status(plane, &format!("managednodes/worker-{number}"), &json!({"blockedBy": [blocker]})).await?;
        page.click(&tile(number)).await?;
        page.expect_text("#details", &format!("NoRoom ({})", state.to_lowercase())).await?;
        expect_look(page, number, label, state == "Stuck").await?;
    }
    Ok(())
}

async fn the_panel_says_what_drifted(plane: &ControlPlane, page: &Browser) -> Result<()> {
    page.click(&tile(7)).await?;
    page.expect_text("#details", "BaselineDrifted: kubeletVersion is v1.33.4, not v1.34.3").await?;
    page.expect_text("#details", "PodDisruptionBudget shop/queue").await?;

    // A node that is due because it has expired may have drifted too.
    let drift = fleet::condition("Drifted", "True", "MetadataDrifted", MARKUP);
    set_status(plane, "managednodes/worker-07", &json!({"due": "Expired", "conditions": [drift]})).await?;
    let annotations = json!({"metadata": {"annotations": {"example.com/note": MARKUP}}});
    plane.api.patch(&format!("{NODES}/worker-07"), &annotations).await?;
    page.expect_text("#details", &format!("MetadataDrifted: {MARKUP}")).await?;

    let problem = fleet::condition("Unhealthy", "True", "ConditionBad", "KernelDeadlock is True");
    set_status(plane, "managednodes/worker-07", &json!({"due": "Unhealthy", "conditions": [problem]})).await?;
    page.expect_text("#details", "ConditionBad: KernelDeadlock is True").await?;
    page.expect_text("#details", &format!("note\t{MARKUP}")).await
}

async fn booting_is_no_failure(plane: &ControlPlane, page: &Browser) -> Result<()> {
    expect_look(page, 57, "booting", false).await?;
    expect_look(page, 41, "not ready", true).await?;

    // A machine that is replaced in place is not Ready for a while. That is a failure once the controller says so.
    plane.api.patch(&format!("{NODES}/worker-03/status"), &readiness("False", 0)).await?;
    let mishap = json!({"at": in_seconds(0), "reason": "ProviderFailed", "message": "the Job failed"});
    for (status, label, red) in [
        (json!({"phase": "Removing"}), "shutting down, in flight", false),
        (json!({"phase": "Recovering"}), "booting, in flight", false),
        (json!({"mishap": mishap}), "not ready, in flight", true),
    ] {
        set_status(plane, "managednodes/worker-03", &status).await?;
        expect_look(page, 3, label, red).await?;
    }

    // Without a ManagedNode, the time of the condition tells whether the node has been Ready before.
    plane.api.create(NODES, &fleet::node(60)).await?;
    let status = format!("{NODES}/worker-60/status");
    for (seconds, label, red) in [(0, "booting", false), (120, "not ready", true), (25 - 15 * 60, "booting", false)] {
        plane.api.patch(&status, &readiness("False", seconds)).await?;
        expect_look(page, 60, label, red).await?;
    }
    // No object changes when the last of its 15 minutes have passed. The page's clock is put forward to that time.
    page.evaluate("Date.now = ((now) => () => now() + 25_000)(Date.now)").await?;
    expect_look(page, 60, "not ready", true).await
}

fn small_pod(name: &str, node: &str, requests: &Value) -> Value {
    let container = json!({"name": "main", "image": "app", "resources": {"requests": requests}});
    json!({
        "metadata": {"namespace": "shop", "name": name},
        "spec": {"nodeName": node, "containers": [container]},
        "status": {"phase": "Running"},
    })
}

async fn nodes_and_pods_are_sorted_by_size(plane: &ControlPlane, page: &Browser) -> Result<()> {
    page.click("#sort option:last-child").await?;
    let shown = "getComputedStyle(it, '::before').content";
    let percentages = format!("$$('#map section:first-child .node').map((it) => parseInt({shown}.slice(1)))");
    let descending = "((all) => all[0] > all.at(-1) && all.every((it, place) => !place || it <= all[place - 1]))";
    page.expect(&format!("{descending}({percentages})"), true).await?;

    for (name, cpu, memory) in [("a", "4m", "1Gi"), ("b", "15950m", "100M"), ("c", "40m", "2047Mi")] {
        plane.api.create_pod(&small_pod(name, "worker-57", &json!({"cpu": cpu, "memory": memory}))).await?;
    }
    let first = format!("((it) => [it.value, {shown}])($('#map .node'))");
    page.expect(&first, json!(["worker-57", "\"99%\""])).await?;

    page.click(&tile(57)).await?;
    page.expect_texts(".pods td", &["15.95", "95.3Mi", "40m", "1.9Gi", "4m", "1Gi"]).await?;
    for (column, order) in [("memory", ["shop/c", "shop/a", "shop/b"]), ("Pod", ["shop/a", "shop/b", "shop/c"])] {
        page.click(&format!("#sort-pods-{column}")).await?;
        page.expect_texts(".pods [scope=row]", &order).await?;
        page.expect("document.activeElement.textContent", column).await?;
    }
    Ok(())
}

async fn amounts_are_rounded_as_by_the_plugin(plane: &ControlPlane, page: &Browser) -> Result<()> {
    let requests = [("4m", "1023"), ("999m", "1535Ki"), ("1005m", "123456789"), ("17", "1099511627775")];
    for (number, (cpu, memory)) in (70..).zip(requests) {
        let name = format!("worker-{number}");
        plane.api.create(NODES, &fleet::node(number)).await?;
        plane.api.create_pod(&small_pod(&name, &name, &json!({"cpu": cpu, "memory": memory}))).await?;
    }
    let mut plugin = Command::new(binaries(Profile::Debug)?.join("kubectl-nodekeep"));
    let output = plugin.args(["nodes", "--kubeconfig"]).arg(plane.kubeconfig()).output()?;
    ensure!(output.status.success(), "{output:?}");
    let table = String::from_utf8(output.stdout)?;
    for number in 70..70 + requests.len() {
        let line = table.lines().find(|line| line.starts_with(&format!("worker-{number} "))).context("no row")?;
        let theirs: Vec<_> = line.split_whitespace().filter(|cell| cell.ends_with("%)")).take(2).collect();
        ensure!(theirs.len() == 2, "{line}");
        page.expect(&format!("$$('{}').length", tile(number)), 1).await?;
        page.click(&tile(number)).await?;
        // The panel's "4m of 16 · 0%" is the plugin's "4m(0%)".
        let cells = "$$('#details td:has(.bar)').slice(0, 2)";
        page.expect(&format!("{cells}.map((it) => it.textContent.replace(/ of .* · (.*)/, '($1)'))"), theirs).await?;
    }
    Ok(())
}
