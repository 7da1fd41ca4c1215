//! Connects the feeds and probers to the work queue, and the queue to the reconciler.

mod apply;
mod metrics;
mod reconcile;
pub(crate) mod worker;

use std::sync::Arc;

use nodekeep_api::marks;
use nodekeep_client::{Feed, Queue};
use nodekeep_fleet::{Key, Store, Update};
use nodekeep_runtime::Shell;
use parking_lot::Mutex;

use crate::{
    Flags,
    cache::{Cache, RangeOwners, Resource, service_name},
    controller::worker::Workers,
    guard::{Guard, OwnedRanges, wire},
    publish::{Content, LegacyEndpoints, Object, Service, Slice},
    source::{Dns, Secrets, SourceContext},
};

const WORKERS: usize = 8;

pub(crate) struct Controller {
    pub(crate) shell: Shell,
    pub(crate) cache: Mutex<Cache>,
    /// Its guard is locked after `world`, never before.
    pub(crate) context: Arc<SourceContext>,
    pub(crate) queue: Arc<Queue<Key>>,
}

impl Controller {
    pub(crate) fn start(shell: Shell, flags: Flags) -> Arc<Self> {
        let (cluster, namespace) = (&shell.cluster.clone(), &flags.watch_namespace.unwrap_or_default());
        let context = Arc::new(SourceContext {
            cluster: cluster.clone(),
            dns: Dns::new(flags.dns_server),
            guard: Mutex::new(Guard::new(flags.allow_cidr, &flags.deny_cidr)),
            secrets: Secrets::default(),
            allowed: flags.allow_registry,
        });
        let this = Arc::new(Self {
            shell,
            cache: Mutex::default(),
            context,
            queue: Arc::new(Queue::new("endpoints", cluster)),
        });
        Feed::<Resource>::new(cluster).in_namespace(namespace).spawn_for(&this, |this, update| {
            this.cache
                .lock()
                .resources
                .update(update, |old, new| new.or(old).into_iter().for_each(|any| this.revisit(&any.header.key)));
        });
        // In every namespace, like the feeds of the guard: their addresses are denied, and they may be sources.
        Feed::<Object<Service>>::new(cluster).spawn_for(&this, Self::service_changed);
        Feed::<Object<Slice>>::new(cluster).in_namespace(namespace).labelled(&Slice::selector()).spawn_for(
            &this,
            |this, update| {
                this.cache.lock().slices.update(update, |owner| this.revisit(owner), |_, _| ());
            },
        );
        Feed::<Object<LegacyEndpoints>>::new(cluster)
            .in_namespace(namespace)
            .labelled(&LegacyEndpoints::selector())
            .spawn_for(&this, |this, update| {
                this.cache.lock().legacy.update(update, |owner| this.revisit(owner), |_, _| ());
            });
        Feed::<wire::Node>::new(cluster)
            .spawn_for(&this, |this, update| this.holder_changed(|range_owners| &mut range_owners.nodes, update));
        Feed::<wire::Pod>::new(cluster)
            .spawn_for(&this, |this, update| this.holder_changed(|range_owners| &mut range_owners.pods, update));
        Feed::<wire::ServiceCidr>::new(cluster).optional().spawn_for(&this, |this, update| {
            this.holder_changed(|range_owners| &mut range_owners.service_cidrs, update)
        });
        let exporter = Arc::clone(&this);
        this.shell.exporters.add(move || {
            let (cache, leads) = (exporter.cache.lock(), exporter.shell.leadership.is_leader());
            let readiness = leads.then(|| metrics::export_readiness(&cache.resources));
            [metrics::export(&cache.workers), readiness.unwrap_or_default()]
        });
        this
    }

    pub(crate) async fn run(&self) {
        let health = self.shell.cluster.health();
        health.first_sync().await;
        let term = async || {
            let _probing = Probing(self);
            self.queue.run(WORKERS, || self.revisit_all(), async |key| self.reconcile(&key).await).await;
        };
        tokio::join!(self.shell.leadership.during_terms(term), health.on_change(|| self.revisit_all()));
    }

    fn service_changed(&self, update: Update<'_, Object<Service>>) {
        let Cache { services, resources, workers, .. } = &mut *self.cache.lock();
        let mut guard = self.context.guard.lock();
        services.update(
            update,
            |owner| self.revisit(owner),
            |old, new| {
                // Before Kubernetes 1.33 there are no ServiceCIDRs, and these are all that we know of the range.
                let [before, after] =
                    [old, new].map(|service| service.map(|service| service.content.ranges()).unwrap_or_default());
                guard.exchange(&before, &after, |range| workers.concerned_by(range).for_each(|key| self.revisit(key)));
                let Some(Key { namespace, name }) = new.or(old).map(|service| &service.header.key) else { return };
                let annotated = |key| {
                    [old, new].into_iter().flatten().filter_map(move |service| service.header.annotations.value(key))
                };
                let wanting = resources.in_namespace(namespace).filter(|resource| {
                    service_name(resource) == &**name
                        || annotated(marks::FILL_FROM).any(|filler| *filler == *resource.header.key.name)
                });
                let importing =
                    resources.iter().take_while(|_| annotated(marks::EXPORT_TO).next().is_some()).filter(|resource| {
                        let source = resource
                            .spec
                            .as_ref()
                            .ok()
                            .and_then(|spec| spec.endpoint_source.kubernetes_service.as_ref());
                        source.is_some_and(|source| *source.name == **name)
                    });
                wanting.chain(importing).for_each(|resource| self.revisit(&resource.header.key));
            },
        );
    }

    fn holder_changed(&self, store: fn(&mut RangeOwners) -> &mut Store<OwnedRanges>, update: Update<'_, OwnedRanges>) {
        let Cache { range_owners, workers, .. } = &mut *self.cache.lock();
        let mut guard = self.context.guard.lock();
        store(range_owners).update(update, |old, new| {
            let [before, after] = [old, new].map(|holding| holding.map(|holding| &*holding.ranges).unwrap_or_default());
            guard.exchange(before, after, |range| workers.concerned_by(range).for_each(|key| self.revisit(key)));
        });
    }

    fn revisit(&self, resource: &Key) {
        self.queue.add(resource.clone());
    }

    fn revisit_all(&self) {
        let cache = self.cache.lock();
        let owners = cache.services.owners().chain(cache.slices.owners()).chain(cache.legacy.owners());
        cache.resources.iter().map(|resource| &resource.header.key).chain(owners).for_each(|key| self.revisit(key));
    }
}

/// Stops every source and prober when the term ends.
struct Probing<'a>(&'a Controller);

impl Drop for Probing<'_> {
    fn drop(&mut self) {
        self.0.cache.lock().workers = Workers::default();
    }
}
