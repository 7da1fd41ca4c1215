//! Finds what a rotation would do to workloads although nothing blocks it: outages, failed Jobs and lost data.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use nodekeep_api::{Drain, Duration, LocalData};
use nodekeep_fleet::{Key, Pod, Role};

use super::{
    RelatedObjects,
    finding::{FindingCode, Findings, Problem, Severity, Subject, counted},
};
use crate::{
    disruption::{
        blockers::{local_volumes::LocalVolumes, pdb::Allowances, pods::is_running_job},
        forecast::{Cluster, Outage},
        reconcile::Cache,
    },
    protection::opt_out,
};

const EXPENDABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// Finds the local data whose loss the policy allows. Any other local data blocks its node.
pub(super) fn find_lost_data(cluster: &Cluster, findings: &mut Findings<'_>) {
    let volumes = LocalVolumes::find(&cluster.fleet);
    for (host, policy) in cluster.selected_hosts() {
        for pod in sorted(host.pods().map(AsRef::as_ref).filter(|pod| pod.would_move() && !opt_out::is_expendable(pod)))
        {
            let kinds = [
                (LocalData::LocalVolume, "a local PersistentVolume", volumes.are_used_by(pod, host.node)),
                (LocalData::HostPath, "a hostPath volume", pod.scratch.host_path),
                (LocalData::EmptyDir, "an emptyDir volume", pod.scratch.empty_dir),
            ];
            // A reboot keeps the disks, and no local data blocks it. An emptyDir still goes with its evicted pod.
            let allowed =
                if policy.spec.can_remove() { &policy.spec.drain.allow_local_data[..] } else { &[LocalData::EmptyDir] };
            let Some((kind, volume, _)) =
                kinds.into_iter().find(|(kind, _, is_used)| *is_used && allowed.contains(kind))
            else {
                continue;
            };
            let fix = match kind {
                LocalData::LocalVolume => "make sure that the workload can rebuild that data, or copy it first".into(),
                LocalData::HostPath | LocalData::EmptyDir => format!(
                    "keep the data on a PersistentVolume or, if it is scratch space, list such volumes in the pod's \
                     annotation {EXPENDABLE_VOLUMES}"
                ),
            };
            let message = format!("pod {} would lose the data in {volume}", pod.key());
            let problem = Problem { severity: Severity::Harms, code: FindingCode::DataLost, message, fix };
            findings.add(Subject::WorkloadOf(pod), [&host.node.name], problem);
        }
    }
}

/// The running pods of one Job on the selected nodes.
pub(super) struct JobPods {
    pods: Vec<Pod>,
    wait_for_jobs: Option<Duration>,
}

pub(super) fn running_jobs(cluster: &Cluster) -> BTreeMap<Key, JobPods> {
    let mut jobs = BTreeMap::new();
    for (host, policy) in cluster.selected_hosts() {
        let Drain { force_after, wait_for_jobs, .. } = policy.spec.drain;
        // A pod that has opted out is not evicted, and blocks its node instead.
        let is_evicted = |pod: &Pod| {
            force_after.is_some() || opt_out::of_pod(pod, pod.created()).is_none_or(|it| it.until.is_some())
        };
        for pod in host.pods().filter(|pod| is_running_job(pod) && is_evicted(pod)) {
            let key = Key::new(&pod.namespace, pod.job().unwrap_or_default());
            jobs.entry(key).or_insert(JobPods { pods: Vec::new(), wait_for_jobs }).pods.push(Pod::clone(pod));
        }
    }
    jobs
}

/// `forecast` has the evictions of each Job. They can be more than its pods, if a successor lands on an old node.
pub(super) fn add_lost_jobs(jobs: BTreeMap<Key, JobPods>, forecast: &HashMap<Key, usize>, findings: &mut Findings<'_>) {
    for (key, JobPods { pods, wait_for_jobs }) in jobs {
        let evictions = pods.len().max(forecast.get(&key).copied().unwrap_or_default());
        let job = findings.related.jobs.get(&key);
        let why = job.and_then(|job| job.facts.why_evictions_fail_it(evictions.try_into().unwrap_or(i32::MAX)));
        let (Some(why), Some(pod)) = (why, pods.first()) else { continue };
        let message = format!("{} would fail the Job, {why}", counted(evictions, "eviction"));
        let (severity, message, fix) = match wait_for_jobs {
            None => (Severity::Harms, message, "let the Job finish first, as drain.waitForJobs does"),
            Some(wait) => {
                (Severity::Note, format!("{message}, if it runs past drain.waitForJobs of {wait}"), "wait longer")
            }
        };
        let fix = format!("{fix}, or give it a podFailurePolicy that ignores DisruptionTarget");
        let nodes = pods.iter().filter_map(|pod| pod.node.as_ref());
        findings.add(Subject::WorkloadOf(pod), nodes, Problem { severity, code: FindingCode::JobLost, message, fix });
    }
}

