//! One client's watch, as a stream of server-sent events: first a snapshot, and then every change.
//!
//! The stream is produced in parts. Each part is encoded only when the connection is ready to send it, so nothing is
//! queued for a slow client.

mod journal;

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use nodekeep_fleet::{Key, KeyRef, Pod, Selector, Text};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::{
    sync::{Semaphore, SemaphorePermit, watch},
    time::{Instant, sleep_until},
};

pub(crate) use self::journal::Journal;
use self::journal::{FellBehind, Sequence};
use crate::{
    Inventory,
    state::Cache,
    view::{Encoded, to_json},
};

const PART_BYTES: usize = 16 << 10;
/// A watcher handles at most this many changes before it yields to other tasks.
const PART_CHANGES: usize = 256;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// Limits the memory of all watchers together. One permit covers one object of one watcher, which takes up to 40 bytes.
static WATCHED_OBJECTS: Semaphore = Semaphore::const_new(256 * MIN_PERMITS);
/// Every watcher takes at least this many permits, which limits the number of watchers to 256.
const MIN_PERMITS: usize = 5000;

/// The objects that a client watches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Topic {
    Nodes,
    Offers,
    Pods,
}

impl Topic {
    fn journal(self, inventory: &Inventory) -> &Journal {
        match self {
            Self::Nodes | Self::Offers => &inventory.node_changes,
            Self::Pods => &inventory.pod_changes,
        }
    }
}

/// The data of a `remove` event.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Removed<'a> {
    /// The pod's namespace. It is left out for a node.
    #[serde(skip_serializing_if = "str::is_empty")]
    namespace: &'a str,
    /// The name of the node or pod.
    name: &'a str,
}

/// The data of a `stale` event.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Stale {
    /// The reasons why the data sent so far may be out of date. The list is empty once the data is current again.
    problems: Vec<String>,
}

enum SnapshotItem {
    Node(Text),
    Pod(Arc<Pod>),
}

enum StreamState {
    Snapshot { rest: std::vec::IntoIter<SnapshotItem> },
    Changes,
}

pub(crate) struct Watcher {
    inventory: Arc<Inventory>,
    topic: Topic,
    selector: Selector,
    state: StreamState,
    /// The start of the `snapshot` event, which is sent as the first part.
    opening: Vec<u8>,
    /// The latest change in the journal that this watcher has handled.
    sequence: Sequence,
    changes: watch::Receiver<Sequence>,
    /// The objects that the client has. It maps the hash of an object's key to the hash of the JSON that was last sent.
    sent: HashMap<u64, u64>,
    hasher: RandomState,
    is_stale: bool,
    next_keep_alive: Instant,
    permits: SemaphorePermit<'static>,
}

impl Watcher {
    /// Starts a watch. It returns `None` if the other watchers leave too few permits in [`WATCHED_OBJECTS`].
    pub(crate) fn start(inventory: Arc<Inventory>, topic: Topic, selector: Selector) -> Option<Self> {
        // The cache stays locked until the journal's position has been read, so that no change can be missed.
        let cache = inventory.cache.read();
        let items: Vec<_> = if topic == Topic::Pods {
            let mut pods: Vec<_> = cache.fleet.pods().filter(|pod| selector.matches(&pod.labels)).collect();
            pods.sort_unstable_by_key(|pod| pod.key());
            pods.into_iter().cloned().map(SnapshotItem::Pod).collect()
        } else {
            cache.node_names(&selector).into_iter().map(SnapshotItem::Node).collect()
        };
        let changes = topic.journal(&inventory).subscribe();
        let sequence = *changes.borrow();
        drop(cache);

        let needed_permits = u32::try_from(items.len().max(MIN_PERMITS)).ok()?;
        Some(Self {
            permits: WATCHED_OBJECTS.try_acquire_many(needed_permits).ok()?,
            inventory,
            topic,
            selector,
            state: StreamState::Snapshot { rest: items.into_iter() },
            opening: b"event: snapshot\ndata: {\"items\":[".into(),
            sequence,
            changes,
            sent: HashMap::new(),
            hasher: RandomState::new(),
            is_stale: false,
            next_keep_alive: Instant::now(),
        })
    }

