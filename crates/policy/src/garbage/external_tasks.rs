//! The task list of the ledger, which is an external system that creates pods and knows which of them should exist.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_fleet::{Key, Pod, Text};
use serde::Deserialize;

use super::{Finding, GcSnapshot, Guard, GuardCode, Observations, Rule};

/// The tasks in the ledger's latest reply, or the reason why that reply cannot be used.
///
/// An earlier list is never kept after an error, because every pod created since would count as unknown.
#[derive(Default)]
pub struct ExternalTasks {
    tasks: BTreeMap<Key, Task>,
    error: Option<String>,
}

struct Task {
    state: State,
    node: Option<Text>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum State {
    Active,
    Done,
}

/// What the ledger says about one pod.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LedgerStatus {
    /// The pod does not match the ledger's selector, or there is no usable ledger.
    NotApplicable,
    /// The pod matches the ledger's selector, but the ledger does not list it.
    Unknown,
    Active,
    Done,
}

impl ExternalTasks {
    /// Replaces the tasks with those of the ledger's latest reply, or with the error from requesting it.
    pub fn update(&mut self, reply: Result<&[u8], String>) {
        self.tasks.clear();
        self.error = None;
        match reply.and_then(parse) {
            Ok(tasks) => self.tasks = tasks,
            Err(error) => self.error = Some(error),
        }
    }

    /// Why the ledger's latest reply cannot be used, if it cannot.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

/// Parses a reply. An error never quotes the reply, because errors are shown in the API and the log.
fn parse(reply: &[u8]) -> Result<BTreeMap<Key, Task>, String> {
    #[derive(Deserialize)]
    struct Entry {
        namespace: Text,
        name: Box<str>,
        state: State,
        node: Option<Text>,
    }
    let reply = reply.strip_prefix("\u{feff}".as_bytes()).unwrap_or(reply);
    let entries: Vec<Entry> = serde_json::from_slice(reply).map_err(|error| {
        format!(
            "the reply is invalid at line {} column {}: it must be a JSON list of objects with a namespace, a name \
             and the state Active or Done",
            error.line(),
            error.column()
        )
    })?;
    // A ledger that has lost its data replies with an empty list. After a restart, the inventory has no earlier reply
    // to compare with, so it never trusts an empty one.
    if entries.is_empty() {
        return Err("the reply is an empty list, which may mean lost data: keep at least one entry in it".into());
    }
    let mut tasks = BTreeMap::<_, Task>::new();
    for Entry { namespace, name, state, node } in entries {
        if namespace.is_empty() || name.is_empty() {
            return Err("an entry in the reply has an empty namespace or name".into());
        }
        // A reused pod name can be listed as both Done and Active. The Active entry wins.
        let key = Key { namespace, name };
        if tasks.get(&key).is_none_or(|other| other.state == State::Done) {
            tasks.insert(key, Task { state, node: node.filter(|node| !node.is_empty()) });
        }
    }
    Ok(tasks)
}

impl GcSnapshot<'_> {
    fn is_owned_by_ledger(&self, pod: &Pod) -> bool {
        self.config.ledger.as_ref().is_some_and(|ledger| ledger.selector.matches(&pod.labels))
    }

    pub(super) fn ledger_status(&self, pod: &Pod) -> LedgerStatus {
        if self.ledger.tasks.is_empty() || !self.is_owned_by_ledger(pod) {
            return LedgerStatus::NotApplicable;
        }
        match self.ledger.tasks.get(&pod.key().into()).map(|task| task.state) {
            None => LedgerStatus::Unknown,
            Some(State::Active) => LedgerStatus::Active,
            Some(State::Done) => LedgerStatus::Done,
        }
    }

    /// Blocks the delete of a pod that the ledger still needs, or may still need.
    pub(super) fn ledger_guard(&self, pod: &Pod) -> Option<Guard> {
        if !self.is_owned_by_ledger(pod) {
            return None;
        }
        if let Some(error) = self.ledger.error() {
            return Some(GuardCode::LedgerUnavailable.because(format!("the ledger cannot be used: {error}")));
        }
        if self.ledger_status(pod) == LedgerStatus::Active {
            return Some(GuardCode::LedgerActive.because("the ledger still lists the pod as Active"));
        }
        None
    }

    /// Finds the Active tasks that have had no pod for long enough.
    pub(super) fn lost_tasks(&self, observations: &mut Observations<'_>) -> Vec<Finding> {
        self.ledger.tasks.iter().filter_map(|(key, task)| self.lost_task(key, task, observations)).collect()
    }

    fn lost_task(&self, key: &Key, task: &Task, observations: &mut Observations<'_>) -> Option<Finding> {
        let has_pod = self.fleet.pod(key.borrowed()).is_some() || self.fleet.unreadable_pod(key).is_some();
        if task.state == State::Done || has_pod {
            return None;
        }
        let first_seen = observations.since(Rule::LostTask, key.borrowed(), Timestamp::UNIX_EPOCH);
        if self.now < self.config.after(Rule::LostTask).after(first_seen) {
            return None;
        }
        let node_gone = task.node.as_ref().map(|node| !self.fleet.has_node(node));
        let message = match node_gone {
            None => "the task is Active and has no pod",
            Some(true) => "the task is Active, and its pod and its node are gone",
            Some(false) => "the task is Active and has no pod, though its node still exists",
        };
        // The ledger gives no timestamps, so without a history the only time to show is the current one.
        let since = if observations.has_history() { first_seen } else { self.now };
        Some(Finding {
            node: task.node.clone(),
            node_gone,
            ..Finding::new(Rule::LostTask, key.clone(), since, message.into())
        })
    }
}
