//! Connects the feeds and probers to the work queue, and the queue to the reconciler.

use std::sync::Arc;

use nodekeep_client::{Feed, Queue, Store, Wire};
use nodekeep_fleet::{Key, Update};
use nodekeep_runtime::{Exposition, Shell};
use parking_lot::Mutex;

use crate::{
    guard::{Holding, wire},
    publish::{Content, Legacy, Object, Service, Slice},
    worker::Workers,
    world::{Holders, Resource, World, service_name},
};

const WORKERS: usize = 8;

pub(crate) struct Controller {
    pub(crate) shell: Shell,
    pub(crate) world: Mutex<World>,
    pub(crate) queue: Arc<Queue<Key>>,
}

impl Controller {
    pub(crate) fn start(shell: Shell) -> Arc<Self> {
        let cluster = &shell.cluster.clone();
        let this = Arc::new(Self { shell, world: Mutex::default(), queue: Arc::new(Queue::new("endpoints", cluster)) });
        this.follow(Feed::<Resource>::new(cluster), |this, world, update| {
            world
                .resources
                .update(update, |old, new| new.or(old).into_iter().for_each(|any| this.revisit(&any.header.key)));
        });
        this.follow(Feed::<Object<Service>>::new(cluster), Self::service_changed);
        this.follow(Feed::<Object<Slice>>::new(cluster).labelled(&Slice::selector()), |this, world, update| {
            world.slices.update(update, |owner| this.revisit(owner), |_, _| ());
        });
        this.follow(Feed::<Object<Legacy>>::new(cluster).labelled(&Legacy::selector()), |this, world, update| {
            world.legacy.update(update, |owner| this.revisit(owner), |_, _| ());
        });
        this.follow(Feed::<wire::Node>::new(cluster), |this, world, update| {
            this.holder_changed(world, |holders| &mut holders.nodes, update);
        });
        this.follow(Feed::<wire::Pod>::new(cluster), |this, world, update| {
            this.holder_changed(world, |holders| &mut holders.pods, update);
        });
        this.follow(Feed::<wire::ServiceCidr>::new(cluster).optional(), |this, world, update| {
            this.holder_changed(world, |holders| &mut holders.service_cidrs, update);
        });
        let exporter = Arc::clone(&this);
        this.shell.exporters.add(move || [exporter.gauges()]);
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

    fn follow<W: Wire>(self: &Arc<Self>, feed: Feed<W>, apply: fn(&Self, &mut World, Update<'_, W::Record>)) {
        let this = Arc::clone(self);
        feed.spawn(move |update| apply(&this, &mut this.world.lock(), update));
    }

    fn service_changed(&self, world: &mut World, update: Update<'_, Object<Service>>) {
        let World { services, resources, guard, workers, .. } = world;
        services.update(
            update,
            |owner| self.revisit(owner),
            |old, new| {
                // Before Kubernetes 1.33 there are no ServiceCIDRs, and these are all that we know of the range.
                let [before, after] =
                    [old, new].map(|service| service.map(|service| service.content.ranges()).unwrap_or_default());
                guard.exchange(&before, &after, |range| workers.concerned_by(range).for_each(|key| self.revisit(key)));
                if let Some(Key { namespace, name }) = new.or(old).map(|service| &service.header.key) {
                    let wanting =
                        resources.in_namespace(namespace).filter(|resource| service_name(resource) == &**name);
                    wanting.for_each(|resource| self.revisit(&resource.header.key));
                }
            },
        );
    }

    fn holder_changed(
        &self,
        world: &mut World,
        store: fn(&mut Holders) -> &mut Store<Holding>,
        update: Update<'_, Holding>,
    ) {
        let World { holders, guard, workers, .. } = world;
        store(holders).update(update, |old, new| {
            let [before, after] = [old, new].map(|holding| holding.map(|holding| &*holding.ranges).unwrap_or_default());
            guard.exchange(before, after, |range| workers.concerned_by(range).for_each(|key| self.revisit(key)));
        });
    }

    fn revisit(&self, resource: &Key) {
        self.queue.add(resource.clone());
    }

    fn revisit_all(&self) {
        let world = self.world.lock();
        let owners = world.services.owners().chain(world.slices.owners()).chain(world.legacy.owners());
        world.resources.iter().map(|resource| &resource.header.key).chain(owners).for_each(|key| self.revisit(key));
    }

    fn gauges(&self) -> Exposition {
        const NAME: &str = "nodekeep_endpoints_discovery_workers";
        let mut text = Exposition::default();
        text.gauge(NAME, "The ThirdPartyServices whose addresses this process follows.");
        text.sample(NAME, &[], self.world.lock().workers.count());
        text
    }
}

/// Stops every prober when the term ends.
struct Probing<'a>(&'a Controller);

impl Drop for Probing<'_> {
    fn drop(&mut self) {
        self.0.world.lock().workers = Workers::default();
    }
}
