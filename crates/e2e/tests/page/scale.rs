//! The page at the largest size that Kubernetes supports.

use anyhow::Result;
use nodekeep_testkit::{ControlPlane, Options, isolated};
use serde_json::json;

use crate::{TILES, fleet, home, start};

#[test]
fn among_5000_nodes_a_change_touches_one_tile() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        fleet::create_nodes(&plane, 5000).await?;
        let (inventory, page) = start(&plane, &[]).await?;
        page.open(&home(&inventory)).await?;
        page.expect(TILES, 5000).await?;
        let note = "(all) => all.forEach(({target}) => touched.add(target.value ?? target.tagName))";
        let observe = format!(
            "new MutationObserver({note}).observe($('#map'), {{subtree: true, attributes: true, childList: true}})"
        );
        page.evaluate(&format!("window.touched = new Set(), {observe}")).await?;
        plane.api.create_pod(&fleet::pod(0, 4321, 12)).await?;
        page.expect("[...touched]", json!(["worker-4321", "P"])).await?;
        page.photograph("large").await?;

        // Sorting moves the fullest node to the front. When it is empty again, its tile is the only one that moves.
        page.click("#sort option:last-child").await?;
        page.expect("$('#map section:nth-child(2) .node').value", "worker-4321").await?;
        let count =
            "(all) => all.forEach(({addedNodes}) => addedNodes.forEach(({value}) => value && moved.push(value)))";
        let observe = format!("new MutationObserver({count}).observe($('#map'), {{subtree: true, childList: true}})");
        page.evaluate(&format!("window.moved = [], {observe}")).await?;
        plane.api.delete_within("/api/v1/namespaces/default/pods/web-4321", 0).await?;
        page.expect("moved", json!(["worker-4321"])).await?;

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

        // With fewer nodes on the map, the tiles are large enough for their percentages.
        page.press("/32").await?;
        page.expect(TILES, 199).await?;
        page.expect("getComputedStyle($('#map .node'), '::before').content", "\"0\"").await?;
        page.photograph("medium").await?;
        page.expect_clean_console().await
    })
}
