//! Serves the web page's files. They contain no data from the cluster, so they need no token.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The route, content type and content of each file.
const FILES: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("../../page/index.html")),
    ("/page/icon.svg", "image/svg+xml", include_str!("../../page/icon.svg")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("../../page/style.css")),
    ("/page/main.js", SCRIPT, include_str!("../../page/main.js")),
    ("/page/api.js", SCRIPT, include_str!("../../page/api.js")),
    ("/page/details.js", SCRIPT, include_str!("../../page/details.js")),
    ("/page/fit.js", SCRIPT, include_str!("../../page/fit.js")),
    ("/page/map.js", SCRIPT, include_str!("../../page/map.js")),
    ("/page/words.js", SCRIPT, include_str!("../../page/words.js")),
];

pub(super) fn routes() -> Router {
    let mut router = Router::new();
    for (path, content_type, text) in FILES {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, content_type)], text)));
    }
    router
}
