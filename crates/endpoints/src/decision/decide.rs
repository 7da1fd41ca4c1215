//! What one ThirdPartyService should publish and report.

use jiff::Timestamp;
use nodekeep_api::{
    EndpointState, EndpointStatus, Finding, Reason, SourceStatus, ThirdPartyServiceSpec, WhenAllFail, marks,
};
use nodekeep_fleet::{Key, Text};

use super::published_readiness::{PublishedReadiness, published_readiness};
use crate::{
    cache::{Cache, Resource},
    controller::Controller,
    controller::worker::WorkerHandle,
    decision::last_known::{LastKnownServers, ListOrigin, Trust},
    decision::readiness::{self, Endpoint},
    guard::why_ranges_are_incomplete,
    model::backend::{self, Backend, EndpointHealth},
    probe::Check,
    publish::status,
    publish::{Object, Plan, Publication, Slice, TargetServices},
    source::Query,
};

/// What to write, and what to report.
#[derive(Default)]
pub(crate) struct Decision {
    pub(crate) plan: Plan,
    pub(crate) report: Report,
    pub(crate) changes_at: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) entries: Vec<EndpointStatus>,
    pub(crate) services: Vec<String>,
    pub(crate) source: SourceStatus,
    /// Whether endpoints that fail still get traffic.
    pub(crate) keeps_last: bool,
    /// What keeps the endpoints from being published as the spec asks.
    pub(crate) fault: Option<Finding>,
}

impl Decision {
    fn failing(plan: Plan, fault: Option<Finding>) -> Self {
        Self { plan, report: Report { fault, ..Report::default() }, changes_at: None }
    }
}

impl Controller {
    pub(crate) fn decide(&self, cache: &mut Cache, resource: &Resource) -> Decision {
        let spec = resource.spec.as_ref().map_err(|fault| Reason::InvalidSpec.because(fault));
        let key = &resource.header.key;
        let is_orphan = |slice: &Object<Slice>| slice.header.owner.is_none() && !slice.belongs_to(resource);
        let decision = match spec.and_then(|spec| Ok((spec, TargetServices::find(cache, resource, spec)?))) {
            Err(fault) => Decision::failing(self.screen_idle(cache, key, |_| true), Some(fault)),
            Ok((_, targets)) if targets.filled.is_empty() => {
                let plan = Plan::withdraw(cache, resource).and(self.screen_idle(cache, key, is_orphan));
                Decision::failing(plan, targets.fault)
            }
            Ok((spec, targets)) => {
                let decision = self.decide_endpoints(cache, resource, spec, &targets);
                return Decision { plan: decision.plan.and(self.screen_idle(cache, key, is_orphan)), ..decision };
            }
        };
        cache.workers.stop(key);
        decision
    }

    fn decide_endpoints(
        &self,
        cache: &mut Cache,
        resource: &Resource,
        spec: &ThirdPartyServiceSpec,
        targets: &TargetServices,
    ) -> Decision {
        let (key, published_readiness) = (&resource.header.key, published_readiness(cache, resource));
        let query =
            Query::new(&spec.endpoint_source, &key.namespace).map_err(|fault| Reason::InvalidSpec.because(fault));
        let query = query.and_then(|query| consent(cache, key, &query, targets).map(|()| query));
        let slices = cache.slices.of(key).filter(|slice| slice.belongs_to(resource));
        let last_known = || LastKnownServers {
            servers: slices.flat_map(|slice| slice.published()).map(|published| published.server).collect(),
            invalid: Vec::new(),
            status: resource.status.source.clone(),
        };
        let mut handle = cache.workers.handle(key, &resource.header.uid, &self.queue, last_known);
        let changes_at = self.listen(&mut handle, spec, &query);

        let (servers, source) = (handle.worker.last_known.servers.clone(), handle.worker.last_known.status.clone());
        let (mut listed, unmatched) = backend::discover(&servers, &spec.ports);
        let excess = backend::limit(&mut listed, targets.filled.len());
        let invalid = handle.worker.last_known.invalid.iter().chain(&unmatched);
        let mut entries: Vec<_> = invalid.map(status::invalid_entry).collect();
        handle.list(&listed);
        let exporter = if let Ok(Query::Service(service)) = &query { Some(&service.namespace) } else { None };
        let allowed = self.screen(listed, exporter, &published_readiness, &mut entries);
        let (mut admitted, probe_fault) = probe(&mut handle, spec, allowed, &published_readiness);
        let verdicts = readiness::decide(
            &mut admitted,
            spec.probe.as_ref().map_or(WhenAllFail::Withdraw, |probe| probe.when_all_fail),
        );
        handle.worker.ready = Some(admitted.iter().filter(|each| each.ready).map(|each| each.backend.socket).collect());
        let keeps_last =
            admitted.iter().zip(&verdicts).any(|(each, verdict)| each.ready && *verdict != EndpointHealth::READY);
        entries.extend(admitted.iter().zip(verdicts).map(|(each, verdict)| status::entry(&each.backend, verdict)));
        handle.worker.counts =
            EndpointState::ALL.map(|state| entries.iter().filter(|entry| entry.status == state).count());

        let domain = query.as_ref().ok().and_then(Query::domain);
        let plan = Plan::publish(cache, Publication { resource, spec, targets, admitted: &admitted, domain });
        let fault = targets.fault.clone().or(query.err()).or(probe_fault).or(excess);
        Decision {
            plan,
            report: Report { entries, services: targets.filled.clone(), source, keeps_last, fault },
            changes_at,
        }
    }

