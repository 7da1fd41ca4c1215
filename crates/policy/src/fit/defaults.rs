//! The defaults that the API server and the workload controllers apply to a new pod.

use nodekeep_fleet::wire;

/// Applies the API server's defaults: a missing request is set to the limit, and with `hostNetwork` a missing
/// `hostPort` is set to the `containerPort`.
pub fn default_resources(spec: &mut wire::PodSpec) {
    for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
        limits_become_requests(&mut container.resources, |_| true);
        for port in container.ports.iter_mut().filter(|port| spec.host_network && port.host_port == 0) {
            port.host_port = port.container_port;
        }
    }
    let Some(mut pod_level) = spec.resources.take() else { return };
    // A pod-level cpu or memory limit becomes the request only if no container requests that resource.
    let is_requested = |name: &str| {
        spec.containers
            .iter()
            .chain(&spec.init_containers)
            .flat_map(|container| &container.resources.requests)
            .any(|entry| entry.name == name)
    };
    limits_become_requests(&mut pod_level, |name| !(matches!(name, "cpu" | "memory") && is_requested(name)));
    spec.resources = Some(pod_level);
}

fn limits_become_requests(resources: &mut wire::Requirements, applies: impl Fn(&str) -> bool) {
    for limit in resources.limits.iter().filter(|limit| applies(&limit.name)) {
        if !resources.requests.iter().any(|request| request.name == limit.name) {
            resources.requests.push(limit.clone());
        }
    }
}

/// Adds the pod's own values of `matchLabelKeys` and `mismatchLabelKeys` to its affinity terms.
pub(super) fn merge_label_keys(affinity: &mut wire::Affinity, labels: &[wire::Pair]) {
    for term in affinity.pod_affinity.required.iter_mut().chain(&mut affinity.pod_anti_affinity.required) {
        let Some(selector) = &mut term.label_selector else { continue };
        for (keys, operator) in [(&term.match_label_keys, "In"), (&term.mismatch_label_keys, "NotIn")] {
            let own = labels.iter().filter(|label| keys.iter().any(|key| label.key == key));
            let expression = |label: &wire::Pair| wire::Expression {
                key: label.key.to_string(),
                operator: operator.into(),
                values: vec![label.value.to_string()],
            };
            selector.match_expressions.extend(own.map(expression));
        }
    }
}

/// Adds a toleration of the taint `node.kubernetes.io/<condition>` for each of `conditions`.
pub(super) fn tolerate(spec: &mut wire::PodSpec, effect: &str, conditions: &[&str]) {
    spec.tolerations.extend(conditions.iter().map(|condition| wire::Toleration {
        key: format!("node.kubernetes.io/{condition}").into(),
        operator: "Exists".into(),
        effect: effect.into(),
        ..Default::default()
    }));
}
