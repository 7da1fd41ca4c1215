//! The policies and the recent disruptions, on a desktop and on a phone.

use anyhow::Result;
use nodekeep_testkit::{ControlPlane, Options, Tool, isolated};
use serde_json::{Value, json};

use crate::{
    MARKUP, TILES,
    browser::Browser,
    fleet::{self, OURS, condition, create_ours, in_seconds},
    home, start, tile,
};

const GPU_CARD: &str = ".policy:first-child";
const WORKERS_CARD: &str = ".policy:last-child";

#[test]
fn the_page_tells_how_a_rotation_goes_and_what_it_did() -> Result<()> {
    isolated(async {
        let mut plane = ControlPlane::start(Options::default()).await?;
        fleet::in_rotation(&plane).await?;
        let (inventory, page) = start(&plane, &[]).await?;
        page.open(&home(&inventory)).await?;
        page.expect(TILES, 60).await?;
        page.expect_text("#policies", "the cluster does not serve disruptionpolicies").await?;
        page.expect_text("#history", "the cluster does not serve nodedisruptions").await?;

        plane.install_crd("disruptionpolicies").await?;
        plane.install_crd("nodedisruptions").await?;
        create_policies(&plane).await?;
        create_history(&plane).await?;
        page.resize(1360, 1040).await?;
        page.open(&format!("{}?node=worker-07", home(&inventory))).await?;
        progress_and_history_are_shown(&page).await?;
        page.expect_text("#details", "shop/web-7").await?;
        page.photograph("light").await?;
        page.prefer("dark").await?;
        page.photograph("dark").await?;
        page.prefer("light").await?;

        page.resize(360, 640).await?;
        page.open(&home(&inventory)).await?;
        a_phone_shows_nodes_on_its_first_screen(&page).await?;
        page.resize(1360, 800).await?;
        each_state_is_shown_with_its_cause(&plane, &page).await?;

        plane.stop(Tool::ApiServer);
        page.expect_text("#policies-note", "Policies cannot be updated.").await?;
        page.expect_text(WORKERS_CARD, "25 of 37 done").await?;
        page.expect_clean_console().await
    })
}

async fn create_policies(plane: &ControlPlane) -> Result<()> {
    let progress = json!({"startedAt": in_seconds(-9000), "done": 25, "total": 37, "endsAt": in_seconds(4500)});
    let paused = condition("Paused", "True", "Paused", "paused by dana: a training run ends on Friday");
    for (name, status) in [
        ("workers", json!({"observedGeneration": 1, "nodes": 54, "due": 12, "inFlight": 2, "progress": progress})),
        ("gpu", json!({"observedGeneration": 1, "nodes": 6, "conditions": [paused]})),
    ] {
        let selector = json!({"matchLabels": {"pool": name}});
        let spec = json!({"nodeSelector": selector, "mode": "Enforce", "provider": {"type": "DrainOnly"}});
        let policy = json!({"kind": "DisruptionPolicy", "metadata": {"name": name}, "spec": spec, "status": status});
        create_ours(plane, "disruptionpolicies", policy).await?;
    }
    Ok(())
}

fn record(name: &str, node: &str, minutes_ago: i64, status: &Value) -> Value {
    let spec = json!({
        "node": node,
        "nodeUID": node,
        "policy": "workers",
        "reason": "Drifted",
        "message": "kubeletVersion is v1.33.4, not v1.34.3",
        "startedAt": in_seconds(-60 * minutes_ago),
    });
    json!({"kind": "NodeDisruption", "metadata": {"name": name}, "spec": spec, "status": status})
}

async fn create_history(plane: &ControlPlane) -> Result<()> {
    let pod = |name| json!({"namespace": "shop", "name": name, "how": "Evicted", "at": in_seconds(0)});
    for age in 0..24 {
        let minutes_ago = 2 + 6 * age;
        let ended_at = in_seconds(60 * (11 - minutes_ago));
        let (node, status) = match age {
            0 => (12, json!({"outcome": "InProgress"})),
            1 => (3, json!({"outcome": "InProgress"})),
            3 => (7, json!({"outcome": "BackedOut", "endedAt": ended_at, "message": "the drain timed out"})),
            _ => {
                let new = format!("worker-{}", 58 - age);
                let pods = ["web", "queue", "search"].map(pod);
                let status = json!({"outcome": "Completed", "endedAt": ended_at, "replacement": new, "pods": pods});
                (90 - age, status)
            }
        };
        let record = record(&format!("{}", 100 + age), &format!("worker-{node:02}"), minutes_ago, &status);
        create_ours(plane, "nodedisruptions", record).await?;
    }
    Ok(())
}

