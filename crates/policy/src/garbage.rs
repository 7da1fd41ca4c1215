//! Garbage collection (GC): which nodes and pods are garbage, and which guards block the deletion of each.
//!
//! [`GcSnapshot::find_garbage`] makes one pass, called a sweep, over the cached cluster. Just before a delete,
//! [`GcSnapshot::confirms`] applies the same rules to an uncached read of that one object.

mod compat;
mod config;
mod delete_budget;
mod external_tasks;
mod finding;
mod history;
mod nodes;
mod outage;
mod pods;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use nodekeep_fleet::{Entry, Fleet, Heartbeat, JobState, Store, Text};

#[doc(hidden)]
pub use self::compat::*;
pub use self::{
    config::{Action, GcConfig, LedgerSource, Rule},
    delete_budget::{DeleteBudget, DeleteKind},
    external_tasks::ExternalTasks,
    finding::{Finding, Guard, GuardCode, Manner},
    history::GcHistory,
};
use self::{history::Observations, outage::Outages};

/// The namespace of the nodes' Leases.
pub const NODE_LEASES: &str = "kube-node-lease";

/// The inputs of one sweep, or of the check before one delete.
#[derive(Clone, Copy)]
pub struct GcSnapshot<'a> {
    /// The rules and limits from the config file.
    pub config: &'a GcConfig,
    /// The nodes and pods.
    pub fleet: &'a Fleet,
    /// The nodes' Leases, or `None` if they cannot be read.
    pub heartbeats: Option<&'a Store<Entry<Heartbeat>>>,
    /// The Jobs, or `None` if they cannot be read.
    pub jobs: Option<&'a Store<Entry<JobState>>>,
    /// The tasks in the ledger's latest reply. There are none if no ledger is configured.
    pub ledger: &'a ExternalTasks,
    /// Why the caches or the clock are unreliable, if they are. This blocks every delete.
    pub doubt: Option<&'a str>,
    /// The current time.
    pub now: Timestamp,
}

impl GcSnapshot<'_> {
    /// Finds all garbage, sorted by rule and name, and records this sweep in `history`.
    ///
    /// Without a history, ages come from the objects' own timestamps, and there is no quarantine.
    pub fn find_garbage(&self, mut history: Option<&mut GcHistory>) -> Vec<Finding> {
        let mut observations = Observations::new(history.as_deref(), self.now);
        let mut findings = Vec::new();
        findings.extend(self.fleet.hosts().filter_map(|host| self.dead_node(host, &mut observations)));
        findings.extend(self.fleet.pods().filter_map(|pod| self.dead_pod(pod, &mut observations)));
        findings.extend(self.lost_tasks(&mut observations));
        findings.sort_by(|a, b| (a.rule, &a.key).cmp(&(b.rule, &b.key)));
        let first_seen = observations.into_seen();

        let mut unrecorded = Outages::default();
        let outages = match &mut history {
            Some(history) => &mut history.outages,
            None => &mut unrecorded,
        };
        outages.update(self.fleet, self.config.after(Rule::DeadNode), self.now);
        for finding in &mut findings {
            self.add_common_guards(finding, outages);
        }
        if let Some(history) = history {
            history.advance(first_seen, &mut findings, self.now);
        }
        findings
    }

    /// Adds the guards that do not depend on the rule's own checks.
    fn add_common_guards(&self, finding: &mut Finding, outages: &Outages) {
        if finding.rule == Rule::LostTask {
            finding.blocked_by.push(GuardCode::ReportOnly.because("a lost task has no pod to delete"));
            return;
        }
        if let Some(why) = self.doubt {
            finding.blocked_by.push(GuardCode::Stale.because(why));
        }
        if let Some(guard) = outages.guard(self, finding) {
            finding.blocked_by.push(guard);
        }
        if self.config.action(finding.rule) != Action::Delete {
            finding.blocked_by.push(GuardCode::ReportOnly.because(format!("gc.{}.action is Report", finding.rule)));
        }
    }

    /// Whether this snapshot holds the same object as `finding`, still as garbage that may be deleted in the same way.
    ///
    /// The snapshot need hold only that object and what its guards read. It is too small to show an outage, so the
    /// object's current zone is checked against the outages of the latest sweep in `history`.
    pub fn confirms(&self, finding: &Finding, history: &GcHistory) -> bool {
        let observations = &mut Observations::new(Some(history), self.now);
        let current = if finding.rule == Rule::DeadNode {
            self.fleet.host(&Text::from(&*finding.key.name)).and_then(|host| self.dead_node(host, observations))
        } else {
            self.fleet.pod(finding.key.borrowed()).and_then(|pod| self.dead_pod(pod, observations))
        };
        let Some(current) = current else { return false };
        current.fingerprint() == finding.fingerprint()
            && current.blocked_by.is_empty()
            && history.outages.guard(self, &current).is_none()
    }
}
