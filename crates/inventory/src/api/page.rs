//! Serves the web page's files. They contain no data from the cluster, so they need no token.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};

/// Expands to the route and the content of each of these files in the folder `page`.
macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/page/", $name), include_str!(concat!("../../page/", $name)))),*]
    };
}

const INDEX: &[(&str, &str)] = &[("/", include_str!("../../page/index.html"))];
const IMAGES: &[(&str, &str)] = files!["icon.svg"];
const STYLES: &[(&str, &str)] = files!["map.css", "panels.css", "phone.css", "rotation.css", "style.css"];
const SCRIPTS: &[(&str, &str)] = files![
    "amounts.js",
    "api.js",
    "connection.js",
    "controls.js",
    "details.js",
    "dom.js",
    "editor.js",
    "filters.js",
    "fit-answer.js",
    "fit.js",
    "history.js",
    "listing.js",
    "main.js",
    "map-focus.js",
    "map.js",
    "node-facts.js",
    "pods.js",
    "policies.js",
    "repeat.js",
    "states.js",
    "totals.js",
    "view.js",
    "watch.js",
    "words.js",
];

pub(super) fn routes() -> Router {
    let mut router = Router::new();
    for (content_type, files) in [
        ("text/html; charset=utf-8", INDEX),
        ("image/svg+xml", IMAGES),
        ("text/css; charset=utf-8", STYLES),
        ("text/javascript; charset=utf-8", SCRIPTS),
    ] {
        for &(path, text) in files {
            router = router.route(path, get(async move || ([(CONTENT_TYPE, content_type)], text)));
        }
    }
    router
}