async fn progress_and_history_are_shown(page: &Browser) -> Result<()> {
    page.expect_texts(".policy .chip", &["paused", "running"]).await?;
    page.expect_text(GPU_CARD, "paused by dana: a training run ends on Friday").await?;
    for part in
        ["54 nodes · 12 due · 2 in flight · 9 waiting · 1 stuck", "25 of 37 done", ", in 1h1", "apart from the stuck"]
    {
        page.expect_text(WORKERS_CARD, part).await?;
    }
    let end = "fetch('api/v1/policies').then((reply) => reply.json()).then(({items}) => items[1].progress.endsAt)";
    let is_shown = format!("$('{WORKERS_CARD}').innerText.includes(new Date(end).toTimeString().slice(0, 5) + ', in')");
    page.expect(&format!("{end}.then((end) => {is_shown})"), true).await?;

    page.expect("$$('#attempts li').length", 20).await?;
    let newest = "#attempts li:nth-child(-n+4)";
    page.expect_texts(&format!("{newest} b"), &["worker-12", "worker-03", "worker-88", "worker-07"]).await?;
    page.expect_texts(&format!("{newest} .chip"), &["in progress", "in progress", "completed", "backed out"]).await?;
    page.expect_text("#attempts li:nth-child(3)", "policy workers · took 11m · 3 pods · replaced by worker-56").await?;
    page.expect_text("#attempts li:nth-child(4)", "the drain timed out").await
}

/// The expression for whether the element's middle is on the screen, and is not covered by another element.
fn is_in_view(element: &str) -> String {
    let middle = "document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)";
    format!("((box) => {element}.contains({middle}))({element}.getBoundingClientRect())")
}

async fn a_phone_shows_nodes_on_its_first_screen(page: &Browser) -> Result<()> {
    page.expect("$$('.policy').length + $$('#attempts li').length", 22).await?;
    page.expect(&format!("$$('#map .node').filter((it) => {}).length >= 12", is_in_view("it")), true).await?;
    page.expect("document.documentElement.scrollWidth", 360).await?;
    page.expect(&is_in_view("$('.policy .bar')"), true).await?;
    page.photograph("phone").await?;

    page.click("#view-toggle").await?;
    page.expect(&format!("[{}, {}]", is_in_view("$('#selector')"), is_in_view("$('#sort')")), json!([true, true]))
        .await?;
    page.expect("document.documentElement.scrollWidth", 360).await?;
    page.photograph("phone-controls").await?;
    page.click("#view-toggle").await?;

    page.click(&tile(7)).await?;
    page.expect_text("#details", "shop/web-7").await?;
    page.expect(&is_in_view("$('#details-title')"), true).await?;
    page.expect(&is_in_view(&format!("$('{}')", tile(7))), true).await?;
    page.photograph("phone-panel").await?;
    page.click("#details-close").await?;
    page.evaluate("$('#totals').scrollIntoView()").await?;
    page.photograph("phone-history").await
}

async fn each_state_is_shown_with_its_cause(plane: &ControlPlane, page: &Browser) -> Result<()> {
    // Every state has its own policy, so that one poll shows them all.
    let halted = condition("Halted", "True", "ProviderFailed", MARKUP);
    let invalid = condition("Ready", "False", "InvalidSpec", "the window is not a cron expression");
    let unrecorded = condition("HistoryFailing", "True", "HistoryUnavailable", "records cannot be written");
    let just_started = json!({"startedAt": in_seconds(0), "done": 0, "total": 3});
    let cases = [
        ("Enforce", json!({"conditions": [halted]}), "halted", MARKUP),
        ("Enforce", json!({"conditions": [invalid]}), "invalid", "the window is not a cron expression"),
        ("Enforce", json!({"nextWindow": "2099-03-15T12:00:00Z"}), "outside window", "Next window: Mar 1"),
        ("Enforce", json!({"due": 3, "progress": just_started}), "running", "end not known yet"),
        ("Enforce", json!({"conditions": [unrecorded]}), "idle", "records cannot be written"),
        ("Enforce", json!({"nodes": 1}), "idle", "the controller has not seen the policy's latest spec"),
        ("Observe", json!({"nodes": 4, "due": 2}), "observing", "4 nodes · 2 due"),
    ];
    let template = plane.api.get(&format!("{OURS}/disruptionpolicies/gpu")).await?;
    for (place, (mode, status, ..)) in cases.iter().enumerate() {
        let mut spec = template["spec"].clone();
        spec["mode"] = (*mode).into();
        let metadata = json!({"name": format!("case-{place}")});
        let policy = json!({"kind": "DisruptionPolicy", "metadata": metadata, "spec": spec, "status": status});
        create_ours(plane, "disruptionpolicies", policy).await?;
    }
    let mut requested = record("099", "worker-15", 0, &json!({"outcome": "Failed", "message": "the Job failed"}));
    requested["spec"]["requestedBy"] = MARKUP.into();
    create_ours(plane, "nodedisruptions", requested).await?;

    for (place, (_, _, state, detail)) in (1..).zip(cases) {
        page.expect_texts(&format!(".policy:nth-child({place}) .chip"), &[state]).await?;
        page.expect_text(&format!(".policy:nth-child({place})"), detail).await?;
    }
    page.expect_text("#attempts li", &format!("requested by {MARKUP}")).await?;
    page.expect_text("#attempts li", "the Job failed").await?;
    page.photograph("states").await
}
