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
pub(super) struct Place(u64);

#[derive(Default)]
pub(crate) struct Journal {
    pages: Mutex<Pages>,
    latest: watch::Sender<Place>,
}

#[derive(Default)]
struct Pages {
    in_order: BTreeMap<Place, Arc<Key>>,
    places: HashMap<Arc<Key>, Place>,
    /// The latest change that is no longer held.
    forgotten: Place,
    encodings: BTreeMap<Place, Arc<Encoded>>,
}

/// The reader has missed a change.
#[derive(Debug, PartialEq)]
pub(super) struct Behind;

impl Journal {
    /// Does not look at `changed` while nobody reads.
    pub(crate) fn note(&self, changed: impl IntoIterator<Item = Key>) {
        let pages = &mut *self.pages.lock();
        if self.latest.is_closed() {
            if !pages.in_order.is_empty() {
                *pages = Pages::default();
            }
            return;
        }
        for key in changed.into_iter().map(Arc::new) {
            self.latest.send_modify(|place| place.0 += 1);
            let place = *self.latest.borrow();
            pages.places.remove(&key).and_then(|earlier| pages.in_order.remove(&earlier));
            pages.places.insert(Arc::clone(&key), place);
            pages.in_order.insert(place, key);
            if pages.in_order.len() > CAPACITY
                && let Some((oldest, key)) = pages.in_order.pop_first()
            {
                pages.places.remove(&key);
                pages.forgotten = oldest;
            }
        }
    }

    /// The journal is kept for as long as someone holds one of these.
    pub(super) fn subscribe(&self) -> watch::Receiver<Place> {
        self.latest.subscribe()
    }

    pub(super) fn after(&self, place: Place) -> Result<Option<(Place, Arc<Key>)>, Behind> {
        let pages = self.pages.lock();
        let next = pages.in_order.range(Place(place.0 + 1)..).next();
        if place < pages.forgotten { Err(Behind) } else { Ok(next.map(|(place, key)| (*place, Arc::clone(key)))) }
    }

    /// The object of a change. It cannot be out of date, since a later change would have moved it to another place.
    pub(super) fn encoding(&self, place: Place, encode: impl FnOnce() -> Encoded) -> Arc<Encoded> {
        let encodings = &mut self.pages.lock().encodings;
        let encoded = Arc::clone(encodings.entry(place).or_insert_with(|| Arc::new(encode())));
        if encodings.len() > SHARED_ENCODINGS {
            encodings.pop_first();
        }
        encoded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(journal: &Journal, mut place: Place) -> Result<Vec<String>, Behind> {
        let mut names = Vec::new();
        while let Some((next, key)) = journal.after(place)? {
            names.push(key.to_string());
            place = next;
        }
        Ok(names)
    }

    #[test]
    fn a_slow_reader_finds_each_object_once_until_it_is_too_far_behind() {
        let journal = Journal::default();
        journal.note([Key::cluster("unread")]);
        let reader = journal.subscribe();
        let start = *reader.borrow();
        journal.note(["a", "b", "a"].into_iter().cycle().take(3 * CAPACITY).map(Key::cluster));
        assert_eq!(read(&journal, start).unwrap(), ["b", "a"]);

        let caught_up = *reader.borrow();
        journal.note((0..CAPACITY).map(|number| Key::cluster(&number.to_string())));
        assert_eq!(read(&journal, start), Err(Behind));
        assert_eq!(read(&journal, caught_up).unwrap().len(), CAPACITY);

        drop(reader);
        journal.note([Key::cluster("unread")]);
        assert!(journal.pages.lock().places.is_empty());
    }
}
