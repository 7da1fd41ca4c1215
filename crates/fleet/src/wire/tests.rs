//! Checks the protobuf tags of fields that are newer than the API server of the cluster tests.

use prost::{Message, encoding::bytes};
use serde_json::json;

use super::{NodeStatus, PodSpec, PodStatus};

/// Encodes a string or message field whose content is `parts`.
fn field(tag: u32, parts: &[&[u8]]) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(tag, &parts.concat(), &mut encoded);
    encoded
}

fn text(tag: u32, text: &str) -> Vec<u8> {
    field(tag, &[text.as_bytes()])
}

fn assert_same<T>(protobuf: &[Vec<u8>], json: serde_json::Value)
where
    T: Message + Default + PartialEq + std::fmt::Debug + serde::de::DeserializeOwned,
{
    let decoded = T::decode(protobuf.concat().as_slice()).unwrap();
    assert_ne!(decoded, T::default());
    assert_eq!(decoded, serde_json::from_value::<T>(json).unwrap());
}

#[test]
fn newer_fields_are_the_same_in_protobuf_and_json() {
    assert_same::<NodeStatus>(&[text(14, "A"), text(14, "B")], json!({"declaredFeatures": ["A", "B"]}));
    assert_same::<PodSpec>(&[field(43, &[&text(1, "g")])], json!({"schedulingGroup": {"podGroupName": "g"}}));
    assert_same::<PodSpec>(
        &[field(2, &[&field(25, &[&text(1, "RestartAllContainers")])])],
        json!({"containers": [{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]}),
    );
    assert_same::<PodStatus>(
        &[field(18, &[&field(1, &[&text(1, "main"), &text(2, "a.io/gpu")])])],
        json!({"extendedResourceClaimStatus": {"requestMappings": [{"resourceName": "a.io/gpu"}]}}),
    );
    let mapping = field(4, &[&text(1, "cpu"), &field(2, &[&text(1, "2")])]);
    let overhead = field(5, &[&text(1, "memory"), &field(3, &[&text(1, "1Mi")])]);
    let claims = json!([{
        "containers": ["main"],
        "mapping": [{"name": "cpu", "quantity": "2"}],
        "overhead": [{"name": "memory", "perContainer": "1Mi"}],
    }]);
    for (tag, name) in [(21, "nodeAllocatableResourceClaimStatuses"), (24, "extraNodeAllocatableResources")] {
        assert_same::<PodStatus>(&[field(tag, &[&text(2, "main"), &mapping, &overhead])], json!({name: claims}));
    }
}
