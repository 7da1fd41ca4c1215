//! Makes the Job of a request from a CronJob's template.

use std::fmt::Write;

use nodekeep_api::{Kubelet, marks};
use nodekeep_policy::disruption::{Operation, ProviderRequest};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// How long a finished Job is kept. If it were deleted before the controller saw its outcome, the policy would halt.
const KEPT_SECONDS: u64 = 86_400;
const GATE_KEPT_SECONDS: u64 = 600;

/// Where a Job's pod runs.
#[derive(Clone, Copy, Default)]
pub(super) enum Placement {
    /// The pod runs on any node but the one that the Job is about.
    #[default]
    OffNode,
    OnNode,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    /// The Job's `activeDeadlineSeconds`, unless its template has one.
    pub(super) deadline_seconds: Option<u64>,
    pub(super) placement: Placement,
}

fn action(request: &ProviderRequest) -> String {
    json!(request.operation).as_str().unwrap_or_default().into()
}

/// The name of the request's Job. A Job is found again by this name after an upgrade, so the formula must never change.
pub(super) fn job_name(request: &ProviderRequest) -> String {
    let identity =
        format!("{} {} {}", request.machine.node_uid, request.started_at.as_millisecond(), request.call.retries);
    let mut name = format!("{}-{:.40}-", action(request), request.machine.node.replace('.', "-"));
    for byte in Sha256::digest(identity).iter().take(6) {
        // Writing to a String cannot fail.
        let _ = write!(name, "{byte:02x}");
    }
    name
}

/// The JSON object at `path`. It is created if it is missing.
fn map<'a>(value: &'a mut Value, path: &[&str]) -> Option<&'a mut Map<String, Value>> {
    let descend = |map: &'a mut Map<_, _>, key: &&str| map.entry(*key).or_insert(json!({})).as_object_mut();
    path.iter().try_fold(value.as_object_mut()?, descend)
}

fn list<'a>(map: &'a mut Map<String, Value>, key: &str) -> Option<&'a mut Vec<Value>> {
    map.entry(key).or_insert(json!([])).as_array_mut()
}

/// Turns a `jobTemplate` into a Job. A template of the wrong shape gives `null`, which the API server refuses.
pub(super) fn fill(mut job: Value, request: &ProviderRequest, policy: &str, options: Options) -> Value {
    let mut edit = || {
        map(&mut job, &["metadata"])?.retain(|key, _| key == "labels" || key == "annotations");
        map(&mut job, &["metadata"])?.insert("name".into(), job_name(request).into());
        let labels = [(marks::POLICY, policy.to_owned()), (marks::ACTION, action(request))];
        map(&mut job, &["metadata", "labels"])?.extend(labels.map(|(key, value)| (key.into(), value.into())));
        map(&mut job, &["metadata", "annotations"])?.insert(marks::NODE.into(), request.machine.node.clone().into());

        let is_gate = request.operation == Operation::Gate;
        let spec = map(&mut job, &["spec"])?;
        let kept = spec.get("ttlSecondsAfterFinished").and_then(Value::as_u64).unwrap_or_default();
        spec.insert(
            "ttlSecondsAfterFinished".into(),
            kept.max(if is_gate { GATE_KEPT_SECONDS } else { KEPT_SECONDS }).into(),
        );
        if let Some(seconds) = options.deadline_seconds {
            spec.entry("activeDeadlineSeconds").or_insert(seconds.max(1).into());
        }
        // Neither we nor an autoscaler may evict a pod that is halfway through terminating a machine.
        let opt_outs = [(marks::DO_NOT_DISRUPT, "true"), (marks::SAFE_TO_EVICT, "false")];
        let annotations = map(&mut job, &["spec", "template", "metadata", "annotations"])?;
        if !is_gate {
            annotations.extend(opt_outs.map(|(key, value)| (key.into(), value.into())));
        }
        set_environment(map(&mut job, &["spec", "template", "spec"])?, request, policy)?;
        if request.operation == Operation::Reboot {
            // The controller tells this pod from one that has come back to the drained node by this label.
            map(&mut job, &["spec", "template", "metadata", "labels"])?
                .insert(marks::ACTION.into(), action(request).into());
        }
        match options.placement {
            Placement::OffNode => keep_off_node(&mut job, &request.machine.node),
            Placement::OnNode => bind_to_node(&mut job, &request.machine.node),
        }
    };
    if edit().is_some() { job } else { Value::Null }
}

