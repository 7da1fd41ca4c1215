//! Holds the replies that are being received from all registries, within one limit on memory.
//!
//! No reply ever waits for another. At the limit, one is dropped: a stalled one if there is any, and among equals the one
//! with the greatest size times age.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// A reply that has sent nothing for this long has stalled.
const STALLED_AFTER: Duration = Duration::from_millis(250);

pub(super) struct ReplyBuffers {
    limit: usize,
    state: Mutex<State>,
}

struct State {
    next_id: u64,
    allocated: usize,
    by_id: BTreeMap<u64, Received>,
}

struct Received {
    began: Instant,
    last_chunk_at: Instant,
    bytes: Vec<u8>,
}

/// One reply's buffer, which is freed when this value is dropped.
pub(super) struct ReplyBuffer<'a> {
    buffers: &'a ReplyBuffers,
    id: u64,
}

/// The reply was dropped to make room for others.
#[derive(Debug, PartialEq)]
pub(super) struct Dropped;

impl ReplyBuffers {
    pub(super) const fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::new(State { next_id: 0, allocated: 0, by_id: BTreeMap::new() }) }
    }

    pub(super) fn open(&self, now: Instant) -> ReplyBuffer<'_> {
        let mut state = self.state.lock();
        let id = state.next_id;
        state.next_id += 1;
        state.by_id.insert(id, Received { began: now, last_chunk_at: now, bytes: Vec::new() });
        ReplyBuffer { buffers: self, id }
    }
}

impl State {
    fn take(&mut self, id: u64) -> Result<Vec<u8>, Dropped> {
        let received = self.by_id.remove(&id).ok_or(Dropped)?;
        self.allocated -= received.bytes.capacity();
        Ok(received.bytes)
    }

    fn costliest(&self, now: Instant) -> Option<u64> {
        let rank = |Received { began, last_chunk_at, bytes }: &Received| {
            let has_stalled = !bytes.is_empty() && now - *last_chunk_at >= STALLED_AFTER;
            (has_stalled, bytes.capacity() as u128 * (now - *began).as_micros())
        };
        self.by_id.iter().max_by_key(|(_, received)| rank(received)).map(|(id, _)| *id)
    }
}

impl ReplyBuffer<'_> {
    pub(super) fn append(&self, chunk: &[u8], now: Instant) -> Result<(), Dropped> {
        let state = &mut *self.buffers.state.lock();
        let Received { bytes, last_chunk_at, .. } = state.by_id.get_mut(&self.id).ok_or(Dropped)?;
        *last_chunk_at = now;
        let old_capacity = bytes.capacity();
        bytes.reserve_exact((bytes.len() + chunk.len()).next_power_of_two() - bytes.len());
        bytes.extend_from_slice(chunk);
        state.allocated += bytes.capacity() - old_capacity;
        while state.allocated > self.buffers.limit
            && let Some(id) = state.costliest(now)
        {
            state.take(id)?;
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Vec<u8>, Dropped> {
        self.buffers.state.lock().take(self.id)
    }
}

impl Drop for ReplyBuffer<'_> {
    fn drop(&mut self) {
        let _ = self.buffers.state.lock().take(self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_reply_makes_room_for_a_new_one_and_a_small_one_is_kept() {
        let buffers = ReplyBuffers::new(3000);
        let start = Instant::now();
        let receive = |size: usize, second: u64| {
            let now = start + Duration::from_secs(second);
            let buffer = buffers.open(now);
            buffer.append(&vec![0; size], now).unwrap();
            buffer
        };
        let replies = [receive(10, 0), receive(1000, 1), receive(1000, 2), receive(1000, 3)];
        assert_eq!(replies[1].append(b"more", start), Err(Dropped));
        let sizes = replies.map(|reply| reply.finish().map(|bytes| bytes.len()));
        assert_eq!(sizes, [Ok(10), Err(Dropped), Ok(1000), Ok(1000)]);
        assert_eq!(buffers.state.lock().allocated, 0);
    }

    #[test]
    fn a_large_reply_that_keeps_arriving_outlasts_small_stalled_ones() {
        let buffers = ReplyBuffers::new(2200);
        let start = Instant::now();
        let [large, stalled @ ..] = [1024, 128, 128, 128].map(|size| {
            let buffer = buffers.open(start);
            buffer.append(&vec![0; size], start).unwrap();
            buffer
        });
        large.append(b"more", start + Duration::from_secs(1)).unwrap();
        assert_eq!(stalled.into_iter().filter_map(|reply| reply.finish().ok()).count(), 1);
    }
}
