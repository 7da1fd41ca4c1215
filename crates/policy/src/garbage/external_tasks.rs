//! What an outside system says of the pods that it owns.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_fleet::{Key, Pod, Text};
use serde::Deserialize;

use super::{Finding, GcSnapshot, Guard, GuardCode, Observations, Rule};

/// The ledger's list, or why there is none. An old list would call every newer pod unknown.
#[derive(Default)]
pub struct ExternalTasks {
    tasks: BTreeMap<Key, Task>,
    fault: Option<String>,
}

#[derive(Deserialize)]
struct Task {
    state: State,
    node: Option<Text>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum State {
    Active,
    Done,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LedgerStatus {
    /// The pod is not in its scope, or it cannot be used.
    NotApplicable,
    Unknown,
    Active,
    Done,
}

impl ExternalTasks {
    /// Takes in its latest reply, or why there is none.
    pub fn update(&mut self, reply: Result<&[u8], String>) {
        self.tasks.clear();
        self.fault = reply.and_then(parse).map(|tasks| self.tasks = tasks).err();
    }

    /// Why it cannot be trusted.
    pub fn error(&self) -> Option<&str> {
        self.fault.as_deref()
    }
}

/// The fault repeats nothing of the reply.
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
        let (line, column) = (error.line(), error.column());
        format!("its reply is no list of namespace, name and state Active or Done, at line {line} column {column}")
    })?;
    let mut tasks = BTreeMap::<_, Task>::new();
    for Entry { namespace, name, state, node } in entries {
        if namespace.is_empty() || name.is_empty() {
            return Err("one of its entries has an empty namespace or name".into());
        }
        // A name that was used again is Done once and Active once.
        let key = Key { namespace, name };
        if tasks.get(&key).is_none_or(|other| other.state == State::Done) {
            tasks.insert(key, Task { state, node: node.filter(|node| !node.is_empty()) });
        }
    }
    // After a restart we could not tell whether that is sudden.
    if tasks.is_empty() { Err("it is empty, as if it had lost its data".into()) } else { Ok(tasks) }
}

impl GcSnapshot<'_> {
    fn is_in_scope(&self, pod: &Pod) -> bool {
        self.config.ledger.as_ref().is_some_and(|ledger| ledger.selector.matches(&pod.labels))
    }

    pub(super) fn ledger_status(&self, pod: &Pod) -> LedgerStatus {
        if self.ledger.tasks.is_empty() || !self.is_in_scope(pod) {
            return LedgerStatus::NotApplicable;
        }
        match self.ledger.tasks.get(&pod.key().into()).map(|task| task.state) {
            None => LedgerStatus::Unknown,
            Some(State::Active) => LedgerStatus::Active,
            Some(State::Done) => LedgerStatus::Done,
        }
    }

    pub(super) fn ledger_guard(&self, pod: &Pod) -> Option<Guard> {
        match self.ledger.error().filter(|_| self.is_in_scope(pod)) {
            Some(fault) => Some(GuardCode::LedgerUnavailable.because(format!("the ledger cannot be used: {fault}"))),
            None => (self.ledger_status(pod) == LedgerStatus::Active)
                .then(|| GuardCode::LedgerActive.because("the ledger still calls it Active")),
        }
    }

    pub(super) fn lost_tasks(&self, observations: &mut Observations<'_>) -> Vec<Finding> {
        let lost = |(key, task): (&Key, &Task)| {
            let has_pod = self.fleet.pod(key.borrowed()).is_some() || self.fleet.unreadable_pod(key).is_some();
            if task.state == State::Done || has_pod {
                return None;
            }
            let since = observations.since(Rule::LostTask, key.borrowed(), Timestamp::UNIX_EPOCH);
            let node_gone = task.node.as_ref().map(|node| !self.fleet.has_node(node));
            let message = match node_gone {
                None => "it is Active and has no pod",
                Some(true) => "it is Active, and its pod and its node are gone",
                Some(false) => "it is Active and has no pod, though its node is still there",
            };
            // A ledger has no timestamps.
            let shown = if observations.has_history() { since } else { self.now };
            (self.config.after(Rule::LostTask).after(since) <= self.now).then(|| Finding {
                node: task.node.clone(),
                node_gone,
                ..Finding::new(Rule::LostTask, key.clone(), shown, message.into())
            })
        };
        self.ledger.tasks.iter().filter_map(lost).collect()
    }
}
