//! The providers that reach real machines.

mod cluster_api;
mod inspection;
mod job;
mod job_template;
mod management;

use std::{collections::BTreeMap, sync::Arc};

use http::StatusCode;
use nodekeep_api::{DueReason, Machine, Provider as Settings, ProviderType};
use nodekeep_client::{Cluster, Error, Writer};
use nodekeep_policy::disruption::{Operation, OperationStatus, ProviderRequest};
use nodekeep_runtime::Shell;
use parking_lot::Mutex;

use self::{job::Jobs, management::Management};

/// Each operation begins what it is asked at most once, through any crash, and says how far that has come.
trait Provider {
    /// Why a node must not be drained for it, as things are now.
    async fn objection(&self, machine: &Machine, reason: DueReason) -> Result<Option<String>, Error>;

    /// Ends the machine, so that another takes its place.
    async fn replace(&self, order: &ProviderRequest) -> Result<OperationStatus, Error>;

    /// Ends the machine for good.
    async fn remove(&self, order: &ProviderRequest) -> Result<OperationStatus, Error>;

    /// Adds a machine like this one, ahead of its going.
    async fn add(&self, order: &ProviderRequest) -> Result<OperationStatus, Error>;
}

/// The ways to the providers. A right that one of them lacks turns that one off, and leaves the process ready.
pub(crate) struct Providers {
    shell: Shell,
    cluster: Cluster,
    writer: Writer,
    /// By the name of the kubeconfig's Secret. `None` is this cluster.
    managements: Mutex<BTreeMap<Option<String>, Arc<Management>>>,
}

/// Why a provider cannot be used.
enum Unusable {
    /// Someone must mend this.
    Fault(String),
    /// This may pass.
    Error(Error),
}

impl From<Error> for Unusable {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Providers {
    pub(crate) fn new(shell: &Shell) -> Self {
        let cluster = shell.cluster.aside();
        let writer = Writer::new(cluster.clone(), shell.leadership.clone());
        Self { shell: shell.clone(), cluster, writer, managements: Mutex::default() }
    }

    pub(crate) async fn objection(
        &self,
        settings: &Settings,
        machine: &Machine,
        reason: DueReason,
    ) -> Result<Option<String>, Error> {
        match (settings.jobs(), settings.kind) {
            (Some(job), _) => Jobs::new(self, &job.cron_job_name, "").objection(machine, reason).await,
            (None, ProviderType::ClusterApi) => match self.management(settings).await {
                Ok(management) => management.objection(machine, reason).await,
                Err(Unusable::Fault(fault)) => Ok(Some(fault)),
                Err(Unusable::Error(error)) => Err(error),
            },
            (None, _) => Ok(None),
        }
    }

    pub(crate) async fn carry_out(
        &self,
        settings: &Settings,
        policy: &str,
        order: &ProviderRequest,
    ) -> OperationStatus {
        let order =
            &ProviderRequest { may_begin: order.may_begin && self.shell.writer.check_doubt().is_ok(), ..order.clone() };
        let progress = match settings.jobs() {
            Some(job) => dispatch(&Jobs::new(self, &job.cron_job_name, policy), order).await,
            None => match self.management(settings).await {
                Ok(management) => dispatch(&*management, order).await,
                Err(Unusable::Fault(fault)) => Ok(OperationStatus::Unknown(format!("this to be mended: {fault}"))),
                Err(Unusable::Error(error)) => Err(error),
            },
        };
        progress.unwrap_or_else(|error| unknown(&error))
    }

    /// A Job that takes longer than `timeout_seconds` is ended.
    pub(crate) async fn run_gate(
        &self,
        cron_job: &str,
        policy: &str,
        order: &ProviderRequest,
        timeout_seconds: u64,
    ) -> OperationStatus {
        let jobs = Jobs::new(self, cron_job, policy).within(timeout_seconds);
        jobs.run(order).await.unwrap_or_else(|error| unknown(&error))
    }
}

fn unknown(error: &Error) -> OperationStatus {
    OperationStatus::Unknown(format!("the provider, which could not be asked: {error}"))
}

async fn dispatch(provider: &impl Provider, order: &ProviderRequest) -> Result<OperationStatus, Error> {
    match order.operation {
        Operation::Replace => provider.replace(order).await,
        Operation::Remove => provider.remove(order).await,
        Operation::Add => provider.add(order).await,
        Operation::Gate => Ok(OperationStatus::Refused("a gate is no provider".into())),
    }
}

fn is_forbidden(error: &Error) -> bool {
    error.is(StatusCode::FORBIDDEN)
}
