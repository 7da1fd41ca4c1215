//! Reconciles one ThirdPartyService: plans its writes, sends them, and then updates its status and records Events.

use jiff::Timestamp;
use nodekeep_api::{EndpointState, Reason};
use nodekeep_client::{Error, Event, Next};
use nodekeep_fleet::Key;

use super::{
    apply::apply,
    stages::{Planned, plan_deleted, plan_live},
    state::Controller,
};
use crate::{
    cache::resource::Resource,
    decision::report::Report,
    publish::{
        events::{self, EventDetails},
        status::status,
    },
};

pub(super) async fn reconcile(controller: &Controller, key: &Key) -> Result<Next, Error> {
    let resource = controller.cache.lock().resources.get(key).cloned();
    if let Some(resource) = &resource
        && !resource.header.terminating
    {
        return reconcile_live(controller, resource).await;
    }
    let plan = plan_deleted(controller, key, resource.is_some());
    apply(controller, key, resource.as_deref(), plan).await?;
    Ok(Next::OnChange)
}

async fn reconcile_live(controller: &Controller, resource: &Resource) -> Result<Next, Error> {
    let Planned { plan, mut report, changes_at } = plan_live(controller, resource);
    let had_service = plan.first_service.is_none();
    let applied = apply(controller, &resource.header.key, Some(resource), plan).await;
    match applied {
        // The cache was stale, so the report may be wrong. The retry writes the status.
        Err(error) if error.is_stale() => return Err(error),
        Ok(()) | Err(Error::Withheld(_)) => {}
        Err(ref error) => add_write_error(&mut report, error, had_service),
    }
    update_status(controller, resource, report).await?;
    applied?;
    Ok(Next::at(changes_at))
}

fn add_write_error(report: &mut Report, error: &Error, had_service: bool) {
    if !had_service {
        for entry in report.entries.iter_mut().filter(|entry| entry.status == EndpointState::Ready) {
            entry.status = EndpointState::NotReady;
            entry.reason = "the endpoint is not published, because a write failed".into();
        }
    }
    let reason = if matches!(error, Error::Taken(_)) { Reason::ServiceConflict } else { Reason::WriteFailed };
    report.error.get_or_insert_with(|| reason.because(error.to_string()));
}

/// Writes the status, and then records an Event for each change.
async fn update_status(controller: &Controller, resource: &Resource, report: Report) -> Result<(), Error> {
    let key = &resource.header.key;
    if let Some(error) = &resource.status_error {
        // A later version of the controller may have written the status, so it must not be overwritten.
        tracing::warn!(%error, "the status of ThirdPartyService {key} cannot be read, and is not updated");
        return Ok(());
    }
    let reported = controller.workers.lock().reported_failures(key);
    let reported = reported.unwrap_or_else(|| events::failing_endpoints(&resource.status.endpoints));
    let endpoint_events = events::about_endpoints(&reported, &report.entries);
    let failing = events::failing_endpoints(&report.entries);
    let error = report.error.clone();

    let status = status(resource, report, Timestamp::now());
    controller.shell.writer.set_status(resource, &status).await?;
    controller.workers.lock().set_reported_failures(key, failing);
    let resource_events = events::about_resource(&resource.status, &status, error);
    for EventDetails { severity, reason, note } in resource_events.into_iter().chain(endpoint_events) {
        controller.shell.events.publish(Event::about(resource, severity, reason, note));
    }
    Ok(())
}
