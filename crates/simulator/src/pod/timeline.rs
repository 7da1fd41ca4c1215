//! Computes the stage of a pod's life, as a pure function of its script and the time.

use std::time::Duration;

use jiff::Timestamp;

use crate::timing::{after_waiting, plus};

const SIGKILL: u8 = 137;
const SIGTERM: u8 = 143;

/// How a simulated pod behaves, as its annotations, owner and restart policy determine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Script {
    pub(super) start_time: Duration,
    /// How long the pod runs before it exits. With `None`, it runs until it is deleted.
    pub(super) run_time: Option<Duration>,
    pub(super) stop_time: Duration,
    pub(super) exit_code: u8,
    /// Whether the pod's containers are restarted when they exit.
    pub(super) restarts: bool,
    /// Whether the pod is meant to run indefinitely. Such a pod exits with 0 on SIGTERM.
    pub(super) is_service: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Deletion {
    /// The time at which the pod's deletion was requested.
    pub(super) asked: Timestamp,
    /// The end of the pod's grace period.
    pub(super) deadline: Timestamp,
}

/// One finished run of the app containers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Run {
    pub(super) started: Timestamp,
    pub(super) finished: Timestamp,
    pub(super) exit_code: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    /// The init container with the index `step` is running. An index past the last init container means that the app
    /// containers are being created.
    Starting {
        step: usize,
    },
    Running {
        since: Timestamp,
        restarts: i32,
        last: Option<Run>,
    },
    BackingOff {
        restarts: i32,
        last: Run,
    },
    Ended {
        restarts: i32,
        run: Run,
    },
}

impl Stage {
    /// Returns the final stage of a pod that was deleted before its app containers ran.
    pub(super) fn killed(at: Timestamp) -> Self {
        Self::Ended { restarts: 0, run: Run { started: at, finished: at, exit_code: SIGKILL } }
    }
}

pub(super) struct Timeline {
    pub(super) script: Script,
    /// The pod's `startTime`.
    pub(super) origin: Timestamp,
    pub(super) init_containers: usize,
}

impl Timeline {
    /// Returns when a step of the pod's startup begins. There is one step for each init container and one for creating
    /// the app containers, and they share the start time equally. A later step gives the time at which the pod runs.
    pub(super) fn step_begins(&self, step: usize) -> Timestamp {
        let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
        let share = self.script.start_time / count(self.init_containers + 1);
        after_waiting(
            self.origin,
            if step > self.init_containers { self.script.start_time } else { share * count(step) },
        )
    }

    /// Returns the pod's stage at `now`, and the time at which that stage ends.
    pub(super) fn at(&self, now: Timestamp, deletion: Option<Deletion>) -> (Stage, Option<Timestamp>) {
        let Some(Deletion { asked, deadline }) = deletion else { return self.without_deletion(now) };
        let (stage, _) = self.without_deletion(asked.min(now));
        let Stage::Running { since, restarts, .. } = stage else {
            return match stage {
                Stage::BackingOff { restarts, last: run } | Stage::Ended { restarts, run } => {
                    (Stage::Ended { restarts, run }, None)
                }
                _ => (Stage::killed(asked), None),
            };
        };
        let stopped = after_waiting(asked, self.script.stop_time);
        let finished = stopped.min(deadline);
        if now < finished {
            return (stage, Some(finished));
        }
        // A Job must not count a pod that was stopped early as done.
        let on_time = if self.script.is_service { 0 } else { SIGTERM };
        let exit_code = if plus(asked, self.script.stop_time) > deadline { SIGKILL } else { on_time };
        (Stage::Ended { restarts, run: Run { started: since, finished, exit_code } }, None)
    }

