//! What runs for each ThirdPartyService while we lead.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use nodekeep_api::EndpointState;
use nodekeep_fleet::Key;

use crate::{
    backend::{Backend, Verdict},
    guard,
    probe::{Check, Prober, Target},
};

#[derive(Default)]
pub(crate) struct Workers {
    by_resource: BTreeMap<Key, Worker>,
    /// Who lists which address, allowed or not, so that a change in the cluster revisits only those it concerns.
    by_address: BTreeSet<(IpAddr, Key)>,
}

#[derive(Default)]
pub(crate) struct Worker {
    listed: BTreeSet<IpAddr>,
    check: Option<Arc<Check>>,
    probers: BTreeMap<Target, Prober>,
}

impl Workers {
    pub(crate) fn count(&self) -> usize {
        self.by_resource.len()
    }

    /// The worker of `resource`, which lists these backends from now on.
    pub(crate) fn follow(&mut self, resource: &Key, backends: &[Backend<'_>]) -> &mut Worker {
        let worker = self.by_resource.entry(resource.clone()).or_default();
        let listed: BTreeSet<_> = backends.iter().map(|backend| guard::destination(backend.socket.ip())).collect();
        for gone in worker.listed.difference(&listed) {
            self.by_address.remove(&(*gone, resource.clone()));
        }
        self.by_address.extend(listed.difference(&worker.listed).map(|new| (*new, resource.clone())));
        worker.listed = listed;
        worker
    }

    pub(crate) fn stop(&mut self, resource: &Key) {
        self.follow(resource, &[]);
        self.by_resource.remove(resource);
    }

    /// The resources that list an address in `range`.
    pub(crate) fn concerned_by(&self, range: IpNet) -> impl Iterator<Item = &Key> {
        let from_first = self.by_address.range((range.network(), Key::cluster(""))..);
        from_first.take_while(move |(ip, _)| range.contains(ip)).map(|(_, resource)| resource)
    }
}

impl Worker {
    /// Probes exactly these backends from now on, and says how each is.
    ///
    /// A target keeps its verdict when the check is edited. One that is new to us starts from `published`, so that a
    /// restart changes no readiness.
    pub(crate) fn judge(
        &mut self,
        check: Option<Check>,
        backends: &[Backend<'_>],
        published: impl Fn(&Backend<'_>) -> Option<Verdict>,
        changed: impl Fn() + Clone + Send + 'static,
    ) -> Vec<Verdict> {
        let mut running = std::mem::take(&mut self.probers);
        let unchanged = self.check.as_deref() == check.as_ref();
        if !unchanged {
            self.check = check.map(Arc::new);
        }
        let Some(check) = &self.check else { return vec![Verdict::READY; backends.len()] };
        let judge = |backend: &Backend<'_>| {
            let target = check.target(backend);
            let prober = self.probers.entry(target).or_insert_with(|| match running.remove(&target) {
                Some(prober) if unchanged => prober,
                old => {
                    let known = old.map(|prober| prober.verdict()).or_else(|| published(backend));
                    Prober::start(Arc::clone(check), target, known, backends.len(), changed.clone())
                }
            });
            prober.verdict()
        };
        backends.iter().map(judge).collect()
    }

    /// Stops probing, for want of a usable check, and leaves each backend as it was published.
    pub(crate) fn freeze(
        &mut self,
        backends: &[Backend<'_>],
        published: impl Fn(&Backend<'_>) -> Option<Verdict>,
    ) -> Vec<Verdict> {
        self.probers.clear();
        let unprobed = || Verdict::because(EndpointState::NotReady, "the probe is invalid".into());
        backends.iter().map(|backend| published(backend).unwrap_or_else(unprobed)).collect()
    }

    /// What decides the readiness of `backend`, if anything does.
    pub(crate) fn target(&self, backend: &Backend<'_>) -> Option<Target> {
        self.check.as_ref().map(|check| check.target(backend))
    }
}
