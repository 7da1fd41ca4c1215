//! The metrics of requests and reconcilers. `MetricVec` keeps every series for ever, which is safe here because the
//! label sets are small and fixed.

use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

pub(crate) struct Metrics {
    pub(crate) registry: Registry,
    pub(crate) requests: IntCounterVec,
    pub(crate) reconciles: IntCounterVec,
    pub(crate) reconcile_seconds: HistogramVec,
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let requests = IntCounterVec::new(
            Opts::new(
                "nodekeep_api_requests_total",
                "Requests to the API server. The code is `none` if no reply came.",
            ),
            &["verb", "resource", "code"],
        )?;
        let reconciles = IntCounterVec::new(
            Opts::new("nodekeep_reconcile_total", "Reconciliations, by result: success, conflict or error."),
            &["controller", "result"],
        )?;
        let reconcile_seconds = HistogramVec::new(
            HistogramOpts::new("nodekeep_reconcile_duration_seconds", "How long a reconciliation took.")
                .buckets(vec![0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0]),
            &["controller"],
        )?;
        let registry = Registry::new();
        registry.register(Box::new(requests.clone()))?;
        registry.register(Box::new(reconciles.clone()))?;
        registry.register(Box::new(reconcile_seconds.clone()))?;
        Ok(Self { registry, requests, reconciles, reconcile_seconds })
    }
}
