//! The limits on all probes together, and how the open sockets are shared.

use std::{collections::HashMap, hash::Hash, num::NonZeroU32, sync::Arc};

use nodekeep_fleet::{Key, Text};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The most attempts in flight, however many files may be open. It bounds the memory of their buffers.
const MAX_IN_FLIGHT: usize = 2048;
/// A resource may have this many attempts in flight until its namespace holds [`RESERVE_FACTOR`] times the free sockets.
const FIRST_ATTEMPTS: usize = 4;
const RESERVE_FACTOR: usize = 7;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ProbeLimits {
    pub(super) in_flight: usize,
    pub(super) per_second: NonZeroU32,
}

impl ProbeLimits {
    /// Raises the soft limit on open files to the hard limit, and gives the probes at most half of those files. The
    /// other half stays free for the API server, the health checks, DNS and registries.
    pub(crate) fn claim_open_files(per_second: NonZeroU32) -> Self {
        let hard = getrlimit(Resource::Nofile).maximum;
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard }) {
            tracing::warn!(%error, "the soft limit on open files cannot be raised, so fewer probes may run at once");
        }
        let files = getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files).ok());
        let in_flight = files.map_or(MAX_IN_FLIGHT, |files| MAX_IN_FLIGHT.min(files / 2));
        tracing::info!(in_flight, per_second, "probes are limited to these numbers");
        Self { in_flight, per_second }
    }
}

/// The attempts that are in flight, each of which holds a socket.
///
/// A running attempt is never interrupted, so sockets must stay free for whoever comes next. A namespace may therefore
/// hold only as many as it leaves free, and a resource only as many as its namespace could still take.
/// Several heavy resources would use that up, so the first few attempts of each resource draw on a further reserve.
pub(super) struct InFlight {
    free: usize,
    by_namespace: HashMap<Text, usize>,
    by_resource: HashMap<Arc<Key>, usize>,
}

impl InFlight {
    pub(super) fn new(limit: usize) -> Self {
        Self { free: limit, by_namespace: HashMap::new(), by_resource: HashMap::new() }
    }

    pub(super) fn has_room_for(&self, resource: &Key) -> bool {
        let of_namespace = self.by_namespace.get(&resource.namespace).copied().unwrap_or_default();
        let of_resource = self.by_resource.get(resource).copied().unwrap_or_default();
        let uses_reserve = of_resource < FIRST_ATTEMPTS && of_namespace < RESERVE_FACTOR * self.free;
        uses_reserve || of_resource < self.free.saturating_sub(of_namespace)
    }

    pub(super) fn begin(&mut self, resource: &Arc<Key>) {
        self.free = self.free.saturating_sub(1);
        *self.by_namespace.entry(resource.namespace.clone()).or_default() += 1;
        *self.by_resource.entry(Arc::clone(resource)).or_default() += 1;
    }

    pub(super) fn end(&mut self, resource: &Arc<Key>) {
        self.free += 1;
        decrement(&mut self.by_namespace, &resource.namespace);
        decrement(&mut self.by_resource, resource);
    }
}

fn decrement<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: &K) {
    match counts.get_mut(key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(key)),
    }
}
