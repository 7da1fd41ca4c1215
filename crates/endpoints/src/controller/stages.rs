//! Runs the four stages for one resource: source, probes, decision and publishing.
//!
//! This file does everything with a side effect that a decision needs. It reads the clock, subscribes to sources and
//! probes, and stores what the next decision must remember. It sends no request to the API server.

use jiff::Timestamp;
use nodekeep_api::{EndpointState, Failback};
use nodekeep_fleet::Key;

use super::{
    state::Controller,
    worker::{WorkerHandle, Workers},
};
use crate::{
    cache::resource::Resource,
    decision::{
        decide::{DecisionInput, decide, decide_inactive},
        idle::IdleSlices,
        last_known::LastKnownServers,
        outcome::{Action, Decision},
        published_readiness::PublishedReadiness,
        report::Report,
        screening::screen,
        snapshot::Snapshot,
        spec::CheckedSpec,
    },
    guard::why_ranges_are_incomplete,
    publish::plan::Plan,
};

/// The output of the stages for one resource.
pub(super) struct Planned {
    pub(super) plan: Plan,
    pub(super) report: Report,
    /// The time at which the resource must be reconciled again, even if nothing changes.
    pub(super) changes_at: Option<Timestamp>,
    /// Whether the plan gives traffic to an address that may be held, unless the cached status is current.
    pub(super) relies_on_holds: bool,
}

/// Plans the writes for a resource that exists and is not being deleted.
pub(super) fn plan_live(controller: &Controller, resource: &Resource) -> Planned {
    let key = &resource.header.key;
    with_snapshot(controller, |snapshot, workers| {
        let mut idle = IdleSlices::orphans(snapshot, key, Some(resource));
        let mut planned = match CheckedSpec::new(snapshot.cache, resource) {
            Ok(checked) => {
                let restore = || LastKnownServers::restore(snapshot.cache, resource);
                let handle = workers.get_or_start(&resource.header, &controller.queue, restore);
                run_stages(controller, snapshot, handle, resource, &checked)
            }
            Err(inactive) => {
                workers.stop(key);
                let Decision { action, report } = decide_inactive(resource, inactive);
                if matches!(action, Action::LeaveUnchanged) {
                    idle = IdleSlices::all(snapshot, key);
                } else {
                    controller.enqueue_each(workers.shared.capacity.release(key));
                }
                let plan = Plan::new(snapshot.cache, resource, &action);
                Planned { plan, report, changes_at: None, relies_on_holds: false }
            }
        };
        workers.set_idle_addresses(key, &idle.addresses);
        planned.plan.delete_denied(snapshot.cache, &idle);
        planned
    })
}

/// Plans the writes for a resource that is being deleted or, if `still_exists` is false, is already gone.
pub(super) fn plan_deleted(controller: &Controller, key: &Key, still_exists: bool) -> Plan {
    with_snapshot(controller, |snapshot, workers| {
        workers.stop(key);
        let (mut plan, idle) = if still_exists {
            // The propagation policy of the deletion decides whether the resource's objects are deleted with it.
            (Plan::default(), IdleSlices::all(snapshot, key))
        } else {
            controller.enqueue_each(workers.shared.capacity.release(key));
            (Plan::delete_owned(snapshot.cache, key), IdleSlices::orphans(snapshot, key, None))
        };
        workers.set_idle_addresses(key, &idle.addresses);
        plan.delete_denied(snapshot.cache, &idle);
        plan
    })
}

/// Calls `run` with the locks held, so that no watch changes the cache or the guard in the middle of a decision.
fn with_snapshot<T>(controller: &Controller, run: impl FnOnce(&Snapshot<'_>, &mut Workers) -> T) -> T {
    let cache = controller.cache.lock();
    let mut workers = controller.workers.lock();
    let guard = controller.context.guard.lock();
    let snapshot = Snapshot {
        cache: &cache,
        guard: &guard,
        why_ranges_are_incomplete: why_ranges_are_incomplete(controller.shell.cluster.health()),
        now: Timestamp::now(),
    };
    run(&snapshot, &mut workers)
}

fn run_stages(
    controller: &Controller,
    snapshot: &Snapshot<'_>,
    mut handle: WorkerHandle<'_>,
    resource: &Resource,
    checked: &CheckedSpec<'_>,
) -> Planned {
    let key = &resource.header.key;

    // Stage 1: read the source.
    let source = handle.set_source(checked.query.as_ref().ok(), &controller.context);
    let last_known = handle.worker.last_known.next(checked, &source, snapshot.now);

    // Stage 2: probe the backends that the address policy allows.
    let published = PublishedReadiness::read(snapshot.cache, resource);
    let capacity = &mut handle.shared.capacity;
    let screened = screen(snapshot, checked, &last_known, &published, |wanted| capacity.allowance(key, wanted));
    controller.enqueue_each(capacity.grant(key, &screened.allowance));
    handle.set_listed_addresses(screened.backends().map(|backend| backend.socket.ip()));
    let check = checked.check.as_ref().ok().and_then(Option::as_ref);
    let probe_results = handle.set_probes(check, &screened.allowed, |backend| published.probe_result(backend.socket));

    // Stage 3: decide.
    let worker = handle.worker;
    let Decision { action, report } = decide(&DecisionInput {
        cache: snapshot.cache,
        resource,
        checked,
        source: &last_known.status,
        awaits_source: source.listing.is_none() && source.error.is_none(),
        screened: &screened,
        probe_results: &probe_results,
        probe_pace: handle.shared.probe_pace(key),
        published: &published,
        previously_ready: worker.ready.as_deref(),
    });

    // Stage 4: plan the writes that publish the decision.
    let plan = Plan::new(snapshot.cache, resource, &action);

    let mut relies_on_holds = false;
    if let Action::Publish(publication) = &action {
        let adds_traffic = publication.ready_sockets().any(|socket| !published.is_ready(socket));
        relies_on_holds = adds_traffic && checked.spec.failback == Failback::Manual;
        worker.ready = Some(publication.ready_sockets().collect());
    }
    worker.counts = EndpointState::ALL.map(|state| report.count(state));
    worker.held = report.held.count;
    worker.last_known = last_known;
    Planned { plan, report, changes_at: worker.last_known.changes_at, relies_on_holds }
}
