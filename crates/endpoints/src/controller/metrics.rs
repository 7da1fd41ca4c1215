//! The metrics of each resource. They go with it, and only the leader has any.

use jiff::Timestamp;
use nodekeep_api::EndpointState;
use nodekeep_fleet::Store;
use nodekeep_runtime::Exposition;

use crate::{
    cache::Resource,
    controller::worker::{Worker, Workers},
};

/// From the status, since a resource that publishes nothing has no worker.
pub(crate) fn export_readiness(resources: &Store<Resource>) -> Exposition {
    const READY: &str = "nodekeep_endpoints_ready_addresses";
    let mut text = Exposition::default();
    text.gauge(READY, "The status.readyEndpoints of a ThirdPartyService, also of one that is not in effect.");
    for resource in resources.iter() {
        let key = &resource.header.key;
        text.sample(READY, &[("namespace", &key.namespace), ("name", &key.name)], resource.status.ready_endpoints);
    }
    text
}

pub(crate) fn export(workers: &Workers) -> Exposition {
    let mut text = Exposition::default();
    let each = |text: &mut Exposition, metric: &str, label: Option<(&str, &str)>, value: &dyn Fn(&Worker) -> f64| {
        for (key, worker) in workers.iter() {
            let labels: Vec<_> =
                [("namespace", &*key.namespace), ("name", &*key.name)].into_iter().chain(label).collect();
            text.sample(metric, &labels, value(worker));
        }
    };
    const WORKERS: &str = "nodekeep_endpoints_discovery_workers";
    text.gauge(WORKERS, "The ThirdPartyServices whose addresses this process follows.");
    text.sample(WORKERS, &[], workers.iter().count());

    const ADDRESSES: &str = "nodekeep_endpoints_addresses";
    text.gauge(ADDRESSES, "The endpoints of a ThirdPartyService, by status.");
    for (place, state) in EndpointState::ALL.into_iter().enumerate() {
        let count = |worker: &Worker| worker.counts.get(place).copied().unwrap_or_default() as f64;
        each(&mut text, ADDRESSES, Some(("status", &format!("{state:?}"))), &count);
    }

    const AGE: &str = "nodekeep_endpoints_source_age_seconds";
    text.gauge(AGE, "How old the last good list is while the source fails, and else 0.");
    let age = |since| Timestamp::now().duration_since(since).as_secs().max(0) as f64;
    each(&mut text, AGE, None, &|worker| worker.last_known.status.stale_since.map_or(0.0, age));

    const ERRORS: &str = "nodekeep_endpoints_source_errors_total";
    text.family(ERRORS, "counter", "Failed attempts to read the source.");
    each(&mut text, ERRORS, None, &|worker| worker.subscriber.counters.lock().source_errors as f64);

    const PROBES: &str = "nodekeep_endpoints_probes_total";
    let counters = |worker: &Worker| *worker.subscriber.counters.lock();
    text.family(PROBES, "counter", "Probes, by result.");
    each(&mut text, PROBES, Some(("result", "success")), &|worker| counters(worker).probes_passed as f64);
    each(&mut text, PROBES, Some(("result", "failure")), &|worker| counters(worker).probes_failed as f64);

    const SECONDS: &str = "nodekeep_endpoints_probe_duration_seconds";
    text.family(SECONDS, "summary", "How long probes took.");
    each(&mut text, &format!("{SECONDS}_sum"), None, &|worker| counters(worker).probing.as_secs_f64());
    each(&mut text, &format!("{SECONDS}_count"), None, &|worker| {
        (counters(worker).probes_passed + counters(worker).probes_failed) as f64
    });
    text
}
