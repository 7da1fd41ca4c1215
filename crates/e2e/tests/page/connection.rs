//! The page's connections: signing in, losing the inventory, and many tabs at once.

use anyhow::Result;
use nodekeep_testkit::{ControlPlane, Options, Signal, Tool, isolated};
use serde_json::json;

use crate::{
    TILES,
    browser::{Browser, ENTER},
    fleet::{self, NODES},
    home, start, tile,
};

const STATUS: &str = "$('#connection').textContent";

async fn token_for_nodes_and_pods(plane: &ControlPlane) -> Result<String> {
    for object in [
        "serviceaccount viewer",
        "clusterrole viewer --verb=list --resource=nodes,pods",
        "clusterrolebinding viewer --clusterrole=viewer --serviceaccount=default:viewer",
    ] {
        plane.kubectl(&["create"].into_iter().chain(object.split(' ')).collect::<Vec<_>>()).await?;
    }
    plane.token("default", "viewer").await
}

#[test]
fn a_lost_connection_is_reported_and_keeps_what_is_shown() -> Result<()> {
    isolated(async {
        let mut plane = ControlPlane::start(Options::default()).await?;
        plane.api.create(NODES, &fleet::node(0)).await?;
        plane.api.create_pod(&fleet::pod(0, 0, 10)).await?;
        let [cert, key] = [("cert", "crt"), ("key", "key")]
            .map(|(flag, ending)| format!("--api-tls-{flag}={}/tls.{ending}", plane.dir().display()));
        let (inventory, page) = start(&plane, &[&cert, &key]).await?;
        page.open(&format!("https://{}/", inventory.api_address)).await?;
        page.expect_text("#notice", "send a bearer token").await?;
        page.press(&format!("{}{ENTER}", token_for_nodes_and_pods(&plane).await?)).await?;
        page.expect(TILES, 1).await?;
        page.expect_text("#policies", "you may not list disruptionpolicies").await?;
        page.expect_text("#history", "you may not list nodedisruptions").await?;
        page.click(&tile(0)).await?;
        page.expect_text("#details", "default/web-0").await?;

        // As a dead port-forward does, this leaves the connections open.
        inventory.daemon.signal(Signal::STOP)?;
        page.expect_text("#details-note", "The inventory did not answer within 10 s.").await?;
        page.expect_text("#notice", "no connection to the inventory").await?;
        page.expect_text("#details", "default/web-0").await?;
        page.photograph("lost").await?;
        plane.api.create(NODES, &fleet::node(1)).await?;
        inventory.daemon.signal(Signal::CONT)?;
        page.expect(&format!("[{STATUS}, {TILES}, $('#details-note').hidden]"), json!(["Live", 2, true])).await?;

        plane.api.delete(&format!("{NODES}/worker-00")).await?;
        page.expect_text("#details-note", "The node has been removed.").await?;
        page.expect_text("#details", "default/web-0").await?;
        plane.stop(Tool::ApiServer);
        page.expect_text("#notice", "view of the cluster is stale").await?;
        page.expect_clean_console().await
    })
}

/// The panel's pods come from a call beside the watch, so they appear only if the browser has a connection left.
async fn expect_working(page: &Browser, status: &str) -> Result<()> {
    page.expect(STATUS, status).await?;
    page.expect_text("#details", "default/web-0").await
}

#[test]
fn more_tabs_and_windows_than_the_browser_has_connections_all_work() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        plane.api.create(NODES, &fleet::node(0)).await?;
        plane.api.create_pod(&fleet::pod(0, 0, 10)).await?;
        let (inventory, page) = start(&plane, &[]).await?;
        let url = format!("{}?node=worker-00", home(&inventory));

        // Only the tab in front holds a watch, and a tab catches up when it comes back to the front.
        let first = page.open_new("tab", &url).await?;
        expect_working(&page, "Live").await?;
        for _ in 1..7 {
            page.open_new("tab", &url).await?;
            expect_working(&page, "Live").await?;
        }
        page.expect("navigator.locks.query().then(({held}) => held.length)", 1).await?;
        plane.api.create(NODES, &fleet::node(1)).await?;
        page.switch_to(&first).await?;
        page.expect(&format!("[{STATUS}, {TILES}]"), json!(["Live", 2])).await?;

        // Windows side by side are all visible. Three of them watch, and the others poll.
        for window in 2..=7 {
            page.open_new("window", &url).await?;
            expect_working(&page, if window <= 3 { "Live" } else { "Every 5 s" }).await?;
        }
        plane.api.create(NODES, &fleet::node(2)).await?;
        page.expect(TILES, 3).await?;
        page.expect_clean_console().await
    })
}