    fn without_deletion(&self, now: Timestamp) -> (Stage, Option<Timestamp>) {
        let now = now.max(self.origin);
        if let Some(step) = (0..=self.init_containers).find(|step| now < self.step_begins(step + 1)) {
            return (Stage::Starting { step }, Some(self.step_begins(step + 1)));
        }
        let mut since = self.step_begins(self.init_containers + 1);
        let mut restarts = 0;
        let mut last = None;
        let Some(run_time) = self.script.run_time else { return (Stage::Running { since, restarts, last }, None) };
        let mut finished = after_waiting(self.origin, self.script.start_time.saturating_add(run_time));
        loop {
            if now < finished {
                return (Stage::Running { since, restarts, last }, Some(finished));
            }
            let run = Run { started: since, finished, exit_code: self.script.exit_code };
            if !self.script.restarts {
                return (Stage::Ended { restarts, run }, None);
            }
            since = plus(finished, crash_backoff(restarts));
            if now < since {
                return (Stage::BackingOff { restarts, last: run }, Some(since));
            }
            finished = plus(since, run_time);
            restarts += 1;
            last = Some(run);
        }
    }
}

/// Returns the kubelet's delay before a restart: none for the first, then 10 s, doubling up to 5 minutes.
fn crash_backoff(restarts: i32) -> Duration {
    Duration::from_secs(if restarts == 0 { 0 } else { (5 << restarts.min(6)).min(300) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(count: i64) -> Timestamp {
        Timestamp::from_second(count).unwrap()
    }

    /// Lists each stage of a pod up to second 100, with the second at which it begins. `deletion` is the second at
    /// which the pod is deleted, and the second at which its grace period ends.
    fn life(script: Script, init_containers: usize, deletion: Option<(i64, i64)>) -> String {
        let timeline = Timeline { script, origin: second(0), init_containers };
        let deletion = deletion.map(|(asked, deadline)| Deletion { asked: second(asked), deadline: second(deadline) });
        let mut now = deletion.map_or(second(0), |deletion| deletion.asked);
        let mut stages = Vec::new();
        while now < second(100) {
            let (stage, until) = timeline.at(now, deletion);
            let name = match stage {
                Stage::Starting { step } => format!("step{step}"),
                Stage::Running { restarts, .. } => format!("run{restarts}"),
                Stage::BackingOff { .. } => "wait".into(),
                Stage::Ended { run, .. } => format!("exit{}", run.exit_code),
            };
            stages.push(format!("{name}@{}", now.as_second()));
            now = until.unwrap_or(Timestamp::MAX);
        }
        stages.join(" ")
    }

    #[test]
    fn a_pod_starts_in_steps_runs_and_exits_or_crash_loops() {
        let service = Script { is_service: true, ..Script::default() };
        let seconds = Duration::from_secs;
        assert_eq!(life(service, 2, None), "run0@0");
        assert_eq!(life(Script { start_time: seconds(9), ..service }, 2, None), "step0@0 step1@4 step2@7 run0@10");
        let job = Script { run_time: Some(seconds(5)), exit_code: 3, ..Script::default() };
        assert_eq!(life(job, 0, None), "run0@0 exit3@6");
        assert_eq!(
            life(Script { restarts: true, ..job }, 0, None),
            "run0@0 run1@6 wait@11 run2@21 wait@26 run3@46 wait@51 run4@91 wait@96"
        );
    }

    #[test]
    fn deletion_stops_a_pod_within_its_grace_period() {
        let service = Script { is_service: true, ..Script::default() };
        let seconds = Duration::from_secs;
        assert_eq!(life(service, 0, Some((10, 40))), "exit0@10");
        assert_eq!(life(Script { stop_time: seconds(5), ..service }, 0, Some((10, 40))), "run0@10 exit0@16");
        assert_eq!(life(Script { stop_time: seconds(50), ..service }, 0, Some((10, 40))), "run0@10 exit137@40");
        assert_eq!(life(Script { start_time: seconds(50), ..service }, 0, Some((10, 40))), "exit137@10");
        assert_eq!(life(Script { run_time: Some(seconds(50)), ..Script::default() }, 0, Some((10, 40))), "exit143@10");
        assert_eq!(life(Script { run_time: Some(seconds(5)), ..Script::default() }, 0, Some((10, 40))), "exit0@10");
    }
}
