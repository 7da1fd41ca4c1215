//! Brings one ThirdPartyService up to date.

mod apply;
mod decide;
mod idle;

use std::collections::BTreeSet;

use nodekeep_api::{EndpointState, EndpointStatus, Finding, Reason, ThirdPartyServiceStatus};
use nodekeep_client::{Error, Event, Next, Severity};
use nodekeep_fleet::Key;

use self::decide::Decision;
pub(crate) use self::decide::Report;
use crate::{controller::Controller, publish::Plan, status, world::Resource};

impl Controller {
    pub(crate) async fn reconcile(&self, key: &Key) -> Result<Next, Error> {
        let resource = self.world.lock().resources.get(key).cloned();
        let plan = match &resource {
            Some(resource) if !resource.header.terminating => return self.serve(resource).await,
            // Whoever deletes it has chosen whether its objects go with it.
            Some(_) => self.screen_idle(&mut self.world.lock(), key, |_| true),
            None => {
                let world = &mut self.world.lock();
                Plan::remove(world, key).and(self.screen_idle(world, key, |slice| slice.header.owner.is_none()))
            }
        };
        self.world.lock().workers.stop(key);
        self.apply(key, resource.as_deref(), plan).await?;
        Ok(Next::OnChange)
    }

    async fn serve(&self, resource: &Resource) -> Result<Next, Error> {
        let Decision { plan, mut report, changes_at } = self.decide(&mut self.world.lock(), resource);
        let had_service = plan.first_service.is_none();
        let applied = self.apply(&resource.header.key, Some(resource), plan).await;
        match &applied {
            // What we decided is not published, and the next attempt will see what is.
            Err(error) if error.is_stale() => return applied.map(|()| Next::OnChange),
            Ok(()) | Err(Error::Withheld(_)) => {}
            Err(error) => {
                for entry in
                    report.entries.iter_mut().filter(|entry| !had_service && entry.status == EndpointState::Ready)
                {
                    (entry.status, entry.reason) = (EndpointState::NotReady, "it is not published".into());
                }
                let reason =
                    if matches!(error, Error::Taken(_)) { Reason::ServiceConflict } else { Reason::WriteFailed };
                report.fault.get_or_insert_with(|| reason.because(error.to_string()));
            }
        }
        let (fault, status) = (report.fault.clone(), status::status(resource, report));
        self.shell.writer.set_status(resource, &status).await?;
        self.announce(resource, &status, fault);
        applied.map(|()| Next::at(changes_at))
    }

    fn announce(&self, resource: &Resource, status: &ThirdPartyServiceStatus, fault: Option<Finding>) {
        let publish =
            |severity, reason: &str, note| self.shell.events.publish(Event::about(resource, severity, reason, note));
        if let Some(fault) = fault.filter(|fault| fault.message != resource.status.reason) {
            publish(Severity::Warning, &fault.reason.to_string(), fault.message);
        }
        match (&resource.status.source.error, &status.source.error) {
            (before, Some(error)) if before.as_ref() != Some(error) => {
                publish(Severity::Warning, "SourceError", error.clone())
            }
            (Some(_), None) => publish(Severity::Normal, "SourceRecovered", "The source can be read again".into()),
            _ => {}
        }
        let before: BTreeSet<_> =
            resource.status.endpoints.iter().map(|entry| (&entry.address, entry.status)).collect();
        for EndpointStatus { address, status, reason, .. } in &status.endpoints {
            match status {
                _ if before.contains(&(address, *status)) => {}
                EndpointState::Refused => publish(Severity::Warning, "EndpointRefused", format!("{address}: {reason}")),
                EndpointState::Unhealthy => {
                    publish(Severity::Warning, "EndpointUnhealthy", format!("{address}: {reason}"))
                }
                EndpointState::Ready if before.contains(&(address, EndpointState::Unhealthy)) => {
                    publish(Severity::Normal, "EndpointHealthy", format!("{address} is healthy again"));
                }
                EndpointState::Ready | EndpointState::NotReady => {}
            }
        }
    }
}