    /// Waits for the next part of the stream. It returns `None`, which ends the stream, if the client has fallen too
    /// far behind or needs more permits than are left.
    pub(crate) async fn next_part(&mut self) -> Option<Vec<u8>> {
        let inventory = Arc::clone(&self.inventory);
        let mut part = std::mem::take(&mut self.opening);
        while part.is_empty() {
            // Yield to other tasks, even if the client reads so fast that this task never has to wait.
            tokio::task::coop::consume_budget().await;
            if matches!(self.state, StreamState::Snapshot { .. }) {
                self.write_snapshot(&inventory.cache.read(), &mut part);
                continue;
            }
            self.changes.mark_unchanged();
            let has_more = self.write_changes(&inventory, &mut part).ok()?;
            if self.sent.len() > self.permits.num_permits() {
                self.permits.merge(WATCHED_OBJECTS.try_acquire_many(PART_CHANGES.try_into().ok()?).ok()?);
            }
            if self.next_keep_alive <= Instant::now() {
                self.write_keep_alive(&mut part);
            }
            if part.is_empty() && !has_more {
                tokio::select! {
                    _ = self.changes.changed() => {}
                    () = sleep_until(self.next_keep_alive) => {}
                }
            }
        }
        Some(part)
    }

    /// Writes the next part of the `snapshot` event. An object that changes after it was written is in the journal, so
    /// an `update` event follows.
    fn write_snapshot(&mut self, cache: &Cache, part: &mut Vec<u8>) {
        while let StreamState::Snapshot { rest } = &mut self.state
            && part.len() < PART_BYTES
        {
            let Some(item) = rest.next() else {
                part.extend(b"]}\n\n");
                self.state = StreamState::Changes;
                return;
            };
            let key = match &item {
                SnapshotItem::Node(name) => KeyRef { namespace: "", name },
                SnapshotItem::Pod(pod) => pod.key(),
            };
            if let Some(object) = self.look_up(cache, key, |encode| Arc::new(encode())) {
                if !self.sent.is_empty() {
                    part.push(b',');
                }
                part.extend(&object.json);
                self.sent.insert(self.hasher.hash_one(key), self.hasher.hash_one(&object.json));
            }
        }
    }

    /// Writes an event for each of the next changes that concerns this client. It returns whether more changes may
    /// remain.
    fn write_changes(&mut self, inventory: &Inventory, part: &mut Vec<u8>) -> Result<bool, FellBehind> {
        let journal = self.topic.journal(inventory);
        let cache = inventory.cache.read();
        for _ in 0..PART_CHANGES {
            let Some((sequence, key)) = journal.after(self.sequence)? else { return Ok(false) };
            self.sequence = sequence;
            let id = self.hasher.hash_one(key.borrowed());
            if let Some(object) = self.look_up(&cache, key.borrowed(), |encode| journal.encoding(sequence, encode)) {
                let content = self.hasher.hash_one(&object.json);
                if self.sent.insert(id, content) != Some(content) {
                    write_event(part, "update", &object.json);
                }
            } else if self.sent.remove(&id).is_some() {
                let Key { namespace, name } = &*key;
                write_event(part, "remove", &to_json(&Removed { namespace, name }));
            }
            if part.len() >= PART_BYTES {
                break;
            }
        }
        Ok(true)
    }

    /// Writes a `stale` event if the cache has become stale or current again. Otherwise it writes a comment, so that
    /// both ends notice a dead connection.
    fn write_keep_alive(&mut self, part: &mut Vec<u8>) {
        let problems = self.inventory.health.problems();
        let is_stale = !problems.is_empty();
        if is_stale == self.is_stale {
            part.extend(b":\n\n");
        } else {
            self.is_stale = is_stale;
            write_event(part, "stale", &to_json(&Stale { problems }));
        }
        self.next_keep_alive = Instant::now() + KEEP_ALIVE_INTERVAL;
    }

    /// The object's current JSON, or `None` if the object is gone or this client does not watch it.
    ///
    /// `share` is given the function that encodes the object, and may return another watcher's result instead.
    fn look_up(
        &self,
        cache: &Cache,
        key: KeyRef<'_>,
        share: impl FnOnce(&dyn Fn() -> Encoded) -> Arc<Encoded>,
    ) -> Option<Arc<Encoded>> {
        let offers = &self.inventory.offers;
        if self.topic == Topic::Pods {
            let pod = cache.fleet.pod(key).filter(|pod| self.selector.matches(&pod.labels))?;
            return Some(share(&|| cache.pod(pod, offers)));
        }
        let host = cache.fleet.host(&key.name.into()).filter(|host| self.selector.matches(&host.node.labels))?;
        let node = share(&|| cache.node(host, offers));
        if self.topic == Topic::Offers && !node.is_offered {
            return None;
        }
        Some(node)
    }
}

fn write_event(part: &mut Vec<u8>, name: &str, json: &[u8]) {
    for piece in [b"event: ", name.as_bytes(), b"\ndata: ", json, b"\n\n"] {
        part.extend(piece);
    }
}
