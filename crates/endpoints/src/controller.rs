//! Runs the stages for each ThirdPartyService, and sends the resulting writes to the API server.

mod apply;
mod metrics;
mod reconcile;
mod stages;
mod state;
mod watch;
mod worker;

use std::sync::Arc;

use nodekeep_runtime::ControllerContext;

use self::state::Controller;
use crate::flags::Flags;

/// The number of resources that can be reconciled at the same time.
const CONCURRENT_RECONCILES: usize = 8;

/// Watches the cluster, and reconciles resources whenever this process is the leader.
pub(crate) async fn run(shell: ControllerContext, flags: Flags) -> anyhow::Result<()> {
    let namespace = flags.watch_namespace.clone().unwrap_or_default();
    let controller = Arc::new(Controller::new(shell, flags)?);
    watch::start(&controller, &namespace);
    metrics::register(&controller);

    let health = controller.shell.cluster.health();
    health.first_sync().await;
    let enqueue_all = || controller.enqueue_all();
    let lead = async || {
        controller.restore_capacity();
        let _stop_workers = StopWorkersOnDrop(&controller);
        let reconcile = async |key| reconcile::reconcile(&controller, &key).await;
        controller.queue.run(CONCURRENT_RECONCILES, enqueue_all, reconcile).await;
    };
    tokio::join!(controller.shell.leadership.during_terms(lead), health.on_change(enqueue_all));
    Ok(())
}

/// Stops every source and probe when this process stops being the leader.
struct StopWorkersOnDrop<'a>(&'a Controller);

impl Drop for StopWorkersOnDrop<'_> {
    fn drop(&mut self) {
        self.0.workers.lock().stop_all();
    }
}
