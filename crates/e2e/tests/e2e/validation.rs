//! What the API server refuses at `kubectl apply`.

use anyhow::{Context, Result};
use nodekeep_testkit::{ControlPlane, Options, isolated};
use serde_json::{Value, json};

use crate::{
    objects::{custom, merged},
    support::contains,
};

fn policy(changes: Value) -> Value {
    custom("DisruptionPolicy", "p", merged(json!({"nodeSelector": {"matchLabels": {"a": "b"}}}), changes))
}

fn service(name: &str, changes: Value) -> Value {
    custom(
        "ThirdPartyService",
        name,
        merged(json!({"ports": [{"port": 1}], "endpointSource": {"endpoints": []}}), changes),
    )
}

#[test]
fn a_refusal_says_what_to_write() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        plane.install_crds().await?;
        let requirement = |requirement| policy(json!({"due": {"expect": {"requirements": [requirement]}}}));
        let two_ports = |first, second| service("s", json!({"ports": [first, second]}));
        for (object, advice) in [
            (policy(json!({"due": {"expireAfter": "3 weeks"}})), "such as 21d or 1h30m"),
            (policy(json!({"due": {"expireAfter": "9999999h"}})), "up to 100 years"),
            (policy(json!({"due": {"emptyAfter": "-5m"}})), "write Never, or a duration"),
            (policy(json!({"due": {"expireJitter": "Never"}})), "write a duration"),
            (policy(json!({"due": {"rotateBefore": "tomorrow"}})), "date-time"),
            (policy(json!({"due": {"rotateBefore": "9999-12-31T23:59:59Z"}})), "leave it out for never"),
            (policy(json!({"due": {"expiresAfter": "1d"}})), "unknown field"),
            (custom("DisruptionPolicy", "p", json!({"nodeSelector": {}})), "such as matchLabels"),
            (custom("DisruptionPolicy", "p", json!({"nodeSelector": {"matchLabels": {}}})), "such as matchLabels"),
            (merged(policy(json!({})), json!({"metadata": {"name": "p".repeat(64)}})), "at most 63"),
            (requirement(json!({"key": "a", "operator": "In"})), "at least one value"),
            (requirement(json!({"key": "a", "operator": "Exists", "values": ["b"]})), "take no values"),
            (requirement(json!({"key": "a", "operator": "Gt", "values": ["b"]})), "one whole number"),
            (service("s", json!({"ports": [{"port": 1, "appProtocol": "not valid!"}]})), "such as https"),
            (service("s", json!({"ports": [{"port": 70000}]})), "write a port from 1 to 65535"),
            (service("s", json!({"ports": [{"port": 1, "targetPort": 0}]})), "write a port from 1 to 65535"),
            (custom("ThirdPartyService", "s", json!({"ports": [{"port": 1}]})), "such as endpointSource: {endpoints"),
            (
                custom("ThirdPartyService", "s", json!({"ports": [{"port": 1}], "endpointSource": {}})),
                "such as endpointSource",
            ),
            (two_ports(json!({"port": 1}), json!({"name": "b", "port": 2})), "a name of its own"),
            (two_ports(json!({"name": "a", "port": 1}), json!({"name": "b", "port": 1})), "only once"),
            (service("s", json!({"probe": {}})), "exactly one of"),
            (service("s", json!({"endpointSource": {"dns": {"name": "a"}}})), "exactly one source"),
            (service("s", json!({"service": {"name": "a", "selector": {"a": "b"}}})), "a selector fills"),
            (service("db.example", json!({})), "or set spec.service.name"),
            (custom("SimulatedNodeGroup", "g", json!({"replicas": 20_001})), "write 0 to 20000"),
        ] {
            let refusal = plane.apply(&object.to_string()).await.err().with_context(|| format!("accepted {object}"))?;
            contains(&refusal.to_string(), advice)?;
        }
        for object in [
            policy(json!({
                "due": {"expireAfter": "1d12h", "expireJitter": "1.5h", "emptyAfter": "Never", "rotateBefore": null},
            })),
            service("0af3", json!({"service": {"name": "db"}, "ports": [{"port": 65535}]})),
            two_ports(json!({"name": "a", "port": 53}), json!({"name": "b", "port": 53, "protocol": "UDP"})),
        ] {
            plane.apply(&object.to_string()).await?;
        }
        plane.apply(&custom("SimulatedNodeGroup", "g", json!({})).to_string()).await?;
        let scaled = plane.kubectl(&["scale", "simulatednodegroup/g", "--replicas=20001"]).await;
        contains(&scaled.err().context("scaled past the limit")?.to_string(), "write 0 to 20000")?;
        contains(&plane.kubectl(&["get", "nodekeep"]).await?, "thirdpartyservice.nodekeep.dev/0af3")
    })
}

