//! The journal lists the keys of the objects that have changed, in the order of each object's latest change.
//!
//! A watcher stores only its position in the journal, so a slow watcher uses no extra memory. If an object changes many
//! times before the watcher reaches it, the watcher sends it once, in its current state.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use nodekeep_fleet::Key;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::view::Encoded;

/// The journal holds this many objects. A watcher that falls further behind is disconnected.
const CAPACITY: usize = 20_000;
/// The JSON of this many recent changes is cached, so that watchers that keep up encode each object only once.
const SHARED_ENCODINGS: usize = 256;

/// A position in the journal. Each change gets the next number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sequence(u64);

#[derive(Default)]
pub(crate) struct Journal {
    entries: Mutex<Entries>,
    latest: watch::Sender<Sequence>,
}

#[derive(Default)]
struct Entries {
    in_order: BTreeMap<Sequence, Arc<Key>>,
    sequences: HashMap<Arc<Key>, Sequence>,
    /// The latest change that was dropped because the journal was full.
    forgotten: Sequence,
    encodings: BTreeMap<Sequence, Arc<Encoded>>,
}

/// The journal has dropped a change that the watcher had not yet read.
#[derive(Debug, PartialEq)]
pub(super) struct FellBehind;

impl Journal {
    /// Records that these objects have changed. While there is no watcher, `changed` is not iterated.
    pub(crate) fn record(&self, changed: impl IntoIterator<Item = Key>) {
        let entries = &mut *self.entries.lock();
        if self.latest.is_closed() {
            if !entries.in_order.is_empty() {
                *entries = Entries::default();
            }
            return;
        }
        for key in changed.into_iter().map(Arc::new) {
            self.latest.send_modify(|sequence| sequence.0 += 1);
            let sequence = *self.latest.borrow();
            if let Some(earlier) = entries.sequences.remove(&key) {
                entries.in_order.remove(&earlier);
            }
            entries.sequences.insert(Arc::clone(&key), sequence);
            entries.in_order.insert(sequence, key);
            if entries.in_order.len() > CAPACITY
                && let Some((oldest, key)) = entries.in_order.pop_first()
            {
                entries.sequences.remove(&key);
                entries.forgotten = oldest;
            }
        }
    }

    /// Returns a receiver of the latest position. The journal records changes only while such a receiver exists.
    pub(super) fn subscribe(&self) -> watch::Receiver<Sequence> {
        self.latest.subscribe()
    }

    /// The first change after `sequence`, or `None` if there is no later change.
    pub(super) fn after(&self, sequence: Sequence) -> Result<Option<(Sequence, Arc<Key>)>, FellBehind> {
        let entries = self.entries.lock();
        if sequence < entries.forgotten {
            return Err(FellBehind);
        }
        let next = entries.in_order.range(Sequence(sequence.0 + 1)..).next();
        Ok(next.map(|(sequence, key)| (*sequence, Arc::clone(key))))
    }

    /// The JSON of the object that changed at `sequence`, which `encode` produces if it is not cached. The cached JSON
    /// cannot be out of date, because a later change gives the object a new sequence number.
    pub(super) fn encoding(&self, sequence: Sequence, encode: impl FnOnce() -> Encoded) -> Arc<Encoded> {
        let encodings = &mut self.entries.lock().encodings;
        let encoded = Arc::clone(encodings.entry(sequence).or_insert_with(|| Arc::new(encode())));
        if encodings.len() > SHARED_ENCODINGS {
            encodings.pop_first();
        }
        encoded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(journal: &Journal, mut sequence: Sequence) -> Result<Vec<String>, FellBehind> {
        let mut names = Vec::new();
        while let Some((next, key)) = journal.after(sequence)? {
            names.push(key.to_string());
            sequence = next;
        }
        Ok(names)
    }

    #[test]
    fn a_slow_reader_finds_each_object_once_until_it_is_too_far_behind() {
        let journal = Journal::default();
        journal.record([Key::cluster("unread")]);
        let reader = journal.subscribe();
        let start = *reader.borrow();
        journal.record(["a", "b", "a"].into_iter().cycle().take(3 * CAPACITY).map(Key::cluster));
        assert_eq!(read(&journal, start).unwrap(), ["b", "a"]);

        let caught_up = *reader.borrow();
        journal.record((0..CAPACITY).map(|number| Key::cluster(&number.to_string())));
        assert_eq!(read(&journal, start), Err(FellBehind));
        assert_eq!(read(&journal, caught_up).unwrap().len(), CAPACITY);

        drop(reader);
        journal.record([Key::cluster("unread")]);
        assert!(journal.entries.lock().sequences.is_empty());
    }
}
