//! Turns the blockers of the nodes that never finish into findings about the workloads that cause them.

use nodekeep_api::{BlockerCode, BlockingObject, marks::SAFE_TO_EVICT};
use nodekeep_fleet::{DisruptionBudget, Host, Pod};

use super::finding::{FindingCode, Findings, Problem, Severity, Subject};
use crate::{
    disruption::{
        CurrentBlocker,
        blockers::{availability::is_unavailable, local_volumes::volumes_of},
        forecast::{Cluster, StuckNode},
        reconcile::Cache,
    },
    protection::pods::must_leave,
};

const OPERATOR_FIX: &str = "if the operator lifts this budget on a cordoned node, set drain.checkPDBsFirst: false in a \
                            policy, and otherwise loosen the budget in the operator's settings";

pub(super) fn find(cluster: &Cluster, stuck: &[StuckNode], findings: &mut Findings<'_>) {
    let unavailable = cluster.selected_hosts().filter(|(host, _)| is_unavailable(host.node)).count();
    for StuckNode { name, policy, blockers } in stuck {
        let host = cluster.fleet.host(name);
        for blocker in blockers {
            let problem = || {
                let (message, fix) = describe(cluster, blocker, unavailable);
                Problem { severity: Severity::Blocks, code: FindingCode::Blocker(blocker.code), message, fix }
            };
            let pods = host.map(|host| pods_at_fault(cluster, host, blocker)).unwrap_or_default();
            for pod in &pods {
                let mut problem = problem();
                if pod.has_operator() && budget_of(cluster, blocker).is_some_and(DisruptionBudget::requires_every_pod) {
                    problem.fix = OPERATOR_FIX.into();
                }
                findings.add(Subject::WorkloadOf(pod), [name], problem);
            }
            if pods.is_empty() {
                let object = object_at_fault(blocker, name, policy);
                let labels = host.filter(|_| object.kind == "Node").map(|host| &host.node.labels);
                findings.add(Subject::Object(&object, labels), [name], problem());
            }
        }
    }
}

/// The pods of the node that a blocker is about.
fn pods_at_fault<'a>(cluster: &'a Cluster, host: Host<'a>, blocker: &CurrentBlocker) -> Vec<&'a Pod> {
    let Some(BlockingObject { kind, namespace, name }) = blocker.object.as_deref() else {
        // The message of a drain that fails names the pod that it waited for.
        let is_named = |pod: &&Pod| blocker.message.split([' ', ',']).any(|word| word == pod.key().to_string());
        return host
            .pods()
            .map(AsRef::as_ref)
            .filter(|_| blocker.code == BlockerCode::Backoff)
            .filter(is_named)
            .collect();
    };
    let budget = budget_of(cluster, blocker);
    let is_at_fault = |pod: &&Pod| match (kind.as_str(), budget) {
        (_, Some(budget)) => *pod.namespace == **namespace && budget.selects(pod) && must_leave(pod),
        ("Pod", _) => *pod.namespace == **namespace && *pod.name == **name,
        ("PersistentVolume", _) => volumes_of(&cluster.fleet, pod).any(|volume| **volume == **name),
        _ => false,
    };
    let mut pods: Vec<_> = host.pods().map(AsRef::as_ref).filter(is_at_fault).collect();
    pods.sort_by_key(|pod| pod.key());
    pods
}

fn budget_of<'a>(cluster: &'a Cluster, blocker: &CurrentBlocker) -> Option<&'a DisruptionBudget> {
    let object = blocker.object.as_deref().filter(|object| object.kind == "PodDisruptionBudget")?;
    cluster.budgets().facts(&object.namespace, &object.name)
}

fn object_at_fault(blocker: &CurrentBlocker, node: &str, policy: &str) -> BlockingObject {
    let named =
        |kind: &str, name: &str| BlockingObject { kind: kind.into(), namespace: String::new(), name: name.into() };
    match (&blocker.object, blocker.code) {
        (Some(object), _) => (**object).clone(),
        (None, BlockerCode::NodeBusy | BlockerCode::Backoff) => named("Node", node),
        (None, _) => named("DisruptionPolicy", policy),
    }
}

