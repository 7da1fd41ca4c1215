//! The scheduling rules of Kubernetes 1.36 and later, which the conformance test's scheduler does not have.

use nodekeep_fleet::{CatalogKind, Entry, Fleet, ResourceName, Store, Update, wire};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::tests::verdicts;
use crate::testing::{fleet, node, pod};

fn put<W: DeserializeOwned + Into<Entry<T>>, T: PartialEq>(store: &mut Store<Entry<T>>, name: &str, mut object: Value) {
    object["metadata"]["name"] = name.into();
    store.update(Update::Put(serde_json::from_value::<W>(object).unwrap().into()), |_, _| ());
}

fn requesting(resource: &str) -> Value {
    json!({"containers": [{"name": "main", "resources": {"requests": {resource: "1"}}}]})
}

fn requested(fleet: &Fleet, resource: &str) -> i64 {
    fleet.host(&"a".into()).unwrap().requested(&ResourceName::from(resource))
}

fn on_version(name: &str, version: &str) -> Value {
    node(name, json!({"status": {"nodeInfo": {"kubeletVersion": version}}}))
}

#[test]
fn an_extended_resource_from_dra_is_unknown_where_no_device_plugin_offers_it() {
    let status = json!({"extendedResourceClaimStatus": {"requestMappings": [{"resourceName": "a.io/gpu"}]}});
    let running = pod("p", "a", json!({"spec": requesting("a.io/gpu"), "status": status}));
    let with_plugin = node("b", json!({"status": {"allocatable": {"a.io/gpu": "1"}}}));
    let mut fleet = fleet([node("a", json!({})), with_plugin, running]);
    assert_eq!(requested(&fleet, "a.io/gpu"), 0);
    assert_eq!(verdicts(&fleet, &[], requesting("a.io/gpu")), ["No InsufficientResource", "Fits"]);

    let class = json!({"spec": {"extendedResourceName": "a.io/gpu"}});
    put::<wire::DeviceClass, _>(&mut fleet.catalog.device_classes, "gpu", class);
    assert_eq!(verdicts(&fleet, &[], requesting("a.io/gpu")), ["Unknown DeviceNotAllocated", "Fits"]);
    for (class, expected) in [("gpu", "Unknown DeviceNotAllocated"), ("absent", "No InsufficientResource")] {
        let spec = requesting(&format!("deviceclass.resource.kubernetes.io/{class}"));
        assert_eq!(verdicts(&fleet, &[], spec), [expected; 2]);
    }
}

#[test]
fn a_pod_fits_only_a_node_that_declares_its_features() {
    let features = ["RestartAllContainersOnContainerExits", "UserNamespacesHostNetworkSupport"];
    let fleet = fleet([node("a", json!({})), node("b", json!({"status": {"declaredFeatures": features}}))]);
    let rule = |action: &str| json!([{"restartPolicyRules": [{"action": action}]}]);
    for spec in [
        json!({"containers": rule("RestartAllContainers")}),
        json!({"initContainers": rule("RestartAllContainers")}),
        json!({"hostNetwork": true, "hostUsers": false}),
    ] {
        assert_eq!(verdicts(&fleet, &[], spec), ["No NodeFeatureMissing", "Fits"]);
    }
    assert_eq!(verdicts(&fleet, &[], json!({"containers": rule("Restart"), "hostUsers": false})), ["Fits"; 2]);
}

#[test]
fn a_csi_driver_can_refuse_the_nodes_that_lack_it() {
    let mut fleet = fleet(["a", "b", "c"].map(|name| on_version(name, "v1.37.0")));
    let catalog = &mut fleet.catalog;
    let claim = json!({"metadata": {"namespace": "ns"}, "spec": {"volumeName": "v"}, "status": {"phase": "Bound"}});
    put::<wire::VolumeClaim, _>(&mut catalog.volume_claims, "data", claim);
    put::<wire::PersistentVolume, _>(&mut catalog.volumes, "v", json!({"spec": {"csi": {"driver": "disk"}}}));
    for (name, driver) in [("a", "disk"), ("b", "other")] {
        put::<wire::CsiNode, _>(&mut catalog.volume_limits, name, json!({"spec": {"drivers": [{"name": driver}]}}));
    }
    let spec = json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]});
    assert_eq!(verdicts(&fleet, &[CatalogKind::CSIDriver], spec.clone()), ["Fits", "Unknown Unreadable", "Fits"]);
    for (prevents, expected) in [(false, "Fits"), (true, "No VolumeDriverMissing")] {
        let driver = json!({"spec": {"preventPodSchedulingIfMissing": prevents}});
        put::<wire::CsiDriverObject, _>(&mut fleet.catalog.csi_drivers, "disk", driver);
        assert_eq!(verdicts(&fleet, &[], spec.clone()), ["Fits", expected, expected]);
    }
}

#[test]
fn a_pod_of_a_gang_is_unknown() {
    let spec = json!({"schedulingGroup": {"podGroupName": "training"}});
    assert_eq!(verdicts(&fleet([node("a", json!({}))]), &[], spec), ["Unknown SchedulingGroup"]);
}

#[test]
fn a_resize_is_counted_as_the_clusters_version_counts_it() {
    let sized = |name: &str, cpu: &str| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
    let swapping = pod(
        "p",
        "a",
        json!({
            "spec": {"containers": [sized("grows", "2"), sized("shrinks", "500m")]},
            "status": {"containerStatuses": [sized("grows", "1"), sized("shrinks", "2")]},
        }),
    );
    for (version, expected) in [("v1.36.9", 4000), ("v1.37.0-eks-1", 3000)] {
        let node_first = fleet([on_version("a", version), swapping.clone()]);
        let pod_first = fleet([swapping.clone(), on_version("a", version)]);
        assert_eq!([requested(&node_first, "cpu"), requested(&pod_first, "cpu")], [expected; 2], "{version}");
    }
}

#[test]
fn cpu_from_a_resource_claim_is_added_to_the_requests() {
    let itemised = json!([{
        "containers": ["main", "side"],
        "mapping": [{"name": "cpu", "quantity": "2"}],
        "overhead": [{"name": "cpu", "perPod": "100m", "perContainer": "10m"}],
    }]);
    for (status, expected) in [
        (json!({"nodeAllocatableResourceClaimStatuses": [{"resources": {"cpu": "2"}}]}), 3000),
        (json!({"nodeAllocatableResourceClaimStatuses": itemised}), 3120),
        (json!({"extraNodeAllocatableResources": itemised}), 3120),
    ] {
        let running = pod("p", "a", json!({"spec": requesting("cpu"), "status": status}));
        assert_eq!(requested(&fleet([node("a", json!({})), running]), "cpu"), expected);
    }
}
