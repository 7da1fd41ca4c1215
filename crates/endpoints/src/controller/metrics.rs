//! The metrics of each resource. Only the leader exports them, and a resource's series disappear when it is deleted.

use std::sync::Arc;

use jiff::Timestamp;
use nodekeep_api::EndpointState;
use nodekeep_fleet::Store;
use nodekeep_runtime::Exposition;

use super::{
    state::Controller,
    worker::{Worker, Workers},
};
use crate::{cache::resource::Resource, subscriber::Counters};

const READY: &str = "nodekeep_endpoints_ready_addresses";
const WORKERS: &str = "nodekeep_endpoints_discovery_workers";
const ADDRESSES: &str = "nodekeep_endpoints_addresses";
const SOURCE_AGE: &str = "nodekeep_endpoints_source_age_seconds";
const SOURCE_ERRORS: &str = "nodekeep_endpoints_source_errors_total";
const PROBES: &str = "nodekeep_endpoints_probes_total";
const PROBE_SECONDS: &str = "nodekeep_endpoints_probe_duration_seconds";
const PROBES_THROTTLED: &str = "nodekeep_endpoints_probes_throttled";
const PROBE_DELAY: &str = "nodekeep_endpoints_probe_delay_seconds";
const SERVING_PRIORITY: &str = "nodekeep_endpoints_serving_priority";
const PRIORITY_CHANGES: &str = "nodekeep_endpoints_priority_changes_total";
const HELD: &str = "nodekeep_endpoints_held_addresses";
const CAPACITY: &str = "nodekeep_endpoints_capacity";
const CAPACITY_USED: &str = "nodekeep_endpoints_capacity_used";

pub(super) fn register(controller: &Arc<Controller>) {
    let shared = Arc::clone(controller);
    controller.shell.exporters.add(move || {
        let is_leader = shared.shell.leadership.is_leader();
        let readiness =
            if is_leader { export_readiness(&shared.cache.lock().resources) } else { Exposition::default() };
        [export_workers(&shared.workers.lock()), readiness]
    });
}

/// These metrics are read from each status, because a resource that publishes nothing has no worker.
fn export_readiness(resources: &Store<Resource>) -> Exposition {
    let mut text = Exposition::default();
    text.gauge(READY, "The status.readyEndpoints of each ThirdPartyService, including those that publish nothing.");
    for resource in resources.iter() {
        let key = &resource.header.key;
        text.sample(READY, &[("namespace", &key.namespace), ("name", &key.name)], resource.status.ready_endpoints);
    }
    text.gauge(SERVING_PRIORITY, "The priority that gets a ThirdPartyService's traffic, or that got it last.");
    for resource in resources.iter() {
        let key = &resource.header.key;
        if let Some(priority) = resource.status.serving_priority {
            text.sample(SERVING_PRIORITY, &[("namespace", &key.namespace), ("name", &key.name)], priority);
        }
    }
    text
}

fn export_workers(workers: &Workers) -> Exposition {
    let mut text = Exposition::default();
    // Adds one sample for each resource, with an optional extra label.
    let sample_each =
        |text: &mut Exposition, metric: &str, label: Option<(&str, &str)>, value: &dyn Fn(&Worker) -> f64| {
            for (key, worker) in workers.iter() {
                let mut labels = vec![("namespace", &*key.namespace), ("name", &*key.name)];
                labels.extend(label);
                text.sample(metric, &labels, value(worker));
            }
        };
    text.gauge(WORKERS, "The number of ThirdPartyServices whose endpoints this process keeps up to date.");
    text.sample(WORKERS, &[], workers.iter().count());

    text.gauge(ADDRESSES, "The number of endpoints of a ThirdPartyService, by status.");
    for (index, state) in EndpointState::ALL.into_iter().enumerate() {
        let count = |worker: &Worker| worker.counts.get(index).copied().unwrap_or_default() as f64;
        sample_each(&mut text, ADDRESSES, Some(("status", &format!("{state:?}"))), &count);
    }

    text.gauge(SOURCE_AGE, "The age of the last good list while the source fails. It is 0 while the source works.");
    sample_each(&mut text, SOURCE_AGE, None, &source_age_seconds);

    text.family(SOURCE_ERRORS, "counter", "The number of failed attempts to read the source.");
    sample_each(&mut text, SOURCE_ERRORS, None, &|worker| counters(worker).source_errors as f64);

    text.family(PROBES, "counter", "The number of probes, by result.");
    sample_each(&mut text, PROBES, Some(("result", "success")), &|worker| counters(worker).probes_passed as f64);
    sample_each(&mut text, PROBES, Some(("result", "failure")), &|worker| counters(worker).probes_failed as f64);

    text.family(PROBE_SECONDS, "summary", "The time that probes took.");
    sample_each(&mut text, &format!("{PROBE_SECONDS}_sum"), None, &|worker| counters(worker).probe_time.as_secs_f64());
    sample_each(&mut text, &format!("{PROBE_SECONDS}_count"), None, &|worker| {
        let Counters { probes_passed, probes_failed, .. } = counters(worker);
        (probes_passed + probes_failed) as f64
    });

    let pace = |worker: &Worker| workers.shared.probe_pace(&worker.subscriber.key);
    text.gauge(PROBES_THROTTLED, "Whether a ThirdPartyService is probed less often than its spec asks.");
    sample_each(&mut text, PROBES_THROTTLED, None, &|worker| u8::from(pace(worker).is_throttled).into());
    text.gauge(PROBE_DELAY, "How long the most overdue probe of a ThirdPartyService has waited for its turn.");
    sample_each(&mut text, PROBE_DELAY, None, &|worker| pace(worker).delay.as_secs_f64());

    text.family(PRIORITY_CHANGES, "counter", "The number of times that traffic has moved between priorities.");
    sample_each(&mut text, PRIORITY_CHANGES, None, &|worker| counters(worker).priority_changes as f64);
    text.gauge(HELD, "The number of endpoints that get no traffic until the annotation nodekeep.dev/failback changes.");
    sample_each(&mut text, HELD, None, &|worker| worker.held as f64);

    text.gauge(CAPACITY, "The limit on the endpoints of all ThirdPartyServices together.");
    text.sample(CAPACITY, &[], workers.shared.capacity.limit());
    text.gauge(CAPACITY_USED, "The number of endpoints that count towards that limit. It is 0 on a standby replica.");
    text.sample(CAPACITY_USED, &[], workers.shared.capacity.total());
    text
}

fn counters(worker: &Worker) -> Counters {
    *worker.subscriber.counters.lock()
}

fn source_age_seconds(worker: &Worker) -> f64 {
    match worker.last_known.status.stale_since {
        Some(since) => Timestamp::now().duration_since(since).as_secs().max(0) as f64,
        None => 0.0,
    }
}
