//! What the plugin shares with the controllers: the cached cluster, live reads, `release`, and the inventory's config.

mod cluster_state;
pub mod detach;
mod inventory_config;
mod ledger_client;
pub mod live;
mod release;

pub use crate::{
    cluster_state::{ClusterState, managed_node_view, policy_view},
    inventory_config::InventoryConfig,
    ledger_client::LedgerClient,
    release::{ReleaseScope, Released, release},
};
