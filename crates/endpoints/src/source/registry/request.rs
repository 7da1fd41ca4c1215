//! Builds the HTTP request for a registry, including its credentials.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{
    HeaderMap, HeaderName, HeaderValue, Request,
    header::{ACCEPT, AUTHORIZATION, CONNECTION, HOST, USER_AGENT},
};
use http_body_util::Empty;
use k8s_openapi::ByteString;
use url::{Position, Url};

use crate::{source::credentials::Credentials, transport::Get};

/// What a source wants to get from its registry.
pub(in crate::source) struct RegistryRequest {
    pub(in crate::source) url: Url,
    pub(in crate::source) headers: HeaderMap,
    /// If this is set, it is sent in place of `url`.
    pub(in crate::source) blocking: Option<BlockingQuery>,
    /// The header in which the registry expects a token. By default, a token is sent as a bearer token.
    pub(in crate::source) token_header: Option<HeaderName>,
}

/// A request that the registry answers only when its list changes, or when `max_wait` has passed.
pub(in crate::source) struct BlockingQuery {
    pub(in crate::source) url: Url,
    pub(in crate::source) max_wait: Duration,
}

pub(super) fn http_request(url: &Url, headers: &HeaderMap) -> Result<Get, String> {
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(USER_AGENT, "nodekeep-endpoints")
        .header(ACCEPT, "application/json")
        .header(CONNECTION, "close");
    let mut request = request.body(Empty::new()).map_err(|_| "the registry's URL cannot be used in an HTTP request")?;
    request.headers_mut().extend(headers.clone());
    Ok(request)
}

/// Returns the headers that carry the credentials.
pub(super) fn authorization(credentials: &Credentials, token_header: Option<HeaderName>) -> Result<HeaderMap, String> {
    let mut headers = Vec::new();
    if let Some(username) = &credentials.username {
        let password = credentials.password.as_ref().map(secret_text).unwrap_or_default();
        let encoded = BASE64_STANDARD.encode(format!("{}:{password}", secret_text(username)));
        headers.push((AUTHORIZATION, format!("Basic {encoded}")));
    }
    if let Some(token) = &credentials.token {
        headers.push(match token_header {
            Some(name) => (name, secret_text(token)),
            None => (AUTHORIZATION, format!("Bearer {}", secret_text(token))),
        });
    }
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        map.append(name, HeaderValue::try_from(value).map_err(|_| "the Secret's token is not one line of text")?);
    }
    Ok(map)
}

/// Returns a Secret's value without the final line break that `echo` and editors add.
fn secret_text(value: &ByteString) -> String {
    String::from_utf8_lossy(&value.0).trim_end_matches(['\r', '\n']).to_owned()
}
