//! A registry on loopback, which tells the endpoints controller that a backend has failed and recovered.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Result, ensure};
use axum::{Json, Router};
use nodekeep_testkit::{ControlPlane, eventually};
use serde_json::json;
use tokio::net::TcpListener;

/// The backend that fails. Both backends have documentation addresses and no probe, so nothing connects to them.
const FLAKY: &str = "192.0.2.22";

pub(super) struct Registry {
    address: SocketAddr,
    is_healthy: Arc<AtomicBool>,
}

impl Registry {
    /// Starts the registry, and creates the ThirdPartyService `payments` that reads it.
    pub(super) async fn start(plane: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let registry = Self { address: listener.local_addr()?, is_healthy: Arc::new(true.into()) };
        let is_healthy = Arc::clone(&registry.is_healthy);
        let list = async move || {
            Json(json!([{"ip": "192.0.2.21", "up": true}, {"ip": FLAKY, "up": is_healthy.load(Relaxed)}]))
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(list)).into_future());
        let source = json!({
            "url": format!("http://{}/", registry.address),
            "address": "/ip",
            "healthy": "/up",
            "periodSeconds": 1,
        });
        let resource = json!({
            "apiVersion": "nodekeep.dev/v1alpha1",
            "kind": "ThirdPartyService",
            "metadata": {"name": "payments"},
            "spec": {"ports": [{"port": 443}], "endpointSource": {"http": source}},
        });
        plane.apply(&resource.to_string()).await?;
        Ok(registry)
    }

    /// Returns the flag that lets the endpoints controller call this registry. Loopback addresses are refused without
    /// it.
    pub(super) fn flag(&self) -> String {
        format!("--allow-registry={}", self.address)
    }

    pub(super) async fn show_failure(&self, plane: &ControlPlane) -> Result<()> {
        let ready = "--output=jsonpath={.items[*].endpoints[?(@.conditions.ready==true)].addresses[0]}";
        for (is_healthy, news) in
            [(true, "lists two backends"), (false, "says that one is down"), (true, "says that it is back")]
        {
            self.is_healthy.store(is_healthy, Relaxed);
            let routes = eventually("the Service follows the registry", async || {
                let routes = plane
                    .kubectl(&["get", "endpointslices", "--selector=kubernetes.io/service-name=payments", ready])
                    .await?;
                ensure!(!routes.is_empty() && routes.contains(FLAKY) == is_healthy, "the Service routes to {routes}");
                Ok(routes)
            });
            println!("A local registry {news}. Service payments routes to {}.", routes.await?);
        }
        Ok(())
    }
}
