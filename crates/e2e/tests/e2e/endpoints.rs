//! The endpoints controller.

mod consul;
mod dns;
mod failback;
mod guards;
mod health_server;
mod probes;
mod publishing;
mod registries;
mod services;
mod tenants;

use anyhow::{Context, Result};
use nodekeep_testkit::{Controller, eventually};
use serde_json::{Value, json};

use crate::{
    objects::{custom, merged},
    support::{NAMESPACE, Rig, same},
};

const RESOURCES: &str = "/apis/nodekeep.dev/v1alpha1/namespaces/default/thirdpartyservices";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";

async fn start(rig: &Rig, flags: &[&str]) -> Result<Controller> {
    rig.spawn_via(&rig.proxy.url(), flags)?.ready().await
}

async fn set_values(rig: &Rig, values: &str) -> Result<String> {
    rig.helm(&["upgrade", "nodekeep", "charts/nodekeep/charts/endpoints", "--namespace", NAMESPACE, "--set", values])
        .await
}

async fn create_secret(rig: &Rig, name: &str, data: Value) -> Result<Value> {
    let metadata = json!({"name": name, "labels": {"nodekeep.dev/credentials": "true"}});
    rig.api.create(SECRETS, &merged(json!({"metadata": metadata}), Value::from_iter([("stringData", data)]))).await
}

async fn expect_source_error(rig: &Rig, name: &str, cause: &str) -> Result<()> {
    eventually(&format!("the source of {name} fails with {cause}"), async || {
        let source = rig.api.get(&resource(name)).await?["status"]["source"].take();
        same(source["staleSince"].is_string(), true).and(crate::support::contains(&source["error"].to_string(), cause))
    })
    .await
}

/// Fails if the controller has written anything but statuses and Events since the proxy's requests were last taken.
fn expect_nothing_published(rig: &Rig) -> Result<()> {
    same(rig.writes().iter().find(|write| !["thirdpartyservices", "events"].contains(&&*write.resource)), None)
}

fn resource(name: &str) -> String {
    format!("{RESOURCES}/{name}")
}

fn source(addresses: &[&str]) -> Value {
    json!({
        "endpointSource": {
            "endpoints": addresses.iter().map(|address| json!({"address": address})).collect::<Vec<_>>(),
        },
    })
}

/// A resource with port `web`, 80, unless `changes` say otherwise.
async fn create(rig: &Rig, name: &str, addresses: &[&str], changes: Value) -> Result<Value> {
    let spec = merged(merged(json!({"ports": [{"name": "web", "port": 80}]}), source(addresses)), changes);
    rig.api.create(RESOURCES, &custom("ThirdPartyService", name, spec)).await
}

async fn edit(rig: &Rig, name: &str, spec: Value) -> Result<Value> {
    rig.api.patch(&resource(name), &json!({"spec": spec})).await
}

async fn slices(rig: &Rig, service: &str) -> Result<Vec<Value>> {
    rig.api.list(&format!("{SLICES}?labelSelector=kubernetes.io/service-name={service}")).await
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn route(port: &Value, ip: &Value, ready: bool) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    format!("{} {} {}{}", text(&port["name"]), text(ip), port["port"], if ready { "" } else { " unready" })
}

async fn slice_routes(rig: &Rig, service: &str) -> Result<Vec<String>> {
    let mut routes = Vec::new();
    for slice in slices(rig, service).await? {
        for endpoint in items(&slice["endpoints"]) {
            let ready = endpoint["conditions"]["ready"].as_bool().context("no readiness")?;
            same(&endpoint["conditions"], &json!({"ready": ready, "serving": ready, "terminating": false}))?;
            routes.extend(items(&slice["ports"]).map(|port| route(port, &endpoint["addresses"][0], ready)));
        }
    }
    routes.sort();
    Ok(routes)
}

/// Waits until the slices and the Endpoints both hold exactly these routes, each as `PORT_NAME IP PORT [unready]`.
async fn expect_routes(rig: &Rig, service: &str, expected: &[&str]) -> Result<()> {
    eventually(&format!("{service} routes to {expected:?}"), async || {
        same(slice_routes(rig, service).await?, expected)?;
        let mut routes = Vec::new();
        for subset in items(&rig.api.get(&format!("{ENDPOINTS}/{service}")).await?["subsets"]) {
            for (list, ready) in [("addresses", true), ("notReadyAddresses", false)] {
                for address in items(&subset[list]) {
                    routes.extend(items(&subset["ports"]).map(|port| route(port, &address["ip"], ready)));
                }
            }
        }
        routes.sort();
        same(routes, expected)
    })
    .await
}
