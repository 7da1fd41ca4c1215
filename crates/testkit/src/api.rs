//! An administrator's client of the API server, which sends plain JSON by path. It shares no code with the client under
//! test.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Client, ClientBuilder, Method, StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};

/// Returns a builder of an HTTP client that supports TLS.
pub fn http_client() -> ClientBuilder {
    // An error only means that a crypto provider is already installed.
    #[expect(deprecated, reason = "ring is the one provider that is compiled in, for kube")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().connect_timeout(Duration::from_secs(30))
}

/// Builds a client for local test servers. It trusts only `ca`, if given, and ignores proxy settings.
pub(crate) fn local_client(ca: Option<&str>) -> Result<Client> {
    let roots = ca.map(|ca| Certificate::from_pem(ca.as_bytes())).transpose()?;
    Ok(http_client().no_proxy().tls_certs_only(roots).build()?)
}

/// A client of the API server with full permissions. Cheap to clone.
#[derive(Clone)]
pub struct Api {
    pub(crate) client: Client,
    pub(crate) url: String,
    pub(crate) token: String,
}

impl Api {
    /// Reads an object or a list.
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.find(path).await?.with_context(|| format!("{path} does not exist"))
    }

    /// Reads an object that may not exist.
    pub async fn find(&self, path: &str) -> Result<Option<Value>> {
        match self.exchange(Method::GET, path, None).await? {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            reply => accepted(path, reply).map(Some),
        }
    }

    /// Returns the items of the list at `path`.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let mut list = self.get(path).await?;
        let items = list.get_mut("items").and_then(Value::as_array_mut);
        items.map(std::mem::take).with_context(|| format!("{path} is not a list"))
    }

    /// Creates an object in the collection at `path`.
    pub async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        accepted(path, self.exchange(Method::POST, path, Some(object)).await?)
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        accepted(path, self.exchange(Method::PATCH, path, Some(patch)).await?)
    }

    /// Deletes an object with no grace period.
    pub async fn delete(&self, path: &str) -> Result<Value> {
        self.delete_within(path, 0).await
    }

    /// Deletes a pod with a grace period of `seconds`.
    pub async fn delete_within(&self, path: &str, seconds: u32) -> Result<Value> {
        accepted(path, self.exchange(Method::DELETE, path, Some(&json!({"gracePeriodSeconds": seconds}))).await?)
    }

    /// Creates a pod, and then writes its status if it has one.
    pub async fn create_pod(&self, pod: &Value) -> Result<Value> {
        let field =
            |pointer| pod.pointer(pointer).and_then(Value::as_str).context("a pod needs a namespace and a name");
        let pods = format!("/api/v1/namespaces/{}/pods", field("/metadata/namespace")?);
        let created = self.create(&pods, pod).await?;
        let Some(status) = pod.get("status") else { return Ok(created) };
        self.patch(&format!("{pods}/{}/status", field("/metadata/name")?), &json!({"status": status})).await
    }

    /// Creates a namespace if it is missing, with the `default` service account that its pods need.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        for (path, name) in
            [("/api/v1/namespaces".into(), name), (format!("/api/v1/namespaces/{name}/serviceaccounts"), "default")]
        {
            match self.exchange(Method::POST, &path, Some(&json!({"metadata": {"name": name}}))).await? {
                (StatusCode::CONFLICT, _) => {}
                reply => drop(accepted(&path, reply)?),
            }
        }
        Ok(())
    }

    /// Returns the text at a path such as `/metrics`.
    pub async fn text(&self, path: &str) -> Result<String> {
        let (status, text) = self.exchange(Method::GET, path, None).await?;
        ensure!(status.is_success(), "{path}: {status}: {text}");
        Ok(text)
    }

    /// Opens a reply that the caller reads as a stream, such as a watch.
    pub async fn stream(&self, path: &str) -> Result<reqwest::Response> {
        Ok(self.client.get(format!("{}{path}", self.url)).bearer_auth(&self.token).send().await?.error_for_status()?)
    }

    async fn exchange(&self, method: Method, path: &str, body: Option<&Value>) -> Result<(StatusCode, String)> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token);
        let request = request.header(CONTENT_TYPE, content_type).body(body.map(Value::to_string).unwrap_or_default());
        let response = request.timeout(Duration::from_secs(60)).send().await?;
        Ok((response.status(), response.text().await?))
    }
}

fn accepted(path: &str, (status, text): (StatusCode, String)) -> Result<Value> {
    ensure!(status.is_success(), "{path}: {status}: {text}");
    // `parse` is faster here than `from_str`: it is compiled inside serde_json, which is optimised even in a dev build.
    Ok(text.parse()?)
}
