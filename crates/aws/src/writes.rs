//! Sends a write only while we hold the Lease, and remembers which writes may have reached AWS.
//!
//! The ManagedNode stores the phase and the instance before any write. So a process knows that an earlier leader may have
//! sent a write if that phase began before its own term. Within its term, it has this memory.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use nodekeep_policy::disruption::{ProviderReply, ProviderRequest};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use crate::{Aws, Error, api::Wrapped, client::Call, transport::sha256_hex};

/// A write is forgotten after this long. Its ManagedNode has recorded the result by then, or its policy has halted.
const REMEMBERED_FOR: Duration = Duration::from_secs(86_400);
/// No write is sent with less of the Lease left than this.
const LEAST_LEASE: Duration = Duration::from_secs(2);

/// Identifies one try of one operation. It is also the idempotency token of a launch.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Token(pub(crate) String);

impl Token {
    pub(crate) fn of(request: &ProviderRequest) -> Self {
        let ProviderRequest { operation, machine, started_at, call, .. } = request;
        Self(sha256_hex(format!("{} {operation:?} {started_at} {}", machine.node_uid, call.retries).as_bytes()))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sent {
    /// The write may have reached AWS at this time or before.
    Maybe(Instant),
    Accepted,
}

pub(crate) struct Writes {
    term_began: Instant,
    term_began_at: Timestamp,
    sent: BTreeMap<Token, (Sent, Instant)>,
    /// What AWS has answered to each launch.
    pub(crate) launches: BTreeMap<Token, ProviderReply>,
}

impl Writes {
    pub(crate) fn new() -> Self {
        Self {
            term_began: Instant::now(),
            term_began_at: Timestamp::now(),
            sent: BTreeMap::new(),
            launches: BTreeMap::new(),
        }
    }

    /// Returns `None` if no process has sent the write. None could have done so before `earliest`.
    pub(crate) fn sent(&self, token: &Token, earliest: Timestamp) -> Option<Sent> {
        let by_earlier_leader = (earliest <= self.term_began_at).then_some(Sent::Maybe(self.term_began));
        self.sent.get(token).map(|(sent, _)| *sent).or(by_earlier_leader)
    }

    fn note(&mut self, token: &Token, sent: Option<Sent>) -> Option<Sent> {
        self.sent.retain(|_, (_, at)| at.elapsed() < REMEMBERED_FOR);
        self.launches.retain(|token, _| self.sent.contains_key(token));
        match sent {
            Some(sent) => self.sent.insert(token.clone(), (sent, Instant::now())),
            None => self.sent.remove(token),
        }
        .map(|(sent, _)| sent)
    }
}

impl Aws {
    /// Sends a write to `group`. Unless the error is [`Error::Unanswered`], this call has had no effect.
    pub(crate) async fn write<T: DeserializeOwned>(&self, call: &Call, token: &Token, group: &str) -> Result<T, Error> {
        let client = self.client()?;
        let request = client.sign(call).await?;
        let lease = self.leadership.remaining();
        if lease < LEAST_LEASE {
            return Err(Error::NotNow("this process is not sure to remain the leader".into()));
        }
        // This is noted first, since the call may be cancelled at any point.
        let before = self.writes.lock().note(token, Some(Sent::Maybe(Instant::now())));
        let ended = |_| Error::Unanswered("the Lease has run out before AWS answered".into());
        let result = timeout(lease, client.send::<Wrapped<T>>(call, request)).await.map_err(ended).flatten();
        let sent = match &result {
            Ok(_) => Some(Sent::Accepted),
            Err(Error::Unanswered(_)) => Some(Sent::Maybe(Instant::now())),
            Err(_) => before,
        };
        self.writes.lock().note(token, sent);
        self.reads.lock().await.note_change(group);
        result.map(|reply| reply.result)
    }
}
