//! One pod's life, as with a kubelet.

use nodekeep_testkit::{isolated, kubernetes_is_at_least};

use super::*;
use crate::{objects::pod, support::contains};

async fn create(rig: &Rig, name: &str, node: &str, changes: Value) -> Result<String> {
    rig.api.create_pod(&pod(name, node, "1", changes)).await.map(|_| format!("{PODS}/{name}"))
}

#[test]
fn a_pod_starts_gates_resizes_and_stops_as_with_a_kubelet() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Simulator).await?;
        let simulator = start(&rig, &[]).await?;
        create_marked(&rig, "a", json!({"status": {"capacity": {"cpu": "4"}}})).await?;
        let changes = json!({
            "metadata": {
                "annotations": {"nodekeep.dev/start-time": "1h", "nodekeep.dev/stop-time": "1h"},
                "finalizers": ["example.com/hold"],
            },
            "spec": {
                "initContainers": [
                    {"name": "setup", "image": "app"},
                    {"name": "side", "image": "app", "restartPolicy": "Always"},
                ],
                "readinessGates": [{"conditionType": "example.com/gate"}],
                "terminationGracePeriodSeconds": 3600,
            },
        });
        let web = create(&rig, "web", "a", changes).await?;
        let started = "/status/initContainerStatuses/0/started";
        rig.expect(&web, json!({"/status/phase": "Pending", "/Initialized/status": "False", started: true})).await?;
        contains(&rig.kubectl(&["get", "pod", "web"]).await?, "Init:0/2")?;

        annotate(&rig, &web, "nodekeep.dev/start-time", None).await?;
        let gated = json!({
            "/status/phase": "Running", "/ContainersReady/status": "True", "/Ready/reason": "ReadinessGatesNotReady",
            "/status/initContainerStatuses/0/state/terminated/exitCode": 0,
            "/status/initContainerStatuses/1/started": true,
            "/status/hostIP": "198.19.0.1", "/status/observedGeneration": observed(1),
        });
        rig.expect(&web, gated).await?;
        let open = json!({"status": {"conditions": [{"type": "example.com/gate", "status": "True"}]}}).to_string();
        rig.kubectl(&["patch", "pod", "web", "--subresource=status", "--patch", &open]).await?;
        rig.expect(&web, json!({"/Ready/status": "True", "/example.com~1gate/status": "True"})).await?;

        let neighbour = create(&rig, "neighbour", "a", json!({"spec": {"hostNetwork": true}})).await?;
        rig.expect(&neighbour, json!({"/status/podIP": "198.19.0.1"})).await?;
        if kubernetes_is_at_least(33) {
            resize_beside_the_neighbour(&rig, &web).await?;
        }

        rig.kubectl(&["delete", "pod", "web", "--wait=false"]).await?;
        rig.expect(&web, json!({"/status/observedGeneration": observed(5), "/status/phase": "Running"})).await?;
        annotate(&rig, &web, "nodekeep.dev/stop-time", Some("1s")).await?;
        let stopped = json!({
            "/status/phase": "Succeeded", "/Ready/status": "False", "/status/initContainerStatuses/1/started": false,
            "/metadata/deletionGracePeriodSeconds": 0, "/metadata/finalizers": ["example.com/hold"],
        });
        rig.expect(&web, stopped).await?;

        let odd =
            create(&rig, "odd", "a", json!({"metadata": {"annotations": {"nodekeep.dev/start-time": "soon"}}})).await?;
        rig.expect(&odd, json!({"/Ready/status": "True"})).await?;
        contains(&rig.expect_event("odd", "InvalidAnnotation").await?, "is not a duration")?;
        rig.api.patch(&odd, &json!({"metadata": {"annotations": null}})).await?;
        rig.expect_quiet_restart(simulator, 4).await
    })
}

#[test]
fn when_addresses_run_out_a_pod_waits_and_says_so() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Simulator).await?;
        let _simulator = start(&rig, &["--cidr=192.0.2.1/30"]).await?;
        create_marked(&rig, "shared", json!({})).await?;
        create_marked(&rig, "own", json!({"spec": {"podCIDRs": ["198.51.100.0/24", "2001:db8::/64"]}})).await?;
        let dual = create(&rig, "dual", "own", json!({})).await?;
        rig.expect(&dual, json!({"/status/podIPs": [{"ip": "198.51.100.1"}, {"ip": "2001:db8::1"}]})).await?;
        for number in 1..=2 {
            let path = create(&rig, &format!("p{number}"), "shared", json!({})).await?;
            rig.expect(&path, json!({"/status/podIP": format!("192.0.2.{number}")})).await?;
        }

        let (waiting, doomed) =
            (create(&rig, "waiting", "shared", json!({})).await?, create(&rig, "doomed", "shared", json!({})).await?);
        for path in [&waiting, &doomed] {
            rig.expect(path, json!({"/status/phase": "Pending", "/PodReadyToStartContainers/reason": "NoPodIP"}))
                .await?;
        }
        contains(&rig.expect_event("waiting", "NoPodIP").await?, "192.0.2.1/30")?;
        rig.kubectl(&["delete", "pod", "doomed", "--timeout=60s"]).await?;
        rig.kubectl(&["delete", "pod", "p2", "--timeout=60s"]).await?;
        rig.expect(&waiting, json!({"/status/podIP": "192.0.2.2", "/Ready/status": "True"})).await.map(drop)
    })
}

async fn resize_beside_the_neighbour(rig: &Rig, web: &str) -> Result<()> {
    for (asked, pending, granted) in [("2", None, "2"), ("5", Some("Infeasible"), "2"), ("4", Some("Deferred"), "2")] {
        let resize =
            json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": asked}}}]}}).to_string();
        rig.kubectl(&["patch", "pod", "web", "--subresource=resize", "--patch", &resize]).await?;
        let status = "/status/containerStatuses/0";
        let fields = json!({
            "/PodResizePending/reason": pending,
            format!("{status}/allocatedResources/cpu"): granted,
            format!("{status}/resources/requests/cpu"): granted,
        });
        rig.expect(web, fields).await?;
    }
    rig.kubectl(&["delete", "pod", "neighbour", "--timeout=60s"]).await?;
    rig.expect(web, json!({"/PodResizePending": null, "/status/containerStatuses/0/allocatedResources/cpu": "4"}))
        .await?;
    Ok(())
}

/// The `status.observedGeneration` of a pod of this generation. An API server before 1.34 drops the field.
fn observed(generation: u8) -> Option<u8> {
    if kubernetes_is_at_least(34) { Some(generation) } else { None }
}