#[test]
fn a_pace_or_drain_that_cannot_be_meant_is_refused() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        plane.install_crds().await?;
        let budget = |budget| json!({"pace": {"budgets": [budget]}});
        let unhealthy =
            |conditions, action| json!({"due": {"unhealthy": {"conditions": conditions, "action": action}}});
        let rule = |kind, statuses| json!([{"type": kind, "statuses": statuses, "for": "5m"}]);
        let freeze = json!({"from": "2027-01-02T00:00:00Z", "until": "2027-01-01T00:00:00Z"});
        for (spec, advice) in [
            (budget(json!({"nodes": "101%"})), "\"101%\": spec.pace.budgets[0].nodes"),
            (budget(json!({"nodes": "ten"})), "nodes"),
            (budget(json!({"nodes": -1})), "nodes"),
            (budget(json!({"nodes": "4294967297"})), "nodes"),
            (budget(json!({"nodes": 0, "schedule": "@daily"})), "a schedule needs a duration"),
            (budget(json!({"nodes": 0, "schedule": "@daily", "duration": "0s"})), "above zero"),
            (budget(json!({"nodes": 0, "timeZone": "UTC"})), "needs a schedule"),
            (budget(json!({"nodes": 0, "reasons": []})), "empty reasons"),
            (budget(json!({"nodes": 0, "reasons": ["Underutilized"]})), "Expired"),
            (json!({"pace": {"freezes": [freeze]}}), "until must be after from"),
            (json!({"pace": {"rate": {"nodes": 1, "per": "0s"}}}), "above zero"),
            (json!({"drain": {"timeout": "9999999h"}}), "up to 100 years"),
            (json!({"drain": {"forceAfter": "0s"}}), "leave it out"),
            (json!({"drain": {"waitForJobs": "0s"}}), "leave it out"),
            (json!({"mode": "Enforce"}), "needs a provider"),
            (json!({"provider": {"type": "DeleteNode", "job": {"cronJobName": "c", "surge": true}}}), "can surge"),
            (unhealthy(json!([]), "Replace"), "would repair nothing"),
            (unhealthy(rule("Ready", json!([])), "Replace"), "list its bad statuses"),
            (unhealthy(rule("Ready", json!(["Unknown", "True"])), "Replace"), "would repair every node"),
            (unhealthy(rule("DiskPressure", json!(["False"])), "Replace"), "would repair every node"),
            (unhealthy(rule("Ready", json!(["Unknown"])), "Reboot"), "needs a Job"),
            (unhealthy(rule("Ready", json!(["Unknown"])), "RebootThenReplace"), "needs a Job"),
            (unhealthy(rule("KernelDeadlock", json!(["True", "False"])), "Replace"), "list only the bad one"),
            (unhealthy(rule("NotReady", json!(["True"])), "Replace"), "write type: Ready"),
            (json!({"due": {"reboot": {}}}), "exactly one of condition and label"),
            (json!({"due": {"reboot": {"condition": "Ready"}}}), "would reboot every node"),
            (
                json!({"mode": "Enforce", "due": {"reboot": {"label": "a"}}, "provider": {"type": "DrainOnly"}}),
                "needs a Job",
            ),
            (
                json!({"mode": "Enforce", "due": {"expireAfter": "1d"}, "provider": {"reboot": {"cronJobName": "c"}}}),
                "provider.type",
            ),
            (json!({"provider": {"type": "AWS"}}), "autoScalingGroups: ['workers-*']"),
            (json!({"provider": {"type": "AWS", "aws": {"autoScalingGroups": []}}}), "could act nowhere"),
            (json!({"provider": {"type": "DrainOnly", "clusterAPI": {"surge": true}}}), "can surge"),
            (json!({"provider": {}}), "a provider needs a type"),
        ] {
            let refusal = plane
                .apply(&policy(spec.clone()).to_string())
                .await
                .err()
                .with_context(|| format!("accepted {spec}"))?;
            contains(&refusal.to_string(), advice)?;
        }
        // So that a patch of the type alone can switch a provider off.
        let idle = json!({"type": "DrainOnly", "job": {"cronJobName": "c", "surge": false}, "clusterAPI": {}});
        plane.apply(&policy(json!({"provider": idle})).to_string()).await?;
        for nodes in [json!(3), json!("3"), json!("100%")] {
            plane.apply(&policy(budget(json!({"nodes": nodes}))).to_string()).await?;
        }
        Ok(())
    })
}
