//! Whether this process may act.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// Whether this process leads. It lapses by our own monotonic clock, so a process that was frozen or cut off knows
/// without being told. Cheap to clone.
#[derive(Clone)]
pub struct Leadership(watch::Sender<Term>);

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
    /// For a process that runs alone.
    pub fn uncontested() -> Self {
        Self::new(Term::Forever)
    }

    pub(crate) fn new(term: Term) -> Self {
        Self(watch::Sender::new(term))
    }

    pub(crate) fn set(&self, term: Term) {
        self.0.send_replace(term);
    }

    /// Whether this process leads at this instant.
    pub fn is_leader(&self) -> bool {
        !self.remaining().is_zero()
    }

    pub(crate) fn remaining(&self) -> Duration {
        self.0.borrow().remaining()
    }

    /// Runs `work` afresh for each term, and drops it when the term ends. Returns only if `work` does.
    pub async fn during_terms<F: Future<Output = ()>>(&self, mut work: impl FnMut() -> F) {
        loop {
            // The sender is ours, so the channel cannot close.
            let _ = self.0.subscribe().wait_for(|term| !term.remaining().is_zero()).await;
            tracing::info!("leading");
            tokio::select! {
                biased;
                () = self.term_ended() => tracing::warn!("no longer leading"),
                () = work() => return,
            }
        }
    }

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
        let (start, second) = (Instant::now(), Duration::from_secs(1));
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
