//! `spec.pace`, checked: what the time and the size of a pool allow.

use jiff::{SignedDuration, Timestamp};
use nodekeep_api::{self as api, BlockerCode, DueReason, Finding, Freeze, NodeCount, Rate, Reason};
use nodekeep_fleet::check_label_key;

use crate::disruption::{
    CurrentBlocker,
    spec::schedule::{SOME_YEAR, Schedule},
};

/// Enough to cross a week by the minute.
const MAX_HOPS: usize = 11_000;

pub(crate) struct Pace {
    budgets: Vec<Budget>,
    windows: Vec<Schedule>,
    freezes: Vec<Freeze>,
    pub(crate) rate: Option<Rate>,
    pub(crate) domain_label: Option<String>,
    pub(crate) min_nodes: usize,
    /// A warning, if the budgets leave a gap.
    pub(crate) unlimited: Option<Finding>,
}

struct Budget {
    nodes: NodeCount,
    reasons: Vec<DueReason>,
    schedule: Option<Schedule>,
}

impl Budget {
    fn new(budget: &api::Budget) -> Result<Self, String> {
        let schedule = match (&budget.schedule, budget.duration, budget.time_zone.as_deref()) {
            (Some(cron), Some(length), zone) => Some(Schedule::new(cron, length, zone)?),
            (None, None, None) => None,
            (Some(_), None, _) => return Err("duration: a schedule needs one".into()),
            (None, ..) => return Err("schedule: a duration or a timeZone needs one".into()),
        };
        match budget.reasons.clone().unwrap_or(DueReason::ALL.into()) {
            reasons if reasons.is_empty() => Err("reasons: name some, or leave it out to limit all".into()),
            reasons => Ok(Self { nodes: budget.nodes, reasons, schedule }),
        }
    }
}

impl Pace {
    /// A fault is the obstacle that every node of the pool then has.
    pub(crate) fn new(pace: &api::Pace) -> Result<Self, CurrentBlocker> {
        fn each<T, U>(
            field: &str,
            code: BlockerCode,
            entries: &[T],
            check: impl Fn(&T) -> Result<U, String>,
        ) -> Result<Vec<U>, CurrentBlocker> {
            let named = |(index, entry)| {
                check(entry).map_err(|fault| CurrentBlocker::new(code, format!("spec.pace.{field}[{index}].{fault}")))
            };
            entries.iter().enumerate().map(named).collect()
        }
        if let Some(Err(fault)) = pace.one_domain_at_a_time.as_deref().map(check_label_key) {
            return Err(CurrentBlocker::new(BlockerCode::OtherDomain, format!("spec.pace.oneDomainAtATime: {fault}")));
        }
        if pace.rate.is_some_and(|rate| !(1..=Rate::MAX_NODES).contains(&rate.nodes) || rate.per.get().is_zero()) {
            let fault = format!("spec.pace.rate: write 1 to {} nodes, per a duration above zero", Rate::MAX_NODES);
            return Err(CurrentBlocker::new(BlockerCode::Rate, fault));
        }
        let mut pace = Self {
            budgets: each("budgets", BlockerCode::Budget, &pace.budgets, Budget::new)?,
            windows: each("windows", BlockerCode::OutsideWindow, &pace.windows, |window| {
                Schedule::new(&window.schedule, window.duration, window.time_zone.as_deref())
            })?,
            freezes: each("freezes", BlockerCode::Freeze, &pace.freezes, |freeze| {
                (freeze.from < freeze.until).then_some(*freeze).ok_or("until: it must be after from".into())
            })?,
            rate: pace.rate,
            domain_label: pace.one_domain_at_a_time.clone(),
            min_nodes: pace.min_nodes,
            unlimited: None,
        };
        pace.unlimited = pace.gaps();
        Ok(pace)
    }

