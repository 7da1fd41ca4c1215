//! The process shell of a controller: common flags, logs, metrics, health and shutdown.

mod compat;
mod flags;
mod liveness;
mod logging;
mod metrics;
mod monitor;
mod process;
#[cfg(target_os = "linux")]
mod usage;

pub use compat::*;
pub use flags::namespace;
pub use metrics::{Exporters, Exposition};
pub use process::{ControllerContext, Program, bind, run};
