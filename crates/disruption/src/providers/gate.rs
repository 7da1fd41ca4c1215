//! Runs the Jobs of a policy's gate. A gate is not a provider: it only shares the Job provider's way of running a Job.

use nodekeep_api::{Duration, Gate};
use nodekeep_policy::disruption::{OperationStatus, ProviderReply, ProviderRequest};

use super::{Providers, job::JobRunner};

impl Providers {
    /// Starts or follows the Job of one run. The Job is ended if it takes longer than `timeout`.
    pub(crate) async fn run_gate(
        &self,
        gate: &Gate,
        policy: &str,
        run: &ProviderRequest,
        timeout: Duration,
    ) -> OperationStatus {
        let runner = JobRunner::new(self, &gate.cron_job_name, policy).with_deadline(timeout.get().as_secs());
        runner.run(run).await.unwrap_or_else(ProviderReply::from).status
    }
}
