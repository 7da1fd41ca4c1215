//! The flags of `drain`. Those that `kubectl drain` has too mean the same here, or are refused by name.

use anyhow::{Result, bail};
use clap::{ArgAction, ValueEnum};
use nodekeep_api::{Drain, Duration, LocalData, ReplaceFirst};
use nodekeep_fleet::Selector;
use nodekeep_policy::disruption::manual::BarePods;

use crate::dry_run::DryRun;

/// `--timeout 0s` means no limit, as in kubectl, and is carried out as this.
const NO_LIMIT: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// The names of the nodes to drain. All are cordoned first, and then drained one after another
    #[arg(value_name = "NODE", required_unless_present = "selector", value_parser = crate::control::node_name)]
    pub(super) nodes: Vec<String>,

    /// Drain the nodes that match this label selector
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "nodes", value_parser = crate::control::selector)]
    pub(super) selector: Option<Selector>,

    /// Leave this text in the annotation nodekeep.dev/drain-reason of each drained node
    #[arg(long, value_name = "TEXT")]
    pub(super) reason: Option<String>,

    /// Back out if a node is not drained, with its workloads Ready again, after this long. 0s means no limit
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    timeout: Duration,

    #[command(flatten)]
    pub(super) dry_run: DryRun,

    /// Start a Deployment's new pod before its last Ready pod is evicted
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    pub(super) replace_first: bool,

    /// Refuse if a pod would fit on no other node. With false, the drain does not wait for workloads to be Ready
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    check_room: bool,

    /// Refuse if a PodDisruptionBudget allows no eviction. Set it to false for an operator that lifts its budget once
    /// the node is cordoned. Evictions always respect budgets
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    check_pdbs: bool,

    /// Evict pods that no controller would recreate
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    force: bool,

    /// Evict pods that have an emptyDir volume on disk, whose data is then lost
    #[arg(long, alias = "delete-local-data", value_name = "BOOL", default_value = "false", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    delete_emptydir_data: bool,

    /// Evict pods that keep data on the node in this way. With LocalVolume, the drain does not wait for workloads to be
    /// Ready
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    allow_local_data: Vec<KeptOnNode>,

    /// Leave the pods of DaemonSets on the node. This command always does
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    ignore_daemonsets: Option<bool>,

    #[arg(long, hide = true, allow_negative_numbers = true)]
    grace_period: Option<i64>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    disable_eviction: Option<bool>,
    #[arg(long, hide = true)]
    pod_selector: Option<String>,
    #[arg(long, hide = true)]
    skip_wait_for_delete_timeout: Option<i64>,
    #[arg(long, hide = true)]
    chunk_size: Option<i64>,
    #[arg(long, hide = true)]
    request_timeout: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "PascalCase")]
enum KeptOnNode {
    HostPath,
    LocalVolume,
}

impl Flags {
    pub(super) fn refuse_unsupported(&self) -> Result<()> {
        let refusals = [
            (self.grace_period.is_some_and(|it| it >= 0), "--grace-period", "each pod gets its own grace period"),
            (self.disable_eviction == Some(true), "--disable-eviction", "PodDisruptionBudgets are always respected"),
            (self.pod_selector.is_some(), "--pod-selector", "a node is drained of all its workloads"),
            (
                self.skip_wait_for_delete_timeout.is_some_and(|it| it > 0),
                "--skip-wait-for-delete-timeout",
                "every pod is awaited",
            ),
            (self.chunk_size.is_some(), "--chunk-size", "lists are read as a stream"),
            (self.request_timeout.is_some(), "--request-timeout", "each request has a fixed timeout"),
            (self.ignore_daemonsets == Some(false), "--ignore-daemonsets=false", "DaemonSet pods always stay"),
        ];
        if let Some((_, flag, why)) = refusals.into_iter().find(|(is_given, ..)| *is_given) {
            bail!("{flag} is not supported, because {why}: remove it, or use `kubectl drain`");
        }
        self.dry_run.is_on().map(drop)
    }

    pub(super) fn timeout(&self) -> Duration {
        if self.timeout.get().is_zero() { NO_LIMIT } else { self.timeout.min(NO_LIMIT) }
    }

    pub(super) fn bare_pods(&self) -> BarePods {
        if self.force { BarePods::Evict } else { BarePods::Block }
    }

    pub(super) fn settings(&self) -> Drain {
        let kept = self.allow_local_data.iter().map(|kind| match kind {
            KeptOnNode::HostPath => LocalData::HostPath,
            KeptOnNode::LocalVolume => LocalData::LocalVolume,
        });
        Drain {
            require_fit: self.check_room,
            check_pdbs_first: self.check_pdbs,
            allow_local_data: kept.chain(self.delete_emptydir_data.then_some(LocalData::EmptyDir)).collect(),
            timeout: self.timeout(),
            replace_first: self.replace_first.then(ReplaceFirst::default),
            ..Drain::default()
        }
    }
}
