//! The providers that reach real machines, behind one trait.

mod aws;
mod cluster_api;
mod gate;
mod inspection;
mod job;
mod node_leases;
mod replace_first;

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use nodekeep_api::{DueReason, Machine, Provider, ProviderType};
use nodekeep_aws::Aws;
use nodekeep_client::{Cluster, Error, Writer};
use nodekeep_fleet::Text;
use nodekeep_policy::disruption::{NodeReport, Operation, OperationStatus, ProviderReply, ProviderRequest};
use nodekeep_runtime::ControllerContext;
use parking_lot::Mutex;

use self::{
    aws::AwsProvider,
    cluster_api::{ClusterApiProvider, ManagementCluster},
    job::{JobProvider, JobRunner},
};

/// The result of a call to a provider. The future is boxed so that the trait can be used as `dyn`.
type Answer<'a, T> = LocalBoxFuture<'a, Result<T, ProviderError>>;

/// Something that can terminate and add machines.
///
/// `replace`, `remove` and `add` are called again and again with the same request, also after a crash. Each must begin
/// its operation at most once, and only if `may_begin` is true, and must otherwise say how far the operation has come.
trait MachineProvider {
    /// Checks that the provider can be used for a pool. Returns a report on each node, if the provider gives any.
    fn inspect<'a>(&'a self, pool: &'a PoolToInspect) -> Answer<'a, Option<BTreeMap<Text, NodeReport>>>;

    /// Says why this node must not be drained for this reason, from live reads.
    fn check<'a>(&'a self, machine: &'a Machine, reason: DueReason) -> Answer<'a, Option<String>>;

    /// Terminates the machine, so that another takes its place.
    fn replace<'a>(&'a self, request: &'a ProviderRequest) -> Answer<'a, ProviderReply>;

    /// Terminates the machine, and makes its group one machine smaller.
    fn remove<'a>(&'a self, request: &'a ProviderRequest) -> Answer<'a, ProviderReply>;

    /// Adds a machine like this one. The reply names the new machine, if the provider knows which it is.
    fn add<'a>(&'a self, request: &'a ProviderRequest) -> Answer<'a, ProviderReply>;
}

/// What [`MachineProvider::inspect`] is told about a pool.
struct PoolToInspect {
    /// The pool's machines. The list is empty unless the provider reports on nodes.
    machines: Vec<Machine>,
    /// The nodes among those whose provider ID another Node of the cluster has too, each with the name of that Node.
    shared_provider_ids: Vec<(Text, Text)>,
    /// Whether to check our rights too. That takes a POST, so it is not repeated while the pool is at rest.
    checks_rights: bool,
}

/// Why a call to a provider has no answer.
enum ProviderError {
    /// Someone must correct the provider's settings or rights. The text says how.
    Misconfigured(String),
    /// A read failed, which may pass.
    Read(Error),
    /// A write failed. The text says which, as in "Job a could not be created".
    Write(String, Error),
}

impl From<Error> for ProviderError {
    fn from(error: Error) -> Self {
        Self::Read(error)
    }
}

/// The connections to the providers.
pub(crate) struct Providers {
    context: ControllerContext,
    /// This connection has its own health, so that a right which a provider lacks does not make the process unready.
    cluster: Cluster,
    writer: Writer,
    pub(crate) aws: Aws,
    /// The clusters that hold Machines, by the name of their kubeconfig's Secret. `None` is this cluster.
    management_clusters: Mutex<BTreeMap<Option<String>, Arc<ManagementCluster>>>,
}

impl Providers {
    pub(crate) fn new(context: &ControllerContext, aws: nodekeep_aws::Flags) -> Self {
        let aws = Aws::new(aws, context.leadership.clone());
        let cluster = context.cluster.aside();
        let writer = Writer::new(cluster.clone(), context.leadership.clone());
        Self { context: context.clone(), cluster, writer, aws, management_clusters: Mutex::default() }
    }

