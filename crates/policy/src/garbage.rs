//! Which nodes and pods are garbage, and what keeps each from being deleted.
//!
//! [`GcSnapshot::find_garbage`] finds them in a cache. [`GcSnapshot::confirms`] asks the same of one object that was just read live.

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
use self::history::Observations;
pub use self::{
    config::{Action, GcConfig, LedgerSource, Rule},
    delete_budget::{DeleteBudget, DeleteKind},
    external_tasks::ExternalTasks,
    finding::{Finding, Guard, GuardCode, Manner},
    history::GcHistory,
};

/// The namespace of the nodes' Leases.
pub const NODE_LEASES: &str = "kube-node-lease";

/// All that a judgement goes by.
#[derive(Clone, Copy)]
pub struct GcSnapshot<'a> {
    /// The rules.
    pub config: &'a GcConfig,
    /// The nodes and pods.
    pub fleet: &'a Fleet,
    /// The nodes' Leases, if they can be read.
    pub heartbeats: Option<&'a Store<Entry<Heartbeat>>>,
    /// The Jobs, if they can be read.
    pub jobs: Option<&'a Store<Entry<JobState>>>,
    /// What the ledger has said, if the config names one.
    pub ledger: &'a ExternalTasks,
    /// Why our caches or clock cannot be trusted.
    pub doubt: Option<&'a str>,
    /// The time.
    pub now: Timestamp,
}

impl GcSnapshot<'_> {
    /// All garbage, by rule and name. Without a memory, the objects' own timestamps are believed.
    pub fn find_garbage(&self, history: Option<&mut GcHistory>) -> Vec<Finding> {
        let mut observations = Observations::new(history.as_deref(), self.now);
        let mut findings: Vec<_> =
            self.fleet.hosts().filter_map(|host| self.dead_node(host, &mut observations)).collect();
        findings.extend(self.fleet.pods().filter_map(|pod| self.dead_pod(pod, &mut observations)));
        findings.extend(self.lost_tasks(&mut observations));
        findings.sort_by(|a, b| (a.rule, &a.key).cmp(&(b.rule, &b.key)));

        let outage = outage::find(self.fleet).map(|why| GuardCode::Outage.because(why));
        let last_outage =
            outage.as_ref().map(|_| self.now).or(history.as_ref().and_then(|history| history.last_outage));
        // Machines do not all boot at once, so the slow ones get their whole time from the outage's end.
        let booting_until =
            last_outage.filter(|_| outage.is_none()).map(|end| self.config.after(Rule::DeadNode).after(end));
        let booting = booting_until.filter(|until| self.now < *until);
        let booting =
            booting.map(|until| GuardCode::Outage.because(format!("after an outage, nodes have until {until:.0}")));
        let general: Vec<_> = self.doubt.map(|why| GuardCode::Stale.because(why)).into_iter().chain(outage).collect();
        for finding in &mut findings {
            if finding.rule != Rule::LostTask {
                finding.blocked_by.extend(general.iter().cloned());
            }
            finding.blocked_by.extend(booting.clone().filter(|_| finding.rule == Rule::DeadNode));
            if self.config.action(finding.rule) != Action::Delete {
                let why = match finding.rule {
                    Rule::LostTask => "there is nothing to delete".into(),
                    rule => format!("gc.{rule}.action is Report"),
                };
                finding.blocked_by.push(GuardCode::ReportOnly.because(why));
            }
        }
        let observations = observations.into_seen();
        if let Some(history) = history {
            history.last_outage = last_outage;
            history.advance(observations, &mut findings, self.now);
        }
        findings
    }

    /// Whether the very object of `finding` is in this scene, is garbage as it was, and may be deleted in that manner.
    pub fn confirms(&self, finding: &Finding, history: &GcHistory) -> bool {
        let observations = &mut Observations::new(Some(history), self.now);
        let current = match finding.rule {
            Rule::DeadNode => {
                self.fleet.host(&Text::from(&*finding.key.name)).and_then(|host| self.dead_node(host, observations))
            }
            _ => self.fleet.pod(finding.key.borrowed()).and_then(|pod| self.dead_pod(pod, observations)),
        };
        current.is_some_and(|current| current.blocked_by.is_empty() && current.fingerprint() == finding.fingerprint())
    }
}
