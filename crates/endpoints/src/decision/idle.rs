//! Slices that nothing keeps up to date: those of a resource that is faulty or being deleted, and orphans.
//!
//! They stay as they are, but not past the address policy. Otherwise freezing a slice would be a way around it.

use nodekeep_fleet::Key;

use crate::{
    cache::Cache,
    controller::Controller,
    guard,
    publish::{Object, Plan, Slice},
};

impl Controller {
    /// Deletes each idle slice of this resource that holds a denied address, now or once the cluster claims it.
    pub(crate) fn screen_idle(&self, cache: &mut Cache, key: &Key, is_idle: impl Fn(&Object<Slice>) -> bool) -> Plan {
        let idle: Vec<_> = cache.slices.of(key).filter(|slice| is_idle(slice)).cloned().collect();
        cache.workers.hold(key, idle.iter().flat_map(|slice| slice.content.addresses()).map(guard::destination));
        let guard = self.context.guard.lock();
        let is_denied = |slice: &&Object<Slice>| slice.content.addresses().any(|ip| guard.check(ip, None).is_err());
        Plan::expel(cache, idle.iter().map(AsRef::as_ref).filter(is_denied))
    }
}
