//! Which nodes and pods are garbage, and what keeps each from being deleted.
//!
//! [`Scene::survey`] finds them in a cache. [`Scene::confirms`] asks the same of one object that was just read live.

mod config;
mod finding;
mod ledger;
mod memory;
mod nodes;
mod outage;
mod pods;
mod spending;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use nodekeep_fleet::{Entry, Fleet, Heartbeat, JobState, Store, Text};

use self::memory::Sightings;
pub use self::{
    config::{Action, Collection, LedgerSource, Rule},
    finding::{Finding, Guard, GuardCode, Manner},
    ledger::Ledger,
    memory::Memory,
    spending::{Spending, Tab},
};

/// The namespace of the nodes' Leases.
pub const NODE_LEASES: &str = "kube-node-lease";

/// All that a judgement goes by.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    /// The rules.
    pub config: &'a Collection,
    /// The nodes and pods.
    pub fleet: &'a Fleet,
    /// The nodes' Leases, if they can be read.
    pub heartbeats: Option<&'a Store<Entry<Heartbeat>>>,
    /// The Jobs, if they can be read.
    pub jobs: Option<&'a Store<Entry<JobState>>>,
    /// What the ledger has said, if the config names one.
    pub ledger: &'a Ledger,
    /// Why our caches or clock cannot be trusted.
    pub doubt: Option<&'a str>,
    /// The time.
    pub now: Timestamp,
}

impl Scene<'_> {
    /// All garbage, by rule and name. Without a memory, the objects' own timestamps are believed.
    pub fn survey(&self, memory: Option<&mut Memory>) -> Vec<Finding> {
        let mut sightings = Sightings::new(memory.as_deref(), self.now);
        let mut findings: Vec<_> = self.fleet.hosts().filter_map(|host| self.dead_node(host, &mut sightings)).collect();
        findings.extend(self.fleet.pods().filter_map(|pod| self.dead_pod(pod, &mut sightings)));
        findings.extend(self.lost_tasks(&mut sightings));
        findings.sort_by(|a, b| (a.rule, &a.key).cmp(&(b.rule, &b.key)));

        let outage = outage::find(self.fleet).map(|why| GuardCode::Outage.because(why));
        let last_outage = outage.as_ref().map(|_| self.now).or(memory.as_ref().and_then(|memory| memory.last_outage));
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
        let sightings = sightings.into_seen();
        if let Some(memory) = memory {
            memory.last_outage = last_outage;
            memory.advance(sightings, &mut findings, self.now);
        }
        findings
    }

    /// Whether the very object of `finding` is in this scene, is garbage as it was, and may be deleted in that manner.
    pub fn confirms(&self, finding: &Finding, memory: &Memory) -> bool {
        let sightings = &mut Sightings::new(Some(memory), self.now);
        let current = match finding.rule {
            Rule::DeadNode => {
                self.fleet.host(&Text::from(&*finding.key.name)).and_then(|host| self.dead_node(host, sightings))
            }
            _ => self.fleet.pod(finding.key.borrowed()).and_then(|pod| self.dead_pod(pod, sightings)),
        };
        current.is_some_and(|current| current.blocked_by.is_empty() && current.case() == finding.case())
    }
}