    /// Brings what the resource recalls up to date. Under a faulty source that stands, and without consent it goes.
    fn listen(
        &self,
        handle: &mut WorkerHandle<'_>,
        spec: &ThirdPartyServiceSpec,
        query: &Result<Query, Finding>,
    ) -> Option<Timestamp> {
        match query {
            Ok(query) => {
                let answer = handle.subscribe(query, &self.context);
                let author = match query {
                    Query::Static(_) => ListOrigin::User,
                    Query::Http(..) => ListOrigin::AnyUrl,
                    _ => ListOrigin::Registry,
                };
                let trust = Trust { grace: spec.empty_grace, author };
                return handle.worker.last_known.hear(&answer, trust, Timestamp::now());
            }
            Err(fault) if fault.reason == Reason::NotExported => handle.worker.last_known = LastKnownServers::default(),
            Err(_) => {}
        }
        handle.unsubscribe();
        None
    }

    /// Returns the backends that may be dialled and published, and adds the others to `entries`.
    fn screen<'a>(
        &self,
        listed: Vec<Backend<'a>>,
        exporter: Option<&Text>,
        published_readiness: &PublishedReadiness,
        entries: &mut Vec<EndpointStatus>,
    ) -> Vec<Backend<'a>> {
        let (guard, doubt) = (self.context.guard.lock(), why_ranges_are_incomplete(self.shell.cluster.health()));
        let passes = |backend: &Backend<'_>| {
            let held_back = match (guard.check_endpoint(backend.socket.ip(), exporter), doubt) {
                (Err(denial), _) => EndpointHealth::because(EndpointState::Refused, denial.to_string()),
                (Ok(()), Some(doubt)) if !published_readiness.contains_key(&backend.socket) => {
                    EndpointHealth::because(EndpointState::NotReady, format!("it cannot be checked while {doubt}"))
                }
                (Ok(()), _) => return true,
            };
            entries.push(status::entry(backend, held_back));
            false
        };
        listed.into_iter().filter(passes).collect()
    }
}

/// Whether the resource may read the Service that is its source, if one is.
fn consent(cache: &Cache, resource: &Key, query: &Query, targets: &TargetServices) -> Result<(), Finding> {
    let Query::Service(source) = query else { return Ok(()) };
    if source.namespace == resource.namespace {
        let is_own = targets.filled.iter().any(|filled| **filled == *source.name);
        let fault = "spec.endpointSource.kubernetesService: a Service cannot be its own source; set spec.service.name";
        return if is_own { Err(Reason::InvalidSpec.because(fault)) } else { Ok(()) };
    }
    let exported_to =
        cache.services.all.get(source).and_then(|service| service.header.annotations.value(marks::EXPORT_TO));
    if exported_to.unwrap_or_default().split(',').map(str::trim).any(|name| name == "*" || *name == *resource.namespace)
    {
        return Ok(());
    }
    // Whether it exists is that namespace's own business.
    let (key, namespace) = (marks::EXPORT_TO, &resource.namespace);
    Err(Reason::NotExported.because(format!("there is no Service {source} whose annotation {key} names {namespace}")))
}

/// For want of a usable check, nothing is probed and each backend stays as it was published.
fn probe<'a>(
    handle: &mut WorkerHandle<'_>,
    spec: &ThirdPartyServiceSpec,
    allowed: Vec<Backend<'a>>,
    published_readiness: &PublishedReadiness,
) -> (Vec<Endpoint<'a>>, Option<Finding>) {
    let last_known = |backend: &Backend<'_>| published_readiness.get(&backend.socket)?.probed.clone();
    let (probed, fault) = match spec.probe.as_ref().map(Check::new).transpose() {
        Ok(check) => (handle.probe(check, &allowed, last_known), None),
        Err(fault) => {
            handle.probe(None, &[], last_known);
            (
                allowed.iter().map(|backend| (None, last_known(backend))).collect(),
                Some(Reason::InvalidSpec.because(fault)),
            )
        }
    };
    let admit = |(backend, (target, probed)): (Backend<'a>, _)| {
        let ready = match &handle.worker.ready {
            Some(ready) => ready.binary_search(&backend.socket).is_ok(),
            None => published_readiness.get(&backend.socket).is_some_and(|standing| standing.ready),
        };
        Endpoint { backend, target, probed, ready }
    };
    (allowed.into_iter().zip(probed).map(admit).collect(), fault)
}