/// Our variables come first, so that the template's own variables can refer to them.
fn set_environment(pod: &mut Map<String, Value>, request: &ProviderRequest, policy: &str) -> Option<()> {
    let action = action(request);
    let machine = &request.machine;
    let mut ours = vec![
        ("NODEKEEP_ACTION", &*action),
        ("NODEKEEP_NODE", &machine.node),
        ("NODEKEEP_PROVIDER_ID", &machine.provider_id),
        ("NODEKEEP_ZONE", &machine.zone),
        ("NODEKEEP_POLICY", policy),
    ];
    if request.operation == Operation::Reboot {
        ours.push(("NODEKEEP_BOOT_ID", &machine.boot_id));
    }
    ours.extend(
        request.kubelet.map(|kubelet| ("NODEKEEP_REPAIR", if kubelet == Kubelet::Dead { "dead" } else { "unhealthy" })),
    );
    for key in ["initContainers", "containers"] {
        for container in list(pod, key)? {
            let variables = list(container.as_object_mut()?, "env")?;
            variables.retain(|theirs| ours.iter().all(|(name, _)| theirs.get("name") != Some(&json!(name))));
            // A node chooses its own provider ID, and `$(X)` there would expand to one of the Job's secrets.
            variables
                .splice(..0, ours.iter().map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")})));
        }
    }
    Some(())
}

/// Binds the Job's pod to `node`, past the cordon and every taint.
fn bind_to_node(job: &mut Value, node: &str) -> Option<()> {
    let pod = map(job, &["spec", "template", "spec"])?;
    pod.insert("nodeName".into(), node.into());
    list(pod, "tolerations")?.push(json!({"operator": "Exists"}));
    Some(())
}

/// Keeps the Job's pod off `node`. Node selector terms are alternatives, so each must rule the node out. An empty term
/// matches no node, and is left as it is.
fn keep_off_node(job: &mut Value, node: &str) -> Option<()> {
    map(job, &["spec", "template", "spec"])?.retain(|key, value| key != "nodeName" || value != node);
    let path =
        ["spec", "template", "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = list(map(job, &path)?, "nodeSelectorTerms")?;
    let elsewhere = json!({"key": "metadata.name", "operator": "NotIn", "values": [node]});
    if terms.is_empty() {
        terms.push(json!({"matchFields": [elsewhere]}));
        return Some(());
    }
    for term in terms.iter_mut().filter_map(Value::as_object_mut).filter(|term| !term.is_empty()) {
        list(term, "matchFields")?.push(elsewhere.clone());
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use nodekeep_api::{Call, Machine};

    use super::*;

    fn request(node: &str) -> ProviderRequest {
        let machine = Machine { node: node.into(), provider_id: "x://$(TOKEN)$$".into(), ..Machine::default() };
        ProviderRequest {
            operation: Operation::Replace,
            machine,
            started_at: Timestamp::UNIX_EPOCH,
            call: Call::default(),
            kubelet: None,
            waiting_since: Default::default(),
            surge_provider_id: None,
            may_begin: true,
        }
    }

    #[test]
    fn the_name_is_fixed_by_the_request_and_fits_a_label() {
        assert_eq!(job_name(&request("ip-1.internal")), "replace-ip-1-internal-14f8fcc6cb6c");
        assert!(job_name(&request(&"n".repeat(253))).len() <= 63);
        assert_ne!(
            job_name(&request("n")),
            job_name(&ProviderRequest { call: Call { retries: 1, begun: false }, ..request("n") })
        );
    }

    #[test]
    fn a_job_gets_inert_values_and_can_run_anywhere_but_on_its_node() {
        let container = json!({"env": [{"name": "NODEKEEP_NODE", "value": "forged"}, {"name": "TOKEN", "value": "t"}]});
        let terms =
            json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "a"}]}, {"matchFields": [{"key": "b"}]}]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
        let pod = json!({"nodeName": "n", "containers": [container], "initContainers": [{}], "affinity": affinity});
        let job = fill(
            json!({"spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": pod}}}),
            &request("n"),
            "p",
            Options::default(),
        );
        let pod = &job["spec"]["template"]["spec"];
        let values: Vec<_> = pod["containers"][0]["env"].as_array().unwrap().iter().map(|it| &it["value"]).collect();
        assert_eq!(values, ["replace", "n", "x://$$(TOKEN)$$$$", "", "p", "t"]);
        assert_eq!(pod["initContainers"][0]["env"][0]["value"], "replace");
        assert_eq!((pod.get("nodeName"), pod["affinity"].to_string().matches("NotIn").count()), (None, 2));
        assert_eq!(job["spec"]["ttlSecondsAfterFinished"], KEPT_SECONDS);
    }

    #[test]
    fn a_reboot_on_the_node_is_bound_there_and_is_told_the_boot_id() {
        let machine = Machine { node: "n".into(), boot_id: "first".into(), ..Machine::default() };
        let request =
            ProviderRequest { operation: Operation::Reboot, machine, kubelet: Some(Kubelet::Alive), ..request("n") };
        let options = Options { deadline_seconds: Some(900), placement: Placement::OnNode };
        let job = fill(json!({"spec": {"template": {"spec": {"containers": [{}]}}}}), &request, "p", options);
        let pod = &job["spec"]["template"]["spec"];
        let values: Vec<_> = pod["containers"][0]["env"].as_array().unwrap().iter().map(|it| &it["value"]).collect();
        assert_eq!(values, ["reboot", "n", "", "", "p", "first", "unhealthy"]);
        assert_eq!((&pod["nodeName"], pod.get("affinity")), (&json!("n"), None));
        assert_eq!(job["spec"]["activeDeadlineSeconds"], 900);
    }
}
