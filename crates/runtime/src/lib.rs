//! What every controller process needs: common flags, logs, metrics, health checks and shutdown.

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
