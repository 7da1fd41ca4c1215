//! Tracks whether this process is the leader, and so may write.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// A handle that says whether this process is the leader. Leadership expires by the local monotonic clock, so a process
/// that was frozen or disconnected stops acting without being told. Cheap to clone.
#[derive(Clone)]
pub struct Leadership(watch::Sender<Term>);

/// How long this process remains the leader.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Term {
    None,
    Until(Instant),
    Forever,
}

impl Term {
    fn remaining(self) -> Duration {
        match self {
            Self::None => Duration::ZERO,
            Self::Until(end) => end.saturating_duration_since(Instant::now()),
            Self::Forever => Duration::MAX,
        }
    }
}

impl Leadership {
    /// Returns a leadership that never ends, for a process that runs without leader election.
    pub fn uncontested() -> Self {
        Self::new(Term::Forever)
    }

    /// Returns a leadership that this process never holds.
    pub fn none() -> Self {
        Self::new(Term::None)
    }

    pub(crate) fn new(term: Term) -> Self {
        Self(watch::Sender::new(term))
    }

    pub(crate) fn set(&self, term: Term) {
        self.0.send_replace(term);
    }

    /// Whether this process is the leader at this instant.
    pub fn is_leader(&self) -> bool {
        !self.remaining().is_zero()
    }

    /// How long this process is sure to remain the leader.
    pub fn remaining(&self) -> Duration {
        self.0.borrow().remaining()
    }

    /// Starts `work` each time this process becomes the leader, and cancels it when the leadership ends. This function
    /// returns only if `work` does.
    pub async fn during_terms<F: Future<Output = ()>>(&self, mut work: impl FnMut() -> F) {
        loop {
            // `self` holds the sender, so the channel cannot close.
            let _ = self.0.subscribe().wait_for(|term| !term.remaining().is_zero()).await;
            tracing::info!("this process is now the leader");
            tokio::select! {
                biased;
                () = self.term_ended() => tracing::warn!("this process is no longer the leader"),
                () = work() => return,
            }
        }
    }

    /// Waits until this process is no longer the leader.
    async fn term_ended(&self) {
        let mut terms = self.0.subscribe();
        loop {
            let term = *terms.borrow_and_update();
            match term {
                Term::Forever => std::future::pending().await,
                Term::Until(end) if end > Instant::now() => tokio::select! {
                    () = sleep_until(end) => {}
                    _ = terms.changed() => {}
                },
                Term::Until(_) | Term::None => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_runs_only_within_a_term() {
        let start = Instant::now();
        let second = Duration::from_secs(1);
        let leadership = Leadership::new(Term::None);
        let ticks = Mutex::new(Vec::new());
        let work = leadership.during_terms(|| async {
            loop {
                ticks.lock().push(start.elapsed().as_secs());
                sleep(second).await;
            }
        });
        let elect = async {
            for (at, until) in [(2, 4), (3, 5), (8, 10)] {
                sleep_until(start + at * second).await;
                leadership.set(Term::Until(start + until * second));
            }
            sleep(10 * second).await;
        };
        tokio::select! { () = work => {}, () = elect => {} }
        assert_eq!(*ticks.lock(), [2, 3, 4, 8, 9]);
        assert!(!leadership.is_leader());
    }
}
