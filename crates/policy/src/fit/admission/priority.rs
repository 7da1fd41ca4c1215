//! The Priority admission plugin, which gives a pod the priority of its PriorityClass.

use std::collections::BTreeMap;

use nodekeep_fleet::{Entry, PriorityClass};

/// The classes that every API server creates.
const SYSTEM_CLASSES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

pub(super) struct PriorityClasses<'a> {
    values: BTreeMap<&'a str, i32>,
    /// The name of the class of the pods that name none.
    default: Option<&'a str>,
}

impl<'a> PriorityClasses<'a> {
    pub(super) fn new(classes: &[&'a Entry<PriorityClass>]) -> Self {
        let values = classes.iter().map(|class| (&*class.key.name, class.facts.value)).chain(SYSTEM_CLASSES);
        // Of several default classes, the API server takes the one with the lowest priority.
        let default = classes.iter().filter(|class| class.facts.is_default).min_by_key(|class| class.facts.value);
        Self { values: values.collect(), default: default.map(|class| &*class.key.name) }
    }

    /// Returns the class and the priority of a pod whose `priorityClassName` is `name`, which may be empty.
    pub(super) fn resolve(&self, name: &str) -> Option<(&'a str, i32)> {
        let name = if name.is_empty() { self.default? } else { name };
        self.values.get_key_value(name).map(|(name, value)| (*name, *value))
    }
}
