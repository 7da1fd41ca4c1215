//! The garbage collector's loop. Every replica sweeps, so that each can serve the findings, but only the leader
//! deletes.
//!
//! The rules and guards are in [`nodekeep_policy::garbage`]. This module supplies their inputs and makes the deletes.

mod delete;
mod stored_budget;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use nodekeep_client::Wire;
use nodekeep_fleet::wire;
use nodekeep_policy::garbage::{ExternalTasks, Finding, GcConfig, GcHistory, GcSnapshot, GuardCode, Rule};
use nodekeep_runtime::ControllerContext;
use nodekeep_state::LedgerClient;
use prometheus::{IntCounterVec, IntGauge, Opts};
use tokio::time::{Instant, MissedTickBehavior, interval};

use self::stored_budget::StoredBudget;
use crate::Inventory;

const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// A sweep stops deleting after this long, so that it never acts on old findings.
const MAX_DELETE_TIME: Duration = Duration::from_secs(5);
/// A sweep also stops after this many deletes, so that each delete still gets its Event.
const MAX_DELETES_PER_SWEEP: usize = 100;

pub(crate) struct Collector {
    context: ControllerContext,
    inventory: Arc<Inventory>,
    config: GcConfig,
    /// The connection to the ledger, if `gc.ledger` is set.
    ledger: Option<LedgerConnection>,
    tasks: ExternalTasks,
    history: GcHistory,
    deleted: IntCounterVec,
}

struct LedgerConnection {
    client: LedgerClient,
    is_up: IntGauge,
}

impl Collector {
    pub(crate) fn new(
        context: &ControllerContext,
        inventory: &Arc<Inventory>,
        config: GcConfig,
    ) -> anyhow::Result<Self> {
        let registry = context.cluster.registry();
        let deleted =
            Opts::new("nodekeep_garbage_deleted_total", "The number of nodes and pods that were deleted as garbage.");
        let deleted = IntCounterVec::new(deleted, &["rule"])?;
        registry.register(Box::new(deleted.clone()))?;
        for rule in Rule::ALL.into_iter().filter(|rule| *rule != Rule::LostTask) {
            deleted.with_label_values(&[rule.to_string()]);
        }
        let mut ledger = None;
        if let Some(source) = &config.ledger {
            let help = "The value is 1 if the ledger's latest reply could be used, and 0 otherwise.";
            let is_up = IntGauge::new("nodekeep_ledger_up", help)?;
            registry.register(Box::new(is_up.clone()))?;
            ledger = Some(LedgerConnection { client: LedgerClient::new(source)?, is_up });
        }
        Ok(Self {
            context: context.clone(),
            inventory: Arc::clone(inventory),
            config,
            ledger,
            tasks: ExternalTasks::default(),
            history: GcHistory::default(),
            deleted,
        })
    }

    /// Sweeps at every interval once the caches have synced, and never returns.
    pub(crate) async fn run(mut self) {
        let health = self.inventory.health.clone();
        health.first_sync().await;
        let mut ticks = interval(SWEEP_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_sweep = Instant::now();
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                // The caches or the clock have become unreliable. The next sweep would miss that if they recovered
                // first.
                () = health.until_in_doubt(), if health.doubt().is_none() => {
                    self.history.restart_all_quarantines();
                    continue;
                }
            }
            // A long gap means that this process was frozen or starved of CPU, and observed nothing during that time.
            if last_sweep.elapsed() > 3 * SWEEP_INTERVAL {
                self.history.restart_all_quarantines();
            }
            last_sweep = Instant::now();
            self.sweep().await;
        }
    }

    async fn sweep(&mut self) {
        self.refresh_tasks().await;
        let mut findings = self.find_garbage();
        let stored = self.block_excess(&mut findings).await;
        let findings: Arc<[Finding]> = findings.into();
        self.inventory.garbage.send_replace(Some(Arc::clone(&findings)));
        if let Some(stored) = stored
            && self.context.leadership.is_leader()
        {
            self.delete_unblocked(&findings, stored).await;
        }
    }

    async fn delete_unblocked(&mut self, findings: &[Finding], mut stored: StoredBudget) {
        let started = Instant::now();
        let unblocked = findings.iter().filter(|finding| finding.blocked_by.is_empty());
        for finding in unblocked.take(MAX_DELETES_PER_SWEEP) {
            if started.elapsed() >= MAX_DELETE_TIME {
                return;
            }
            let outcome = self.delete(finding, &mut stored).await;
            // An object that survives the delete goes back into quarantine, so that it cannot use up the delete budget.
            self.history.restart_quarantine(finding);
            match outcome {
                Ok(()) => {}
                Err(error) if error.is_stale() => {
                    tracing::info!(object = %finding.key, "the garbage was not deleted: {error}");
                }
                Err(error) => tracing::warn!(object = %finding.key, "the garbage could not be deleted: {error}"),
            }
        }
    }

    /// Fetches the ledger's tasks. The ledger's error is logged only when it changes.
    async fn refresh_tasks(&mut self) {
        let Some(LedgerConnection { client, is_up }) = &self.ledger else { return };
        let previous_error = self.tasks.error().map(str::to_owned);
        client.refresh(&mut self.tasks).await;
        let error = self.tasks.error();
        is_up.set(error.is_none().into());
        if error == previous_error.as_deref() {
            return;
        }
        match error {
            Some(error) => tracing::warn!("the ledger cannot be used, so no pod is deleted because of it: {error}"),
            None => tracing::info!("the ledger can be used again"),
        }
    }

    fn find_garbage(&mut self) -> Vec<Finding> {
        let cache = self.inventory.cache.read();
        let health = &self.inventory.health;
        let doubt = health.doubt();
        let snapshot = GcSnapshot {
            config: &self.config,
            fleet: &cache.fleet,
            heartbeats: if health.is_synced(&wire::Lease::kind().name) { Some(&cache.heartbeats) } else { None },
            jobs: if health.is_synced(&wire::Job::kind().name) { Some(&cache.jobs) } else { None },
            ledger: &self.tasks,
            doubt: doubt.as_deref(),
            now: Timestamp::now(),
        };
        snapshot.find_garbage(Some(&mut self.history))
    }

    /// Blocks the findings that exceed the hourly delete budget, and returns that budget.
    ///
    /// It returns `None` if the budget cannot be read, which blocks every finding. If every finding is blocked already,
    /// it returns `None` without reading the budget, so that an idle collector sends no request.
    async fn block_excess(&self, findings: &mut [Finding]) -> Option<StoredBudget> {
        if findings.iter().all(|finding| !finding.blocked_by.is_empty()) {
            return None;
        }
        match StoredBudget::read(&self.context).await {
            Ok(stored) => {
                stored.budget.block_excess(&self.config, findings, Timestamp::now());
                Some(stored)
            }
            Err(why) => {
                for finding in findings.iter_mut().filter(|finding| finding.blocked_by.is_empty()) {
                    finding.blocked_by.push(GuardCode::Budget.because(&why));
                }
                None
            }
        }
    }
}
