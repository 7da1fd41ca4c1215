//! Brings one ThirdPartyService up to date.

use nodekeep_api::{EndpointState, Reason};
use nodekeep_client::{Error, Event, Next};
use nodekeep_fleet::Key;

use crate::{
    cache::Resource,
    controller::Controller,
    decision::decide::Decision,
    publish::{Plan, events, status},
};

impl Controller {
    pub(crate) async fn reconcile(&self, key: &Key) -> Result<Next, Error> {
        let resource = self.cache.lock().resources.get(key).cloned();
        let plan = match &resource {
            Some(resource) if !resource.header.terminating => return self.serve(resource).await,
            // Whoever deletes it has chosen whether its objects go with it.
            Some(_) => self.screen_idle(&mut self.cache.lock(), key, |_| true),
            None => {
                let cache = &mut self.cache.lock();
                Plan::remove(cache, key).and(self.screen_idle(cache, key, |slice| slice.header.owner.is_none()))
            }
        };
        self.cache.lock().workers.stop(key);
        self.apply(key, resource.as_deref(), plan).await?;
        Ok(Next::OnChange)
    }

    async fn serve(&self, resource: &Resource) -> Result<Next, Error> {
        let Decision { plan, mut report, changes_at } = self.decide(&mut self.cache.lock(), resource);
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
        let (fault, failing_endpoints) = (report.fault.clone(), events::failing_endpoints(&report.entries));
        let told = self.cache.lock().workers.told(&resource.header.key);
        let events = events::since(
            &told.unwrap_or_else(|| events::failing_endpoints(&resource.status.endpoints)),
            &report.entries,
        );
        if let Some(error) = &resource.status_error {
            // A later version may have written the status, so it is kept. The slices are published all the same.
            tracing::warn!(%error, "the status of ThirdPartyService {} cannot be read, and is not updated", resource.header.key);
            return applied.map(|()| Next::at(changes_at));
        }
        let status = status::status(resource, report);
        self.shell.writer.set_status(resource, &status).await?;
        self.cache.lock().workers.tell(&resource.header.key, failing_endpoints);
        for (severity, reason, note) in events::of_the_whole(&resource.status, &status, fault).into_iter().chain(events)
        {
            self.shell.events.publish(Event::about(resource, severity, reason, note));
        }
        applied.map(|()| Next::at(changes_at))
    }
}
