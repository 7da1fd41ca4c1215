//! The panel "Where does it fit?".

use anyhow::Result;
use nodekeep_testkit::{ControlPlane, Options, isolated};
use serde_json::json;

use crate::{
    TILES,
    browser::{BACKSPACE, Browser, ENTER, TAB},
    fleet::{self, NODES},
    home, start, tile,
};

const GREEN: &str = "$$('[data-verdict=Fits]').length";
const MANIFEST: &str = "kind: Deployment
metadata: {name: reports}
spec:
  replicas: 20
  template:
    spec:
      containers:
        - name: main
          resources:
            requests:
              cpu: 9";

#[test]
fn a_fit_answer_is_current_or_is_marked_as_old() -> Result<()> {
    isolated(async {
        // Two of the nodes are cordoned and thirteen are too full, which leaves room for one pod on each of fifteen.
        let plane = ControlPlane::start(Options::default()).await?;
        fleet::create_nodes(&plane, 30).await?;
        for number in 0..30 {
            plane.api.patch(&format!("{NODES}/worker-{number:02}"), &json!({"spec": {"taints": null}})).await?;
        }
        for number in 17..30 {
            plane.api.create_pod(&fleet::pod(0, number, 10)).await?;
        }
        let (mut inventory, page) = start(&plane, &[]).await?;
        page.open(&home(&inventory)).await?;
        page.expect(TILES, 30).await?;
        page.click("#fit-toggle").await?;
        page.insert(MANIFEST).await?;
        page.press(&format!("{TAB}{ENTER}")).await?;

        a_partial_fit_agrees_with_the_map(&page).await?;
        a_cordon_changes_the_answer(&plane, &page).await?;
        an_edit_withdraws_the_answer(&page).await?;
        an_error_points_at_its_line(&page).await?;

        page.click("[type=reset]").await?;
        page.expect("$('#line-numbers').textContent", "1\n").await?;
        page.click("#manifest").await?;
        page.insert(MANIFEST).await?;
        page.click(".primary").await?;
        page.expect(GREEN, 14).await?;
        inventory.daemon.kill();
        page.expect_text("#fit-age", "This answer is old. It could not be checked again").await?;
        page.expect(GREEN, 0).await?;
        page.expect_clean_console().await
    })
}

async fn a_partial_fit_agrees_with_the_map(page: &Browser) -> Result<()> {
    page.expect_text("#fit-answer", "Deployment reports: 15 of 20 pods fit").await?;
    page.expect_text("#fit-answer", "For the first pod, 15 of 30 nodes fit: 13 lack cpu, 2 are cordoned.").await?;
    page.expect_text("#fit-answer", "With 15 pods placed, no node can take another: 28 lack cpu, 2 are").await?;
    page.expect(&format!("[{GREEN}, $('#fit').innerText.includes('0 of 30')]"), json!([15, false])).await?;
    page.prefer("dark").await?;
    page.photograph("fit").await
}

async fn a_cordon_changes_the_answer(plane: &ControlPlane, page: &Browser) -> Result<()> {
    let wrong = "$$('[data-health=cordoned][data-verdict=Fits]').forEach(({value}) => greenAndCordoned.add(value))";
    let observe =
        format!("new MutationObserver(() => {wrong}).observe($('#map'), {{subtree: true, attributes: true}})");
    page.evaluate(&format!("window.greenAndCordoned = new Set(), {observe}")).await?;
    plane.api.patch(&format!("{NODES}/worker-00"), &json!({"spec": {"unschedulable": true}})).await?;
    page.expect_text("#fit-answer", "14 of 20 pods fit").await?;
    let state = format!("[{GREEN}, $('{}').dataset.verdict, [...greenAndCordoned]]", tile(0));
    page.expect(&state, json!([14, "No", []])).await
}

async fn an_edit_withdraws_the_answer(page: &Browser) -> Result<()> {
    page.evaluate("$('#manifest').focus()").await?;
    page.press(&format!("{BACKSPACE}1")).await?;
    page.expect_text("#fit-age", "This answer is old. The manifest has changed").await?;
    page.expect(GREEN, 0).await?;
    page.press(&format!("{TAB}{ENTER}")).await?;
    page.expect_text("#fit-answer", "20 of 20 pods fit").await?;
    page.expect(&format!("[{GREEN}, $('#fit-age').textContent.includes('old')]"), json!([27, false])).await
}

async fn an_error_points_at_its_line(page: &Browser) -> Result<()> {
    page.evaluate("$('#manifest').focus()").await?;
    page.insert(&format!("x\n{}", format!("# {}\n", "a long comment ".repeat(9)).repeat(100))).await?;
    page.press(&format!("{TAB}{ENTER}")).await?;
    page.expect_text("#fit-answer", "line 11: ").await?;
    page.expect("$('#line-numbers').textContent.trim().split('\\n').length", 112).await?;

    // The highlighted number is in view, and level with line 11 of the box. Long lines have not shifted it.
    let geometry = "((mark, box, style) => [
        mark.textContent,
        mark.getBoundingClientRect().top - box.getBoundingClientRect().top + box.scrollTop
            == parseFloat(style.paddingTop) + 10 * parseFloat(style.lineHeight),
        mark.offsetTop >= box.scrollTop && mark.offsetTop < box.scrollTop + box.clientHeight,
        box.scrollHeight == $('#line-numbers').offsetHeight,
    ])($('mark'), $('#manifest'), getComputedStyle($('#manifest')))";
    page.expect(geometry, json!(["11\n", true, true, true])).await?;
    page.photograph("fit-error").await
}
