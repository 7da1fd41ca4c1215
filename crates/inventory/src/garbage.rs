//! Sweeps for garbage. Every replica does, so that each can report it; only the leader deletes.

mod delete;
mod ledger;
mod stored_budget;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use nodekeep_client::Wire;
use nodekeep_fleet::wire;
use nodekeep_policy::garbage::{ExternalTasks, Finding, GcConfig, GcHistory, GcSnapshot, GuardCode, Rule};
use nodekeep_runtime::Shell;
use prometheus::{IntCounterVec, IntGauge, Opts};
use tokio::time::{Instant, MissedTickBehavior, interval};

pub use self::ledger::LedgerClient;
pub(crate) use self::ledger::url as ledger_url;
use self::stored_budget::StoredBudget;
use crate::Inventory;

const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// A sweep stops deleting after either, so that what it goes by is fresh and each delete gets its Event.
const MAX_DELETE_TIME: Duration = Duration::from_secs(5);
const MAX_DELETES_PER_SWEEP: usize = 100;

pub(crate) struct Collector {
    shell: Shell,
    inventory: Arc<Inventory>,
    config: GcConfig,
    source: Option<(LedgerClient, IntGauge)>,
    ledger: ExternalTasks,
    history: GcHistory,
    deleted: IntCounterVec,
}

impl Collector {
    pub(crate) fn new(shell: &Shell, inventory: &Arc<Inventory>, config: GcConfig) -> anyhow::Result<Self> {
        let registry = shell.cluster.registry();
        let deleted = Opts::new("nodekeep_garbage_deleted_total", "Nodes and pods that were deleted as garbage.");
        let deleted = IntCounterVec::new(deleted, &["rule"])?;
        registry.register(Box::new(deleted.clone()))?;
        for rule in Rule::ALL.into_iter().filter(|rule| *rule != Rule::LostTask) {
            deleted.with_label_values(&[rule.to_string()]);
        }
        let source = config.ledger.as_ref().map(|source| {
            let is_up = IntGauge::new("nodekeep_ledger_up", "Whether the ledger's latest reply could be used.")?;
            registry.register(Box::new(is_up.clone()))?;
            anyhow::Ok((LedgerClient::new(source)?, is_up))
        });
        let (shell, inventory, source) = (shell.clone(), Arc::clone(inventory), source.transpose()?);
        Ok(Self {
            shell,
            inventory,
            config,
            source,
            ledger: ExternalTasks::default(),
            history: GcHistory::default(),
            deleted,
        })
    }

    pub(crate) async fn run(mut self) {
        let health = self.inventory.health.clone();
        health.first_sync().await;
        let mut ticks = interval(SWEEP_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_sweep = Instant::now();
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                // Also a doubt that has passed by the next sweep.
                () = health.until_in_doubt(), if health.doubt().is_none() => {
                    self.history.restart_all_quarantines();
                    continue;
                }
            }
            // We were frozen or starved, and saw nothing meanwhile.
            if std::mem::replace(&mut last_sweep, Instant::now()).elapsed() > 3 * SWEEP_INTERVAL {
                self.history.restart_all_quarantines();
            }
            self.sweep().await;
        }
    }

    async fn sweep(&mut self) {
        self.refresh_tasks().await;
        let mut findings = self.find_garbage();
        let stored = self.block_excess(&mut findings).await;
        let findings: Arc<[Finding]> = findings.into();
        self.inventory.garbage.send_replace(Some(Arc::clone(&findings)));
        let Some(mut stored) = stored.filter(|_| self.shell.leadership.is_leader()) else { return };

        let started = Instant::now();
        let unblocked = findings.iter().filter(|finding| finding.blocked_by.is_empty());
        for finding in unblocked.take(MAX_DELETES_PER_SWEEP).take_while(|_| started.elapsed() < MAX_DELETE_TIME) {
            let outcome = self.delete(finding, &mut stored).await;
            // Whatever is still there must wait again, so that one stubborn object cannot use up the budget.
            self.history.restart_quarantine(finding);
            match outcome {
                Ok(()) => {}
                Err(error) if error.is_stale() => tracing::info!(object = %finding.key, "not deleted: {error}"),
                Err(error) => tracing::warn!(object = %finding.key, "cannot delete: {error}"),
            }
        }
    }

    async fn refresh_tasks(&mut self) {
        let Some((client, is_up)) = &self.source else { return };
        let before = self.ledger.error().map(str::to_owned);
        client.refresh(&mut self.ledger).await;
        is_up.set(self.ledger.error().is_none().into());
        match self.ledger.error() {
            fault if fault == before.as_deref() => {}
            Some(fault) => tracing::warn!("the ledger cannot be used, so it deletes nothing: {fault}"),
            None => tracing::info!("the ledger can be used again"),
        }
    }

    fn find_garbage(&mut self) -> Vec<Finding> {
        let (cache, health) = (self.inventory.cache.read(), &self.inventory.health);
        let doubt = health.doubt();
        let snapshot = GcSnapshot {
            config: &self.config,
            fleet: &cache.fleet,
            heartbeats: health.is_synced(&wire::Lease::kind().name).then_some(&cache.heartbeats),
            jobs: health.is_synced(&wire::Job::kind().name).then_some(&cache.jobs),
            ledger: &self.ledger,
            doubt: doubt.as_deref(),
            now: Timestamp::now(),
        };
        snapshot.find_garbage(Some(&mut self.history))
    }

    /// Blocks what the hour has no room for. Reads nothing unless something is about to be deleted.
    async fn block_excess(&self, findings: &mut [Finding]) -> Option<StoredBudget> {
        findings.iter().find(|finding| finding.blocked_by.is_empty())?;
        let stored = StoredBudget::read(&self.shell).await;
        match &stored {
            Ok(stored) => stored.budget.block_excess(&self.config, findings, Timestamp::now()),
            Err(why) => {
                let unblocked = findings.iter_mut().filter(|finding| finding.blocked_by.is_empty());
                unblocked.for_each(|finding| finding.blocked_by.push(GuardCode::Budget.because(why)));
            }
        }
        stored.ok()
    }
}
