//! Runs the probes on a thread of their own, so that a long reconcile does not make a probe time out, and many probes do
//! not hold up a reconcile.

use std::{io, sync::Arc, thread, time::Duration};

use nodekeep_fleet::Key;
use parking_lot::Mutex;
use tokio::{runtime::Builder, sync::Notify, task::yield_now, time::timeout_at};

use super::{fair_queue::FairQueue, limits::ProbeLimits, prober::Prober, tick::Tick, timetable::Pace};

/// After this many starts, the attempts in flight run first. While CPU is short, probes therefore start late, and do not
/// time out halfway.
const STARTS_IN_A_ROW: usize = 16;

/// The handle on the probe thread.
pub(crate) struct Scheduler {
    queue: Mutex<FairQueue<Arc<Prober>>>,
    wake: Notify,
}

impl Scheduler {
    /// Starts the probe thread. It calls `pace_changed` with each resource that becomes or stops being throttled.
    pub(crate) fn start(limits: ProbeLimits, pace_changed: impl Fn(&Key) + Send + 'static) -> io::Result<Arc<Self>> {
        let scheduler = Arc::new(Self { queue: Mutex::new(FairQueue::new(limits)), wake: Notify::new() });
        let runtime = Builder::new_current_thread().enable_all().build()?;
        // The loop is a task, so that it queues behind the attempts when it yields.
        let task = runtime.spawn(Arc::clone(&scheduler).run(pace_changed));
        thread::Builder::new().name("probes".into()).spawn(move || runtime.block_on(task))?;
        Ok(scheduler)
    }

    /// Runs exactly these probers for the resource from now on.
    pub(super) fn set_probers<'a>(
        &self,
        resource: &Arc<Key>,
        period: Duration,
        probers: impl Iterator<Item = &'a Arc<Prober>>,
    ) {
        let jobs: Vec<_> = probers.map(|prober| (prober.state.lock().due, Arc::clone(prober))).collect();
        self.queue.lock().set_jobs(resource, period, jobs.into_iter());
        self.wake.notify_one();
    }

    pub(super) fn stop_probers(&self, resource: &Arc<Key>) {
        self.queue.lock().remove(resource);
    }

    pub(crate) fn pace(&self, resource: &Key) -> Pace {
        self.queue.lock().pace(resource)
    }

    async fn run(self: Arc<Self>, pace_changed: impl Fn(&Key)) {
        loop {
            self.queue.lock().advance(Tick::now(), &pace_changed);
            if self.start_attempts() == STARTS_IN_A_ROW {
                yield_now().await;
                continue;
            }
            let next_wake = self.queue.lock().next_wake();
            match next_wake {
                Some(tick) => drop(timeout_at(tick.instant(), self.wake.notified()).await),
                None => self.wake.notified().await,
            }
        }
    }

    /// Returns the number of attempts that have started.
    fn start_attempts(self: &Arc<Self>) -> usize {
        let mut queue = self.queue.lock();
        let mut started = 0;
        while started < STARTS_IN_A_ROW
            && let Some((resource, prober)) = queue.start_next()
        {
            started += 1;
            let scheduler = Arc::clone(self);
            tokio::spawn(async move {
                prober.run_attempt().await;
                if scheduler.queue.lock().finish(&resource) {
                    scheduler.wake.notify_one();
                }
            });
        }
        started
    }
}
