//! Brings one ThirdPartyService up to date.

mod apply;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use nodekeep_api::{EndpointState, EndpointStatus, Finding, Reason, ThirdPartyServiceSpec, ThirdPartyServiceStatus};
use nodekeep_client::{Error, Event, Next, Severity, Wire};
use nodekeep_fleet::Key;

use crate::{
    backend::{self, Backend, Verdict},
    controller::Controller,
    guard::wire::ServiceCidr,
    probe::Check,
    publish::{Admitted, Plan, filled_service},
    status,
    world::{Resource, World},
};

/// What to write, and what to report.
#[derive(Default)]
struct Decision {
    plan: Plan,
    entries: Vec<EndpointStatus>,
    fault: Option<Finding>,
}

impl Controller {
    pub(crate) async fn reconcile(&self, key: &Key) -> Result<Next, Error> {
        let resource = self.world.lock().resources.get(key).cloned();
        match resource {
            Some(resource) if !resource.header.terminating => self.serve(&resource).await?,
            // Whoever deletes it has chosen whether its objects go with it.
            Some(_) => self.world.lock().workers.stop(key),
            None => {
                self.world.lock().workers.stop(key);
                let plan = Plan::remove(&self.world.lock(), key);
                self.apply(key, None, plan).await?;
            }
        }
        Ok(Next::OnChange)
    }

    async fn serve(&self, resource: &Resource) -> Result<(), Error> {
        let Decision { plan, mut entries, fault } = self.decide(&mut self.world.lock(), resource);
        let had_service = plan.first_service.is_none();
        let applied = self.apply(&resource.header.key, Some(resource), plan).await;
        let fault = match &applied {
            // What we decided is not published, and the next attempt will see what is.
            Err(error) if error.is_stale() => return applied,
            Ok(()) | Err(Error::Withheld(_)) => fault,
            Err(error) => {
                for entry in entries.iter_mut().filter(|entry| !had_service && entry.status == EndpointState::Ready) {
                    (entry.status, entry.reason) = (EndpointState::NotReady, "it is not published".into());
                }
                let reason =
                    if matches!(error, Error::Taken(_)) { Reason::ServiceConflict } else { Reason::WriteFailed };
                fault.or(Some(reason.because(error.to_string())))
            }
        };
        let status = status::status(resource, entries, fault.clone());
        self.shell.writer.set_status(resource, &status).await?;
        self.announce(resource, &status, fault);
        applied
    }

    fn decide(&self, world: &mut World, resource: &Resource) -> Decision {
        let key = &resource.header.key;
        let spec = match &resource.spec {
            Ok(spec) => spec,
            Err(fault) => {
                world.workers.stop(key);
                return Decision { fault: Some(Reason::InvalidSpec.because(fault)), ..Decision::default() };
            }
        };
        let (filled, conflict) = filled_service(world, resource);
        let conflict = conflict.map(|conflict| Reason::ServiceConflict.because(conflict));
        if filled.is_none() && conflict.is_some() {
            world.workers.stop(key);
            return Decision { plan: Plan::withdraw(world, resource), entries: Vec::new(), fault: conflict };
        }
        let decision = self.decide_endpoints(world, resource, spec);
        Decision { fault: conflict.or(decision.fault), ..decision }
    }

    fn decide_endpoints(&self, world: &mut World, resource: &Resource, spec: &ThirdPartyServiceSpec) -> Decision {
        let key = &resource.header.key;
        let (listed, unusable) = backend::discover(spec);
        let published = published(world, resource);
        let doubt = self.doubt_about_addresses();
        let mut entries: Vec<_> = unusable.into_iter().map(status::unusable_entry).collect();

        let worker = world.workers.follow(key, &listed);
        let mut allowed = Vec::new();
        for backend in listed {
            let held_back = match (world.guard.check(backend.socket.ip()), &doubt) {
                (Err(denial), _) => Verdict::because(EndpointState::Refused, denial.to_string()),
                (Ok(()), Some(doubt)) if !published.contains_key(&backend.socket) => {
                    Verdict::because(EndpointState::NotReady, format!("it cannot be checked while {doubt}"))
                }
                (Ok(()), _) => {
                    allowed.push(backend);
                    continue;
                }
            };
            entries.push(status::entry(&backend, held_back));
        }

        let (queue, revisited) = (Arc::clone(&self.queue), key.clone());
        let last_known = |backend: &Backend<'_>| published.get(&backend.socket).cloned().flatten();
        let (verdicts, fault) = match spec.probe.as_ref().map(Check::new).transpose() {
            Ok(check) => (worker.judge(check, &allowed, last_known, move || queue.add(revisited.clone())), None),
            Err(fault) => (worker.freeze(&allowed, last_known), Some(Reason::InvalidSpec.because(fault))),
        };
        let admit = |(backend, verdict)| Admitted { target: worker.target(&backend), backend, verdict };
        let admitted: Vec<_> = allowed.into_iter().zip(verdicts).map(admit).collect();
        entries.extend(admitted.iter().map(|admitted| status::entry(&admitted.backend, admitted.verdict.clone())));
        Decision { plan: Plan::publish(world, resource, spec, &admitted), entries, fault }
    }

    /// Why the guard may not know all of the cluster's addresses. Meanwhile no new address is dialled or published.
    fn doubt_about_addresses(&self) -> Option<&'static str> {
        let health = self.shell.cluster.health();
        if !health.problems().is_empty() {
            return Some("the controller is out of touch with the cluster");
        }
        (!health.is_synced(&ServiceCidr::kind().name)).then_some("the controller may not list ServiceCIDRs")
    }

    fn announce(&self, resource: &Resource, status: &ThirdPartyServiceStatus, fault: Option<Finding>) {
        let publish =
            |severity, reason: &str, note| self.shell.events.publish(Event::about(resource, severity, reason, note));
        if let Some(fault) = fault.filter(|fault| fault.message != resource.status.reason) {
            publish(Severity::Warning, &fault.reason.to_string(), fault.message);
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
                    publish(Severity::Normal, "EndpointHealthy", format!("{address} passes its probe again"));
                }
                EndpointState::Ready | EndpointState::NotReady => {}
            }
        }
    }
}

/// Everything in our slices, with the verdict that it was published under if it had one.
fn published(world: &World, resource: &Resource) -> BTreeMap<SocketAddr, Option<Verdict>> {
    let unhealthy = resource.status.endpoints.iter().filter(|entry| entry.status == EndpointState::Unhealthy);
    let unhealthy: BTreeMap<SocketAddr, _> = unhealthy
        .filter_map(|entry| Some((entry.address.parse().ok()?, Verdict::because(entry.status, entry.reason.clone()))))
        .collect();
    let slices = world.slices.of(&resource.header.key).filter(|slice| slice.belongs_to(resource));
    // A status that is full of troubles has had to leave the rest of them out.
    let is_cut = resource.status.endpoints.last().is_some_and(|last| last.status <= EndpointState::Unhealthy)
        && usize::try_from(resource.status.total_endpoints).is_ok_and(|total| total > resource.status.endpoints.len());
    let unlisted = || is_cut.then(|| Verdict::because(EndpointState::Unhealthy, "it failed its probe".into()));
    let verdict = |(socket, ready)| {
        (socket, if ready { Some(Verdict::READY) } else { unhealthy.get(&socket).cloned().or_else(unlisted) })
    };
    slices.flat_map(|slice| slice.content.published()).map(verdict).collect()
}
