//! The endpoints controller, which puts health-checked servers outside the cluster behind ordinary Services.
//!
//! Data flows in one direction, through four stages:
//!
//! 1. `source` lists the servers of a ThirdPartyService, from DNS, a registry or another Service.
//! 2. `probe` checks the health of those servers.
//! 3. `decision` works out which endpoints exist and which of them get traffic. It does no I/O and reads no clock.
//! 4. `publish` turns the decision into writes, a status and Events.
//!
//! `controller` runs the stages and sends the writes. The stages share `model` (plain types), `guard` (the address
//! policy), `cache` (the watched objects), `subscriber` and `transport`. No module imports a later stage, and the tests
//! in `layering` enforce that.
//!
//! In this crate, a *resource* is a ThirdPartyService and a *server* is one entry of a source's list. A *backend* is a
//! server paired with one port of the Service, and an *endpoint* is a backend that the address policy allows.

mod cache;
mod controller;
mod decision;
mod flags;
mod guard;
#[cfg(test)]
mod layering;
mod model;
mod probe;
mod publish;
mod source;
mod subscriber;
mod transport;

use nodekeep_runtime::ControllerContext;

pub use crate::flags::Flags;

/// Runs the controller. The function returns only if the controller cannot start.
pub async fn run(shell: ControllerContext, flags: Flags) -> anyhow::Result<()> {
    controller::run(shell, flags).await
}
