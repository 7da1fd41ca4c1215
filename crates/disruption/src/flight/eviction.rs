//! Takes pods off a node, and tells each why.

use http::StatusCode;
use nodekeep_api::BlockerCode;
use nodekeep_client::{Error, Event, Seen, Severity, Wire};
use nodekeep_fleet::wire;
use nodekeep_policy::disruption::{LivePod, Obstacle, refusal_of};

use crate::controller::Controller;

impl Controller {
    /// Returns the first refusal.
    pub(super) async fn evict(&self, pods: impl Iterator<Item = &LivePod>) -> Result<Option<Obstacle>, Error> {
        let mut first = None;
        for live in pods {
            let outcome = self.shell.writer.evict(seen(live)).await;
            let code = match &outcome {
                Ok(()) => StatusCode::CREATED,
                Err(Error::Refused(refusal)) => refusal.code,
                Err(_) => return outcome.map(|()| None),
            };
            self.counters.evictions.with_label_values(&[code.as_str()]).inc();
            match outcome {
                Ok(()) => {
                    self.tell_pod(live, Severity::Normal, "Evicted", "Evicted, because its node is being retired")
                }
                Err(error) if error.is_stale() || first.is_some() => {}
                Err(error) => {
                    let message = format!("the eviction of pod {} was refused: {error}", live.pod.key());
                    let cause = refusal_of(&self.state.lock().world.budgets, &live.pod);
                    first = Some(cause.unwrap_or(Obstacle::new(BlockerCode::PodDisruptionBudget, message)));
                }
            }
        }
        Ok(first)
    }

    pub(super) async fn force(&self, pods: impl Iterator<Item = &LivePod>) -> Result<(), Error> {
        for live in pods {
            // With no grace the pod would vanish from the API while it still runs.
            self.shell.writer.delete_within(&wire::Pod::kind(), seen(live), Some(live.grace_seconds.max(1))).await?;
            self.counters.evictions.with_label_values(&["forced"]).inc();
            self.tell_pod(
                live,
                Severity::Warning,
                "Forced",
                "Deleted, because its node's drain has outlasted forceAfter",
            );
        }
        Ok(())
    }

    fn tell_pod(&self, live: &LivePod, severity: Severity, reason: &str, note: &str) {
        let (kind, key, uid) = (wire::Pod::kind(), live.pod.key().into(), live.uid.clone());
        self.shell.events.publish(Event { kind, key, uid, severity, reason: reason.into(), note: note.into() });
    }
}

fn seen(live: &LivePod) -> Seen<'_> {
    Seen { key: live.pod.key(), uid: &live.uid, version: &live.version }
}
