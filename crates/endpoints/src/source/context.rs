//! What all sources share.

use nodekeep_api::Port;
use nodekeep_client::Cluster;
use parking_lot::Mutex;

use super::{credentials::Secrets, resolver::Resolver};
use crate::{guard::Guard, model::address::Host};

pub(crate) struct SourceContext {
    pub(crate) cluster: Cluster,
    pub(crate) resolver: Resolver,
    pub(crate) guard: Mutex<Guard>,
    pub(crate) secrets: Secrets,
    /// The registries from `--allow-registry`, which may be dialled even if the guard denies their address.
    pub(crate) allowed_registries: Vec<(Host, Port)>,
}
