//! Which objects have changed, in the order of their latest change.
//!
//! A reader holds only its place in this. So a slow one costs nothing, and finds each object once, as it then is.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use nodekeep_fleet::Key;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::view::Encoded;

/// A reader that is behind by more objects than this is cut off.
const CAPACITY: usize = 20_000;
/// Readers that keep up share the encoding of this many changes.
const SHARED_ENCODINGS: usize = 256;

/// The number of a change.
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
    /// The latest change that is no longer held.
    forgotten: Sequence,
    encodings: BTreeMap<Sequence, Arc<Encoded>>,
}

/// The reader has missed a change.
#[derive(Debug, PartialEq)]
pub(super) struct FellBehind;

impl Journal {
    /// Does not look at `changed` while nobody reads.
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
            entries.sequences.remove(&key).and_then(|earlier| entries.in_order.remove(&earlier));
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

    /// The journal is kept for as long as someone holds one of these.
    pub(super) fn subscribe(&self) -> watch::Receiver<Sequence> {
        self.latest.subscribe()
    }

    pub(super) fn after(&self, sequence: Sequence) -> Result<Option<(Sequence, Arc<Key>)>, FellBehind> {
        let entries = self.entries.lock();
        let next = entries.in_order.range(Sequence(sequence.0 + 1)..).next();
        if sequence < entries.forgotten {
            Err(FellBehind)
        } else {
            Ok(next.map(|(sequence, key)| (*sequence, Arc::clone(key))))
        }
    }

    /// The object of a change. It cannot be out of date, since a later change would have moved it to another place.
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
