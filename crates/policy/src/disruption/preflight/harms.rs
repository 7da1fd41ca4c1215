//! Finds what a rotation would do to workloads although nothing blocks it: outages, failed Jobs and lost data.

use std::collections::{BTreeMap, BTreeSet};

use nodekeep_api::{Drain, LocalData};
use nodekeep_fleet::{KeyRef, Pod, Role, Text};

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
            let allowed = &policy.spec.drain.allow_local_data;
            let Some((kind, volume, _)) =
                kinds.into_iter().find(|(kind, _, is_used)| *is_used && allowed.contains(kind))
            else {
                continue;
            };
            let fix = match kind {
                LocalData::LocalVolume => "make sure that the workload can rebuild that data, or copy it first".into(),
                LocalData::HostPath | LocalData::EmptyDir => format!(
                    "keep the data on a PersistentVolume or, if it is scratch space, name the volume in the pod \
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
struct JobPods<'a> {
    pods: Vec<&'a Pod>,
    drain: &'a Drain,
}

pub(super) fn find_lost_jobs(cluster: &Cluster, findings: &mut Findings<'_>) {
    let mut jobs = BTreeMap::new();
    for (host, policy) in cluster.selected_hosts() {
        let drain = &policy.spec.drain;
        // A pod that has opted out is not evicted, and blocks its node instead.
        let is_evicted = |pod: &Pod| {
            drain.force_after.is_some() || opt_out::of_pod(pod, pod.created()).is_none_or(|it| it.until.is_some())
        };
        for pod in host.pods().filter(|pod| is_running_job(pod) && is_evicted(pod)) {
            let key = KeyRef { namespace: &pod.namespace, name: pod.job().unwrap_or_default() };
            jobs.entry(key).or_insert(JobPods { pods: Vec::new(), drain }).pods.push(pod);
        }
    }
    for (key, JobPods { pods, drain }) in jobs {
        let job = findings.related.jobs.facts(key.namespace, key.name);
        let evictions = pods.len().try_into().unwrap_or(i32::MAX);
        let (Some(why), Some(pod)) = (job.and_then(|job| job.why_evictions_fail_it(evictions)), pods.first()) else {
            continue;
        };
        let message = format!("evicting {} would fail the Job, {why}", counted(pods.len(), "pod"));
        let (severity, message, fix) = match drain.wait_for_jobs {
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

/// Call this after the blockers have been added.
pub(super) fn add_outages(forecast: Vec<Outage>, certain: Vec<CertainOutage>, findings: &mut Findings<'_>) {
    let related = findings.related;
    let mut certain: BTreeMap<_, _> = certain.into_iter().map(|it| (related.workload_of(&it.pod), it)).collect();
    for Outage { last_pod, nodes, length } in forecast {
        let ready_pods = certain.remove(&related.workload_of(&last_pod)).map(|outage| outage.ready_pods);
        findings.add(Subject::WorkloadOf(&last_pod), &nodes, outage(ready_pods, &format!("for about {length}")));
    }
    for CertainOutage { pod, ready_pods } in certain.into_values() {
        // The fix for such a blocker decides whether the workload has an outage.
        if !findings.has(&pod, |finding| finding.severity == Severity::Blocks) {
            let nodes: BTreeSet<Text> = pod.node.iter().cloned().collect();
            findings.add(
                Subject::WorkloadOf(&pod),
                &nodes,
                outage(Some(ready_pods), "once that node is no longer stuck"),
            );
        }
    }
}

/// `on_one_node` is the number of the workload's Ready pods, if one node has them all.
fn outage(on_one_node: Option<usize>, when: &str) -> Problem {
    const ADD_BUDGET: &str = "add a PodDisruptionBudget with maxUnavailable: 1";
    let (cause, fix) = match on_one_node {
        Some(1) => ("has only one Ready pod".into(), format!("run a second replica, and {ADD_BUDGET}")),
        Some(pods) => (format!("has all {pods} of its Ready pods on one node"), ADD_BUDGET.into()),
        None => ("has all its Ready pods on nodes that are drained together".into(), ADD_BUDGET.into()),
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
