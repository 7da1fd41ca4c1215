//! What the API server does to a pod as it is created.

use nodekeep_fleet::wire;

/// A limit without a request becomes the request, and a port on the host's network becomes a host port.
pub fn default_resources(spec: &mut wire::PodSpec) {
    for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
        limits_become_requests(&mut container.resources, |_| true);
        for port in container.ports.iter_mut().filter(|port| spec.host_network && port.host_port == 0) {
            port.host_port = port.container_port;
        }
    }
    let Some(mut pod_level) = spec.resources.take() else { return };
    // For cpu and memory, what the containers request stands. Only if they request none does the pod's limit.
    let is_named = |name: &str| {
        spec.containers
            .iter()
            .chain(&spec.init_containers)
            .flat_map(|container| &container.resources.requests)
            .any(|entry| entry.name == name)
    };
    limits_become_requests(&mut pod_level, |name| !(matches!(name, "cpu" | "memory") && is_named(name)));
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

/// Tolerates some of the taints `node.kubernetes.io/*`.
pub(super) fn tolerate(spec: &mut wire::PodSpec, effect: &str, conditions: &[&str]) {
    spec.tolerations.extend(conditions.iter().map(|condition| wire::Toleration {
        key: format!("node.kubernetes.io/{condition}").into(),
        operator: "Exists".into(),
        value: wire::Word::default(),
        effect: effect.into(),
    }));
}
