//! One reader's stream of server-sent events. Each part is made only when the connection can take it.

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
/// So many changes are looked at before other work gets a turn.
const PART_CHANGES: usize = 256;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// We remember up to 40 bytes for each object of each reader. A reader of few objects counts as one of `MIN_PERMITS`.
static WATCHED_OBJECTS: Semaphore = Semaphore::const_new(256 * MIN_PERMITS);
const MIN_PERMITS: usize = 5000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Topic {
    Nodes,
    Offers,
    Pods,
}

/// The data of a `remove` event.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Removed<'a> {
    /// Only for a pod.
    #[serde(skip_serializing_if = "str::is_empty")]
    namespace: &'a str,
    name: &'a str,
}

/// The data of a `stale` event.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Stale {
    /// Why what was sent may be out of date. Empty once it no longer is.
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
    opening: Vec<u8>,
    sequence: Sequence,
    changes: watch::Receiver<Sequence>,
    /// What the reader holds: for the hash of each key, that of its JSON.
    sent: HashMap<u64, u64>,
    hasher: RandomState,
    is_stale: bool,
    next_keep_alive: Instant,
    permits: SemaphorePermit<'static>,
}

impl Watcher {
    /// `None` if too much is being watched already.
    pub(crate) fn start(inventory: Arc<Inventory>, topic: Topic, selector: Selector) -> Option<Self> {
        let cache = inventory.cache.read();
        let (members, changes): (Vec<_>, _) = if topic == Topic::Pods {
            let mut pods: Vec<_> = cache.fleet.pods().filter(|pod| selector.matches(&pod.labels)).collect();
            pods.sort_unstable_by_key(|pod| pod.key());
            (pods.into_iter().cloned().map(SnapshotItem::Pod).collect(), inventory.pod_changes.subscribe())
        } else {
            (
                cache.node_names(&selector).into_iter().map(SnapshotItem::Node).collect(),
                inventory.node_changes.subscribe(),
            )
        };
        let sequence = *changes.borrow();
        drop(cache);
        Some(Self {
            permits: WATCHED_OBJECTS.try_acquire_many(members.len().max(MIN_PERMITS).try_into().ok()?).ok()?,
            inventory,
            topic,
            selector,
            state: StreamState::Snapshot { rest: members.into_iter() },
            opening: b"event: snapshot\ndata: {\"items\":[".into(),
            sequence,
            changes,
            sent: HashMap::new(),
            hasher: RandomState::new(),
            is_stale: false,
            next_keep_alive: Instant::now(),
        })
    }

    /// `None` ends the stream.
    pub(crate) async fn next_part(&mut self) -> Option<Vec<u8>> {
        let inventory = Arc::clone(&self.inventory);
        let mut part = std::mem::take(&mut self.opening);
        while part.is_empty() {
            // Others get their turn, also while this reader's socket takes all that it is given.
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

    /// An object that changes meanwhile is in the journal too, and is sent again if we were too early.
    fn write_snapshot(&mut self, cache: &Cache, part: &mut Vec<u8>) {
        while let StreamState::Snapshot { rest } = &mut self.state
            && part.len() < PART_BYTES
        {
            let Some(member) = rest.next() else {
                part.extend(b"]}\n\n");
                self.state = StreamState::Changes;
                return;
            };
            let key = match &member {
                SnapshotItem::Node(name) => KeyRef { namespace: "", name },
                SnapshotItem::Pod(pod) => pod.key(),
            };
            if let Some(object) = self.look_up(cache, key, |encode| Arc::new(encode())) {
                part.extend((!self.sent.is_empty()).then_some(b','));
                part.extend(&object.json);
                self.sent.insert(self.hasher.hash_one(key), self.hasher.hash_one(&object.json));
            }
        }
    }

    /// Returns whether more may be waiting.
    fn write_changes(&mut self, inventory: &Inventory, part: &mut Vec<u8>) -> Result<bool, FellBehind> {
        let journal = if self.topic == Topic::Pods { &inventory.pod_changes } else { &inventory.node_changes };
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

    /// Shows both ends that the connection lives, and tells the reader if we have lost the cluster.
    fn write_keep_alive(&mut self, part: &mut Vec<u8>) {
        let problems = self.inventory.health.problems();
        if std::mem::replace(&mut self.is_stale, !problems.is_empty()) == self.is_stale {
            part.extend(b":\n\n");
        } else {
            write_event(part, "stale", &to_json(&Stale { problems }));
        }
        self.next_keep_alive = Instant::now() + KEEP_ALIVE_INTERVAL;
    }

    /// The object as it is now, if this reader wants it.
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
        Some(share(&|| cache.node(host, offers))).filter(|node| node.is_offered || self.topic == Topic::Nodes)
    }
}

fn write_event(part: &mut Vec<u8>, name: &str, json: &[u8]) {
    for piece in [b"event: ", name.as_bytes(), b"\ndata: ", json, b"\n\n"] {
        part.extend(piece);
    }
}