/// Returns the message and the fix. `unavailable` is the number of selected nodes that are cordoned or not Ready.
fn describe(cluster: &Cluster, blocker: &CurrentBlocker, unavailable: usize) -> (String, String) {
    if let (Some(budget), Some(object)) = (budget_of(cluster, blocker), &blocker.object) {
        return describe_budget(budget, object);
    }
    let whole = blocker.message.as_str();
    // These blockers end with advice for someone who runs the controller, which the fix takes the place of.
    let fact = whole.rsplit_once(": ").map_or(whole, |(fact, _)| fact);
    let (message, fix) = match blocker.code {
        BlockerCode::DoNotDisrupt => {
            (whole, "remove that opt-out before the rotation, or replace the node by hand".into())
        }
        BlockerCode::UnmanagedPod => {
            (fact, format!("run the pod from a Deployment or a Job, delete it, or annotate it {SAFE_TO_EVICT}=true"))
        }
        BlockerCode::LocalData => {
            (fact, "move the data off the node, or accept its loss with drain.allowLocalData in a policy".into())
        }
        BlockerCode::ToleratesDrain => {
            (fact, "narrow the pod's tolerations, so that it cannot run on a cordoned node".into())
        }
        BlockerCode::PodDisruptionBudget => (fact, "make only one PodDisruptionBudget select the pod".into()),
        BlockerCode::NoRoom => {
            (whole, "add a node that the pod fits on, or loosen its requests or its placement rules".into())
        }
        BlockerCode::NodeBusy => (whole, "return the node to service, or drain and remove it by hand".into()),
        BlockerCode::Overlap => (fact, "narrow the nodeSelectors, so that each node has one policy".into()),
        BlockerCode::Backoff => (whole, "remove that cause, or drain the node by hand".into()),
        BlockerCode::Halted => {
            let fact = whole.split("; fix that").next().unwrap_or(whole);
            let fix = "make sure that what the node waits for can happen, or raise provider.timeout";
            return (format!("the policy would halt, because {fact}"), fix.into());
        }
        BlockerCode::Budget | BlockerCode::OtherDomain if unavailable > 0 => (
            whole,
            format!("loosen spec.pace, or return the cordoned and unready nodes to service ({unavailable} in all)"),
        ),
        _ => (whole, "change spec.pace, which lets no node start within a year".into()),
    };
    (message.into(), fix)
}

fn describe_budget(budget: &DisruptionBudget, object: &BlockingObject) -> (String, String) {
    let name = format!("PodDisruptionBudget {}/{}", object.namespace, object.name);
    let DisruptionBudget { required_pods, expected_pods, rule, .. } = budget;
    let rule_text = rule.map(|rule| format!(" ({rule})")).unwrap_or_default();
    let never = format!("{name} can never allow an eviction");
    let (message, fix) = if rule.is_some_and(|rule| rule.forbids_every_eviction()) {
        (format!("{never}{rule_text}"), "set maxUnavailable: 1 on the PodDisruptionBudget, with at least two replicas")
    } else if *expected_pods == 0 {
        let fix = "run `kubectl describe` on the PodDisruptionBudget; pods whose owner cannot be scaled need a number in minAvailable";
        (format!("{never}, because its status expects no pods"), fix)
    } else if required_pods >= expected_pods {
        let message =
            format!("{never}, because it requires {required_pods} of {expected_pods} pods to be healthy{rule_text}");
        (message, "add a replica, or lower minAvailable")
    } else {
        let message =
            format!("{name} allows no eviction, because too few of its {expected_pods} pods are Ready{rule_text}");
        (message, "find out why the other pods are not Ready")
    };
    (message, fix.into())
}
