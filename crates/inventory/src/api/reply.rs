//! JSON replies. A list is encoded only as fast as the client reads it, so a slow client uses little memory.

use std::{convert::Infallible, iter};

use axum::{
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;

const PART_BYTES: usize = 16 << 10;

/// The schema of the reply that [`items`] writes.
#[derive(JsonSchema)]
#[schemars(rename = "{T}List", description = "The reply holds a list of objects in `items`.")]
pub(super) struct Items<T> {
    #[expect(dead_code, reason = "only its schema is used")]
    items: Vec<T>,
}

pub(super) fn json(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.into()).into_response()
}

/// Streams the reply `{"items": […]}`. Each item must already be encoded as JSON.
pub(super) fn items(items: impl Iterator<Item = Vec<u8>> + Send + 'static) -> Response {
    items_until(items, b"]}".into())
}

/// Works like [`items`], and adds the field `name` after the items. `value` must already be encoded as JSON.
pub(super) fn items_and(items: impl Iterator<Item = Vec<u8>> + Send + 'static, name: &str, value: &[u8]) -> Response {
    items_until(items, [format!("],\"{name}\":").as_bytes(), value, b"}"].concat())
}

/// Streams the start of the reply, the items, and then `end`, which must close the list and the reply.
fn items_until(items: impl Iterator<Item = Vec<u8>> + Send + 'static, end: Vec<u8>) -> Response {
    let separated = items.enumerate().map(|(index, item)| if index == 0 { item } else { [b",", &*item].concat() });
    let mut pieces = iter::once(b"{\"items\":[".into()).chain(separated).chain([end]);
    let parts = iter::from_fn(move || {
        let mut part: Vec<u8> = pieces.next()?;
        while part.len() < PART_BYTES
            && let Some(piece) = pieces.next()
        {
            part.extend(piece);
        }
        Some(part)
    });
    // Yield to other tasks between parts, even if the client reads so fast that this task never has to wait.
    let yielding = stream::iter(parts).then(async |part| {
        tokio::task::coop::consume_budget().await;
        Ok::<_, Infallible>(part)
    });
    json(Body::from_stream(yielding))
}
