//! The state that the watches, the reconciler and the metrics share.

use std::sync::Arc;

use anyhow::Context;
use nodekeep_client::Queue;
use nodekeep_fleet::Key;
use nodekeep_runtime::ControllerContext;
use parking_lot::Mutex;

use super::worker::Workers;
use crate::{
    cache::Cache,
    decision::capacity::Capacity,
    flags::Flags,
    guard::Guard,
    probe::{limits::ProbeLimits, schedule::Scheduler},
    source::{context::SourceContext, credentials::Secrets, resolver::Resolver},
};

/// To avoid deadlocks, code that needs several locks takes them in this order: `cache`, `workers`, `context.guard`.
pub(super) struct Controller {
    pub(super) shell: ControllerContext,
    pub(super) cache: Mutex<Cache>,
    pub(super) workers: Mutex<Workers>,
    pub(super) context: Arc<SourceContext>,
    /// The keys of the resources that are waiting to be reconciled.
    pub(super) queue: Arc<Queue<Key>>,
}

impl Controller {
    pub(super) fn new(shell: ControllerContext, flags: Flags) -> anyhow::Result<Self> {
        let context = Arc::new(SourceContext {
            cluster: shell.cluster.clone(),
            resolver: Resolver::new(flags.dns_server),
            guard: Mutex::new(Guard::new(flags.allow_cidr, &flags.deny_cidr)),
            secrets: Secrets::default(),
            allowed_registries: flags.allow_registry,
        });
        let queue = Arc::new(Queue::new("endpoints", &shell.cluster));
        let limits = ProbeLimits::claim_open_files(flags.max_probes_per_second);
        let own_queue = Arc::clone(&queue);
        let scheduler = Scheduler::start(limits, move |resource| own_queue.add(resource.clone()))
            .context("cannot start the thread that runs the probes")?;
        let workers = Mutex::new(Workers::new(scheduler, Capacity::new(flags.max_endpoints.get())));
        Ok(Self { shell, cache: Mutex::default(), workers, context, queue })
    }

    /// Counts what is already published. Call this before the first reconcile of each term as the leader.
    pub(super) fn restore_capacity(&self) {
        let cache = self.cache.lock();
        let capacity = &mut self.workers.lock().shared.capacity;
        *capacity = Capacity::restore(capacity.limit(), &cache);
    }

    pub(super) fn enqueue(&self, resource: &Key) {
        self.queue.add(resource.clone());
    }

    pub(super) fn enqueue_each(&self, resources: Vec<Key>) {
        for resource in resources {
            self.queue.add(resource);
        }
    }

    /// Queues every resource, including deleted resources whose objects still exist.
    pub(super) fn enqueue_all(&self) {
        let cache = self.cache.lock();
        let resources = cache.resources.iter().map(|resource| &resource.header.key);
        let owners = cache.services.owners().chain(cache.slices.owners()).chain(cache.legacy.owners());
        for key in resources.chain(owners) {
            self.enqueue(key);
        }
    }
}
