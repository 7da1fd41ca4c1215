//! Sets up logging to standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::flags::{LogFormat, LogLevel};

pub(crate) fn start(format: LogFormat, level: LogLevel) {
    // Libraries are silent below the debug level. They log each failed request, which nodekeep already logs once with
    // more context.
    let (ours, libraries) = match level {
        LogLevel::Error => (LevelFilter::ERROR, LevelFilter::OFF),
        LogLevel::Warn => (LevelFilter::WARN, LevelFilter::OFF),
        LogLevel::Info => (LevelFilter::INFO, LevelFilter::OFF),
        LogLevel::Debug => (LevelFilter::DEBUG, LevelFilter::WARN),
        LogLevel::Trace => (LevelFilter::TRACE, LevelFilter::TRACE),
    };
    let logs =
        tracing_subscriber::registry().with(Targets::new().with_target("nodekeep", ours).with_default(libraries));
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    match format {
        LogFormat::Text => logs.with(layer).init(),
        LogFormat::Json => logs.with(layer.json().flatten_event(true)).init(),
    }
}