    /// The provider that has these settings, or `None` for a type that touches no machine.
    #[deny(clippy::wildcard_enum_match_arm)]
    async fn connect<'a>(
        &'a self,
        settings: &'a Provider,
        policy: &'a str,
    ) -> Result<Option<Box<dyn MachineProvider + 'a>>, ProviderError> {
        Ok(match settings.kind {
            ProviderType::Unset | ProviderType::DrainOnly | ProviderType::DeleteNode => None,
            ProviderType::Job => {
                let missing = || ProviderError::Misconfigured("the policy has no spec.provider.job: add it".into());
                let cron_job = &settings.job.as_ref().ok_or_else(missing)?.cron_job_name;
                Some(Box::new(JobProvider(JobRunner::new(self, cron_job, policy))))
            }
            ProviderType::Aws => {
                let missing = || ProviderError::Misconfigured("the policy has no spec.provider.aws: add it".into());
                Some(Box::new(AwsProvider { aws: &self.aws, settings: settings.aws.as_ref().ok_or_else(missing)? }))
            }
            ProviderType::ClusterApi => Some(Box::new(ClusterApiProvider(self.management_cluster(settings).await?))),
        })
    }

    /// Why the provider would not take this node.
    pub(crate) async fn check(
        &self,
        settings: &Provider,
        machine: &Machine,
        reason: DueReason,
    ) -> Result<Option<String>, Error> {
        self.try_check(settings, machine, reason).await.or_else(|error| match error {
            ProviderError::Misconfigured(advice) => Ok(Some(advice)),
            ProviderError::Read(error) | ProviderError::Write(_, error) => Err(error),
        })
    }

    async fn try_check(
        &self,
        settings: &Provider,
        machine: &Machine,
        reason: DueReason,
    ) -> Result<Option<String>, ProviderError> {
        if let (DueReason::RebootRequired, Some(reboot)) = (reason, &settings.reboot) {
            JobProvider(JobRunner::for_reboots(self, reboot, "")).check(machine, reason).await?;
        }
        match self.connect(settings, "").await? {
            Some(provider) => provider.check(machine, reason).await,
            None => Ok(None),
        }
    }

    pub(crate) async fn call(&self, settings: &Provider, policy: &str, request: &ProviderRequest) -> ProviderReply {
        self.try_call(settings, policy, request).await.unwrap_or_else(ProviderReply::from)
    }

    async fn try_call(
        &self,
        settings: &Provider,
        policy: &str,
        request: &ProviderRequest,
    ) -> Result<ProviderReply, ProviderError> {
        if let (Operation::Reboot, Some(reboot)) = (request.operation, &settings.reboot) {
            return JobRunner::for_reboots(self, reboot, policy).run(request).await;
        }
        let provider = self.connect(settings, policy).await?;
        match (provider, request.operation) {
            (Some(provider), Operation::Replace) => provider.replace(request).await,
            (Some(provider), Operation::Remove) => provider.remove(request).await,
            (Some(provider), Operation::Add) => provider.add(request).await,
            (None, operation) | (_, operation @ (Operation::Gate | Operation::Reboot)) => {
                let why = format!("a provider of type {:?} has no operation {operation:?}", settings.kind);
                Ok(OperationStatus::Refused(why).into())
            }
        }
    }
}

/// After an error, nobody knows whether the operation has begun.
impl From<ProviderError> for ProviderReply {
    fn from(error: ProviderError) -> Self {
        let unanswered = |error| OperationStatus::Unknown(format!("the provider, which could not be asked: {error}"));
        match error {
            ProviderError::Misconfigured(advice) => {
                OperationStatus::Unknown(format!("this to be fixed: {advice}")).into()
            }
            ProviderError::Write(what, error @ Error::Refused(_)) if !error.is_stale() => {
                let status = |message| OperationStatus::Unknown(format!("the provider, but {message}"));
                refused_write(status, &what, &error)
            }
            ProviderError::Read(error) | ProviderError::Write(_, error) => unanswered(error).into(),
        }
    }
}

/// The reply for a write that the API server has refused. `status` is given a sentence that quotes the server.
fn refused_write(status: impl FnOnce(String) -> OperationStatus, what: &str, error: &Error) -> ProviderReply {
    let message = format!("{what}: {:.500}", error.to_string());
    ProviderReply { refusal: Some(message.clone()), ..status(message).into() }
}

fn is_forbidden(error: &Error) -> bool {
    error.is(StatusCode::FORBIDDEN)
}
