//! Finding nodes, the keyboard, and the browser's history.

use anyhow::Result;
use nodekeep_testkit::{ControlPlane, Options, isolated};
use serde_json::json;

use crate::{
    TILES,
    browser::{BACKSPACE, Browser, DOWN, ENTER, ESCAPE, RIGHT, TAB},
    fleet, home, start, tile,
};

const FOCUSED: &str = "document.activeElement.id || document.activeElement.value";

#[test]
fn nodes_are_found_by_keyboard_and_back_undoes_each_step() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        fleet::create_nodes(&plane, 60).await?;
        let (inventory, page) = start(&plane, &[]).await?;
        page.open(&home(&inventory)).await?;
        page.expect(TILES, 60).await?;

        back_keeps_the_focus(&page).await?;
        a_part_of_a_name_finds_a_node(&page).await?;
        a_half_typed_selector_is_no_error(&page).await?;

        page.open(&format!("{}?selector=a+b", home(&inventory))).await?;
        page.expect_text("#notice", "selector: ").await?;
        page.expect_clean_console().await
    })
}

async fn back_keeps_the_focus(page: &Browser) -> Result<()> {
    let state = format!("[$('#details').hidden || $('#details-title').textContent, {FOCUSED}]");
    page.click(&tile(0)).await?;
    page.back().await?;
    page.expect(&state, json!([true, "worker-00"])).await?;
    page.forward().await?;
    page.expect(&state, json!(["worker-00", "details-title"])).await?;

    page.press(&format!("{ESCAPE}{RIGHT}")).await?;
    page.expect(&state, json!([true, "worker-03"])).await?;
    page.press(DOWN).await?;
    let below = page.evaluate(FOCUSED).await?;
    page.press(ENTER).await?;
    page.expect(&format!("[{state}, {below} > 'worker-10']"), json!([[below, "details-title"], true])).await?;
    page.back().await?;
    page.expect(&state, json!([true, below])).await?;

    // Back regroups the nodes, which moves the focused tile to another group.
    page.click("#group [value=pool]").await?;
    page.expect_texts("#map h2", &["gpu", "workers"]).await?;
    page.evaluate(&format!("$('{}').focus()", tile(9))).await?;
    page.back().await?;
    page.expect_texts("#map h2", &["zone-a", "zone-b", "zone-c"]).await?;
    page.expect(FOCUSED, "worker-09").await
}

async fn a_part_of_a_name_finds_a_node(page: &Browser) -> Result<()> {
    page.press("/ER-4").await?;
    page.expect(&format!("[location.search, {TILES}]"), json!(["?name=ER-4", 10])).await?;
    page.press("x").await?;
    page.expect_text("#empty", "No node has \"ER-4x\" in its name.").await?;
    page.press(&format!("{BACKSPACE}2{ENTER}")).await?;
    page.expect_text("#details", "10.77.1.43").await?;
    page.back().await?;
    page.expect(FOCUSED, "worker-42").await?;
    page.back().await?;
    page.expect(&format!("[$('#name').value, {TILES}, {FOCUSED}]"), json!(["", 60, "worker-42"])).await
}

async fn a_half_typed_selector_is_no_error(page: &Browser) -> Result<()> {
    let alerts = "$$('[role=alert]:not([hidden]), [aria-invalid]').forEach(({id}) => errors.add(id))";
    let observe =
        format!("new MutationObserver(() => {alerts}).observe(document, {{subtree: true, attributes: true}})");
    page.evaluate(&format!("window.errors = new Set(), {observe}")).await?;
    let replies = "performance.getEntriesByType('resource').filter(({name}) => name.includes('summary?'))";

    page.press(&format!("/{TAB}")).await?;
    for (place, (keys, status)) in [("pool", 200), (" in", 400), (" (gp", 400), ("u)", 200)].into_iter().enumerate() {
        page.evaluate("performance.clearResourceTimings()").await?;
        page.insert(keys).await?;
        page.expect(&format!("{replies}.map((it) => it.responseStatus)"), json!([status])).await?;
        page.expect(TILES, if place == 3 { 6 } else { 60 }).await?;
    }
    page.expect("[...errors]", json!([])).await?;

    page.press(&format!(" x{ENTER}")).await?;
    page.expect_text("#selector-error", "is not a selector term").await?;
    page.photograph("invalid-selector").await?;
    let state = format!("[location.search, $('#connection').textContent, {TILES}]");
    page.expect(&state, json!(["?selector=pool+in+%28gpu%29", "Live", 6])).await?;

    // All that typing has made one entry in the history.
    page.back().await?;
    page.expect(&state, json!(["", "Live", 60])).await?;
    page.expect("[$('#selector').value, $('#selector-error').hidden]", json!(["", true])).await
}
