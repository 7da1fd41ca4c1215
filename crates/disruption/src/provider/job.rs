//! Runs a Job for each order. Its name follows from the order, so there can be no second.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use nodekeep_api::{DueReason, Machine};
use nodekeep_client::{Error, Kind, Permission};
use nodekeep_fleet::{JobState, Key, KeyRef, wire};
use nodekeep_policy::disruption::{Operation, OperationStatus, ProviderRequest, UNRELIABLE_STATE};
use serde_json::Value;

use super::{Provider, Providers, Unusable, is_forbidden, job_template};

const OFF: &str = "Jobs are switched off: set the chart's providers.job.enabled";

pub(super) struct Jobs<'a> {
    providers: &'a Providers,
    cron_job: Key,
    policy: &'a str,
    deadline_seconds: Option<u64>,
}

impl<'a> Jobs<'a> {
    pub(super) fn new(providers: &'a Providers, cron_job: &str, policy: &'a str) -> Self {
        Self { providers, cron_job: Key::new(&providers.shell.namespace, cron_job), policy, deadline_seconds: None }
    }

    pub(super) fn within(self, seconds: u64) -> Self {
        Self { deadline_seconds: Some(seconds), ..self }
    }

    /// Whole, so that a Job gets every field, also those that are newer than we are.
    pub(super) async fn template(&self) -> Result<Value, Unusable> {
        let key = &self.cron_job;
        let cron_job = match self.providers.cluster.get::<Value>(&Kind::of::<CronJob>(), key.borrowed()).await {
            Err(error) if is_forbidden(&error) => return Err(Unusable::Fault(OFF.into())),
            found => found?.ok_or_else(|| Unusable::Fault(format!("CronJob {key} does not exist")))?,
        };
        if cron_job.pointer("/spec/suspend") != Some(&Value::Bool(true)) {
            return Err(Unusable::Fault(format!("CronJob {key} is not suspended, so it would also run by itself")));
        }
        Ok(cron_job.pointer("/spec/jobTemplate").cloned().unwrap_or_default())
    }

    pub(super) async fn check_rights(&self) -> Result<(), Unusable> {
        let any = KeyRef { namespace: &self.cron_job.namespace, name: "" };
        for verb in ["get", "create"] {
            if !self.providers.cluster.may(&Permission::new(verb, &Kind::of::<Job>(), "", any)).await? {
                return Err(Unusable::Fault(OFF.into()));
            }
        }
        Ok(())
    }

    pub(super) async fn run(&self, order: &ProviderRequest) -> Result<OperationStatus, Error> {
        let (kind, key) = (Kind::of::<Job>(), Key::new(&self.cron_job.namespace, &job_template::name(order)));
        let running = OperationStatus::Running(format!("Job {key} to succeed"));
        if let Some(wire::Job { status, .. }) = self.providers.cluster.get(&kind, key.borrowed()).await? {
            let ending = |kind| status.conditions.iter().find(|condition| condition.kind == kind);
            return Ok(match JobState::from(&status) {
                JobState::Unfinished => running,
                JobState::Complete => {
                    let at = ending("Complete").and_then(|condition| condition.last_transition_time.timestamp());
                    OperationStatus::Done(at.unwrap_or_else(Timestamp::now))
                }
                JobState::Failed => {
                    let reason = ending("Failed").map(|condition| condition.reason.as_str()).unwrap_or_default();
                    OperationStatus::Failed(format!(
                        "Job {key} failed{}{reason:.80}",
                        if reason.is_empty() { "" } else { ": " }
                    ))
                }
            });
        }
        if order.call.begun {
            return Ok(OperationStatus::Failed(format!("Job {key} was deleted before we saw how it ended")));
        }
        if !order.may_begin {
            return Ok(OperationStatus::Idle(UNRELIABLE_STATE.into()));
        }
        let template = match self.template().await {
            Ok(template) => template,
            Err(Unusable::Fault(fault)) => return Ok(OperationStatus::Refused(fault)),
            Err(Unusable::Error(error)) => return Err(error),
        };
        let job = job_template::fill(template, order, self.policy, self.deadline_seconds);
        match self.providers.writer.create(&kind, &key.namespace, &job).await {
            Err(error) if error.is_rejection() => {
                // Backing out would only have the next node drained for the same refusal.
                let is_drained = matches!(order.operation, Operation::Replace | Operation::Remove);
                let progress = if is_drained { OperationStatus::Denied } else { OperationStatus::Refused };
                Ok(progress(format!("Job {key} was refused: {error}")))
            }
            created => created.map(|_| running),
        }
    }
}

impl Provider for Jobs<'_> {
    async fn objection(&self, _: &Machine, _: DueReason) -> Result<Option<String>, Error> {
        match async { self.template().await.and(self.check_rights().await) }.await {
            Ok(()) => Ok(None),
            Err(Unusable::Fault(fault)) => Ok(Some(fault)),
            Err(Unusable::Error(error)) => Err(error),
        }
    }

    async fn replace(&self, order: &ProviderRequest) -> Result<OperationStatus, Error> {
        self.run(order).await
    }

    async fn remove(&self, order: &ProviderRequest) -> Result<OperationStatus, Error> {
        self.run(order).await
    }

    async fn add(&self, order: &ProviderRequest) -> Result<OperationStatus, Error> {
        self.run(order).await
    }
}
