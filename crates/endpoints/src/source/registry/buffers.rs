//! Holds the replies that are being received from all registries, within one limit on memory.
//!
//! No reply ever waits for another. At the limit, the reply with the greatest size times age is dropped. That is one that
//! has stalled, if there is any.

use std::{collections::BTreeMap, time::Instant};

use parking_lot::Mutex;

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
        state.by_id.insert(id, Received { began: now, bytes: Vec::new() });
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
        let cost = |received: &Received| received.bytes.capacity() as u128 * (now - received.began).as_micros();
        self.by_id.iter().max_by_key(|(_, received)| cost(received)).map(|(id, _)| *id)
    }
}

impl ReplyBuffer<'_> {
    pub(super) fn append(&self, chunk: &[u8], now: Instant) -> Result<(), Dropped> {
        let state = &mut *self.buffers.state.lock();
        let bytes = &mut state.by_id.get_mut(&self.id).ok_or(Dropped)?.bytes;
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
    use std::time::Duration;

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
}
