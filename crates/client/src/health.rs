//! Whether what we know of the cluster can be trusted: are the feeds current, and is our clock right?

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use tokio::{sync::watch, time::Instant};

use crate::Permission;

const MAX_SKEW: Duration = Duration::from_secs(30);
/// Longer than any retry waits. A right that we have not missed for this long is no longer needed.
const DENIAL_EXPIRY: Duration = Duration::from_secs(600);

/// The state of every feed, and of the clock. Cheap to clone.
#[derive(Clone, Default)]
pub struct Health(watch::Sender<State>);

#[derive(Default)]
struct State {
    feeds: BTreeMap<String, FeedHealth>,
    server_time: Option<ServerTime>,
    was_skewed: bool,
    /// The latest call of each verb and resource that RBAC denied, and when.
    denied: BTreeMap<String, (Permission, Instant)>,
}

struct FeedHealth {
    state: FeedState,
    has_synced: bool,
}

/// How a feed is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FeedState {
    /// Its first list is not in yet.
    Starting,
    /// It is watching. An optional kind that is not served counts as synced, and empty.
    Synced,
    /// It is optional and we may not read it, so answers that depend on it are unknown.
    Forbidden,
    /// It is required and we may not read it, in these words.
    Denied(String),
    /// Its cache may be out of date, for this reason.
    Broken(String),
}

/// A reply's `Date`, which was stamped at some instant between `sent` and `received`, and rounded down.
struct ServerTime {
    date: SystemTime,
    sent: Instant,
    received: Instant,
}

impl State {
    /// Only what a slow reply cannot explain counts as skew.
    fn is_skewed(&self, now: SystemTime) -> bool {
        self.server_time.as_ref().is_some_and(|server| {
            let earliest = server.date + server.received.elapsed();
            let latest = server.date + server.sent.elapsed() + Duration::from_secs(1);
            now + MAX_SKEW < earliest || now > latest + MAX_SKEW
        })
    }
}

impl Health {
    /// Each feed's state, by kind.
    pub fn feeds(&self) -> Vec<(String, FeedState)> {
        self.0.borrow().feeds.iter().map(|(kind, feed)| (kind.clone(), feed.state.clone())).collect()
    }

    /// Whether the feed of this kind is watching.
    pub fn is_synced(&self, kind: &str) -> bool {
        self.0.borrow().feeds.get(kind).is_some_and(|feed| feed.state == FeedState::Synced)
    }

    /// One line for each feed that is not current.
    pub fn problems(&self) -> Vec<String> {
        let problem = |(kind, feed): (&String, &FeedHealth)| match &feed.state {
            FeedState::Synced | FeedState::Forbidden => None,
            FeedState::Starting => Some(format!("{kind}: not synced yet")),
            FeedState::Denied(why) | FeedState::Broken(why) => Some(format!("{kind}: {why}")),
        };
        self.0.borrow().feeds.iter().filter_map(problem).collect()
    }

    /// The [`Self::problems`], and each other permission that we were denied. With none, the process is ready.
    pub fn complaints(&self) -> Vec<String> {
        let mut complaints = self.problems();
        complaints.extend(self.denials().iter().map(|permission| format!("missing permission to {permission}")));
        complaints
    }

    pub(crate) fn denials(&self) -> Vec<Permission> {
        let state = self.0.borrow();
        let recent = state.denied.values().filter(|(_, tried)| tried.elapsed() < DENIAL_EXPIRY);
        recent.map(|(permission, _)| permission.clone()).collect()
    }

    /// Whether every cache has been whole at some time, though it may be out of date now.
    pub fn has_synced(&self) -> bool {
        self.0.borrow().feeds.values().all(|feed| feed.has_synced)
    }

    /// Waits until [`Self::has_synced`].
    pub async fn first_sync(&self) {
        // The sender is ours, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(|state| state.feeds.values().all(|feed| feed.has_synced)).await;
    }

