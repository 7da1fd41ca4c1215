//! The controller's own metrics.

mod gauges;

use nodekeep_client::Cluster;
use prometheus::{HistogramVec, IntCounterVec, histogram_opts, opts};

use crate::events::OUTCOME_LABELS;

pub(crate) struct Counters {
    pub(crate) evictions: IntCounterVec,
    pub(crate) outcomes: IntCounterVec,
    pub(crate) phase_seconds: HistogramVec,
}

impl Counters {
    pub(crate) fn new(cluster: &Cluster) -> prometheus::Result<Self> {
        let evictions = opts!(
            "nodekeep_disruption_evictions_total",
            "The eviction requests, by HTTP status, and the forced deletions."
        );
        let outcomes = opts!("nodekeep_disruption_ended_total", "The disruptions that were completed or aborted.");
        let buckets = vec![1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 14_400.0];
        let seconds =
            histogram_opts!("nodekeep_disruption_phase_duration_seconds", "How long nodes stayed in a phase.", buckets);
        let counters = Self {
            evictions: IntCounterVec::new(evictions, &["code"])?,
            outcomes: IntCounterVec::new(outcomes, &["outcome"])?,
            phase_seconds: HistogramVec::new(seconds, &["phase"])?,
        };
        // Prometheus's `increase` misses the first event of a series that does not begin at 0.
        for outcome in OUTCOME_LABELS {
            counters.outcomes.with_label_values(&[outcome]).reset();
        }
        cluster.registry().register(Box::new(counters.evictions.clone()))?;
        cluster.registry().register(Box::new(counters.outcomes.clone()))?;
        cluster.registry().register(Box::new(counters.phase_seconds.clone()))?;
        Ok(counters)
    }
}