/// A workload whose Ready pods are all on one selected node, with no PodDisruptionBudget to stop their eviction.
pub(super) struct CertainOutage {
    pub(super) pod: Pod,
    ready_pods: usize,
}

/// The forecast finds these too, but only if their node is not stuck.
pub(super) fn certain_outages(cluster: &Cluster, related: &RelatedObjects) -> Vec<CertainOutage> {
    let serves = |pod: &&Pod| pod.ready && pod.would_move() && pod.role == Role::Workload && pod.job().is_none();
    let mut ready_pods = BTreeMap::<_, Vec<_>>::new();
    for pod in cluster.fleet.pods().map(AsRef::as_ref).filter(serves).filter(|pod| pod.owner.is_some()) {
        ready_pods.entry(related.workload_of(pod)).or_default().push(pod);
    }
    let mut allowances = Allowances::new(cluster.budgets(), std::iter::empty());
    let outage = |pods: Vec<_>| {
        let pods = sorted(pods.into_iter());
        let first = *pods.first()?;
        cluster.selected.binary_search(first.node.as_ref()?).ok()?;
        let is_certain =
            pods.iter().all(|pod| pod.node == first.node) && allowances.allow_losing_all(pods.iter().copied());
        is_certain.then(|| CertainOutage { pod: first.clone(), ready_pods: pods.len() })
    };
    ready_pods.into_values().filter_map(outage).collect()
}

/// Call this after the blockers have been added. `cluster` is as the rotation leaves it.
pub(super) fn add_outages(
    forecast: Vec<Outage>,
    certain: Vec<CertainOutage>,
    cluster: &Cluster,
    findings: &mut Findings<'_>,
) {
    let related = findings.related;
    let mut certain: BTreeMap<_, _> = certain.into_iter().map(|it| (related.workload_of(&it.pod), it)).collect();
    for Outage { last_pod, nodes, length, times } in forecast {
        let ready_pods = certain.remove(&related.workload_of(&last_pod)).map(|outage| outage.ready_pods);
        let when = if times == 1 {
            format!("for about {length}")
        } else {
            format!("{times} times, for about {length} in all")
        };
        findings.add(Subject::WorkloadOf(&last_pod), &nodes, outage(cluster, &last_pod, ready_pods, &when));
    }
    for CertainOutage { pod, ready_pods } in certain.into_values() {
        // The fix for such a blocker decides whether the workload has an outage.
        if !findings.has(&pod, |finding| finding.severity == Severity::Blocks) {
            let problem = outage(cluster, &pod, Some(ready_pods), "once that node is no longer stuck");
            findings.add(Subject::WorkloadOf(&pod), &pod.node, problem);
        }
    }
}

/// `on_one_node` is the number of the workload's Ready pods, if one node has them all.
fn outage(cluster: &Cluster, pod: &Pod, on_one_node: Option<usize>, when: &str) -> Problem {
    let has_budget = cluster.budgets().in_namespace(&pod.namespace).any(|budget| budget.facts.selects(pod));
    let budget = if has_budget {
        "make its PodDisruptionBudget keep at least one pod"
    } else {
        "add a PodDisruptionBudget with maxUnavailable: 1"
    };
    let (cause, fix) = match on_one_node {
        Some(1) => ("has only one Ready pod".into(), format!("have a second replica Ready, and {budget}")),
        Some(pods) => (format!("has all {pods} of its Ready pods on one node"), budget.into()),
        None => ("would lose its last Ready pod before a new one is Ready".into(), budget.into()),
    };
    let message = format!("the workload {cause}, so it would be down {when}");
    Problem { severity: Severity::Harms, code: FindingCode::Outage, message, fix }
}

/// Sorts pods by name, so that a finding always quotes the same one.
pub(super) fn sorted<'a>(pods: impl Iterator<Item = &'a Pod>) -> Vec<&'a Pod> {
    let mut pods: Vec<_> = pods.collect();
    pods.sort_by_key(|pod| pod.key());
    pods
}
