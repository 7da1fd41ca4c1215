//! The process shell of a controller: common flags, logs, metrics, health and shutdown.

mod flags;
mod logging;
mod metrics;
mod monitor;
mod process;

pub use flags::namespace;
pub use metrics::{Exporters, Exposition};
pub use process::{Program, Shell, bind, run};