    /// Whether our clock is over 30 s from the API server's.
    pub fn clock_is_skewed(&self) -> bool {
        self.0.borrow().is_skewed(SystemTime::now())
    }

    /// Why nothing may be started, evicted or deleted now.
    pub fn doubt(&self) -> Option<String> {
        let skew = || self.clock_is_skewed().then(|| "our clock is over 30s from the API server's".into());
        self.problems().into_iter().next().or_else(skew)
    }

    /// Waits until there is a [`Self::doubt`].
    pub async fn until_in_doubt(&self) {
        let mut changes = self.0.subscribe();
        while self.doubt().is_none() && changes.changed().await.is_ok() {}
    }

    /// Calls `changed` whenever a feed or the clock has turned good or bad. Never returns.
    pub async fn on_change(&self, mut changed: impl FnMut()) {
        let mut changes = self.0.subscribe();
        while changes.changed().await.is_ok() {
            changed();
        }
    }

    /// Returns whether the state is new.
    pub(crate) fn set_feed(&self, kind: &str, state: FeedState) -> bool {
        let mut is_new = false;
        self.0.send_if_modified(|health| {
            let whole = matches!(state, FeedState::Synced | FeedState::Forbidden);
            let before = health.feeds.remove(kind);
            is_new = before.as_ref().is_none_or(|before| before.state != state);
            let turned = before
                .as_ref()
                .is_none_or(|before| std::mem::discriminant(&before.state) != std::mem::discriminant(&state));
            let has_synced = whole || before.is_some_and(|before| before.has_synced);
            health.feeds.insert(kind.into(), FeedHealth { state, has_synced });
            turned
        });
        is_new
    }

    pub(crate) fn observe_permission(&self, needed: impl FnOnce() -> Permission, is_denied: bool) {
        self.0.send_if_modified(|health| {
            if is_denied {
                let permission = needed();
                let call = permission.to_string();
                if health.denied.insert(call.clone(), (permission, Instant::now())).is_none() {
                    tracing::warn!("missing permission to {call}");
                }
            } else if !health.denied.is_empty() {
                health.denied.remove(&needed().to_string());
            }
            // No decision hangs on it.
            false
        });
    }

    pub(crate) fn observe_clock(&self, date: SystemTime, sent: Instant) {
        self.0.send_if_modified(|health| {
            health.server_time = Some(ServerTime { date, sent, received: Instant::now() });
            let skewed = health.is_skewed(SystemTime::now());
            let turned = std::mem::replace(&mut health.was_skewed, skewed) != skewed;
            match (turned, skewed) {
                (true, true) => tracing::warn!("our clock is over 30s from the API server's; deleting nothing"),
                (true, false) => tracing::info!("our clock agrees with the API server's again"),
                (false, _) => {}
            }
            turned
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn skew_is_what_latency_cannot_explain() {
        let date = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
        let sent = Instant::now();
        tokio::time::advance(Duration::from_secs(20)).await;
        let state =
            State { server_time: Some(ServerTime { date, sent, received: Instant::now() }), ..State::default() };
        let skewed_at = |seconds| state.is_skewed(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        assert_eq!([969, 970, 1051, 1052].map(skewed_at), [true, false, false, true]);

        tokio::time::advance(Duration::from_secs(100)).await;
        assert_eq!([1000, 1100].map(skewed_at), [true, false], "a jump of our clock shows without a new reply");
    }

    #[test]
    fn a_broken_feed_casts_doubt_but_stays_whole() {
        let health = Health::default();
        health.set_feed("Pod", FeedState::Starting);
        health.set_feed("ServiceCIDR", FeedState::Forbidden);
        assert_eq!((health.has_synced(), health.doubt()), (false, Some("Pod: not synced yet".into())));
        health.set_feed("Pod", FeedState::Synced);
        assert_eq!((health.has_synced(), health.doubt()), (true, None));
        health.set_feed("Pod", FeedState::Broken("cut".into()));
        assert_eq!((health.has_synced(), health.doubt()), (true, Some("Pod: cut".into())));
    }
}