    /// How many of `total` nodes may be busy when one starts for `reason`, and the index of the budget that says so.
    pub(crate) fn limit(&self, reason: DueReason, total: usize, now: Timestamp) -> Option<(usize, usize)> {
        let applies = |(_, budget): &(usize, &Budget)| {
            budget.reasons.contains(&reason)
                && budget.schedule.as_ref().is_none_or(|schedule| schedule.open_until(now).is_some())
        };
        self.budgets.iter().enumerate().filter(applies).map(|(index, budget)| (budget.nodes.of(total), index)).min()
    }

    /// Why nothing may start or be evicted at `now`.
    pub(crate) fn closures(&self, now: Timestamp) -> Vec<CurrentBlocker> {
        let frozen = self.frozen_until(now).map(|until| (BlockerCode::Freeze, format!("a freeze lasts until {until}")));
        let shut =
            self.shut_until(now).map(|next| (BlockerCode::OutsideWindow, format!("the next window opens at {next}")));
        frozen.into_iter().chain(shut).map(|(code, message)| CurrentBlocker::new(code, message)).collect()
    }

    /// The first time from `now` on that is in a window and in no freeze. `None` if there are neither.
    pub(crate) fn opens_at(&self, now: Timestamp) -> Option<Timestamp> {
        let later = |time: &Timestamp| self.frozen_until(*time).or_else(|| self.shut_until(*time));
        let hops = std::iter::successors(Some(now), later).take(MAX_HOPS);
        hops.last().filter(|_| !(self.windows.is_empty() && self.freezes.is_empty()))
    }

    /// If the rate allows no start after these, when it will.
    pub(crate) fn rate_spent_until(&self, starts: &[Timestamp], now: Timestamp) -> Option<Timestamp> {
        let rate = self.rate?;
        Some(rate.per.after(*starts.get(starts.len().checked_sub(rate.nodes)?)?)).filter(|free| *free > now)
    }

    /// When time alone may next change what it allows.
    pub(crate) fn changes_at(&self, now: Timestamp) -> Option<Timestamp> {
        let schedules = self.budgets.iter().filter_map(|budget| budget.schedule.as_ref()).chain(&self.windows);
        let freezes = self.freezes.iter().flat_map(|freeze| [freeze.from, freeze.until]);
        schedules.filter_map(|schedule| schedule.changes_at(now)).chain(freezes).filter(|at| *at > now).min()
    }

    fn frozen_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.freezes.iter().filter(|freeze| (freeze.from..freeze.until).contains(&now)).map(|freeze| freeze.until).max()
    }

    fn shut_until(&self, now: Timestamp) -> Option<Timestamp> {
        let is_shut = !self.windows.is_empty() && self.windows.iter().all(|window| window.open_until(now).is_none());
        is_shut
            .then(|| self.windows.iter().filter_map(|window| window.next_opening(now)).min().unwrap_or(Timestamp::MAX))
    }

    fn gaps(&self) -> Option<Finding> {
        let gap = |reason| {
            let budgets: Vec<_> = self.budgets.iter().filter(|budget| budget.reasons.contains(&reason)).collect();
            let schedules: Vec<_> = budgets.iter().map(|budget| budget.schedule.as_ref()).collect::<Option<_>>()?;
            let when = if schedules.is_empty() { "at any time" } else { "at some hours" };
            self.has_time_outside(&schedules).then(|| format!("{reason:?} {when}"))
        };
        let gaps: Vec<_> = DueReason::ALL.into_iter().filter_map(gap).collect();
        let advice = "add a budget with no schedule and no reasons";
        (!gaps.is_empty()).then(|| Reason::NoBudget.because(format!("nothing limits {}: {advice}", gaps.join(", "))))
    }

    /// Whether a year holds a time, within the windows, at which none of `schedules` is open.
    fn has_time_outside(&self, schedules: &[&Schedule]) -> bool {
        let (mut time, end) = (SOME_YEAR, SOME_YEAR + SignedDuration::from_hours(366 * 24));
        for _ in 0..MAX_HOPS / schedules.len().max(1) {
            let covered_until = schedules.iter().filter_map(|schedule| schedule.open_until(time)).max();
            match covered_until.or_else(|| self.shut_until(time)) {
                None => return true,
                Some(later) if later > end => break,
                Some(later) => time = later,
            }
        }
        false
    }
}
