//! The thread that renews the Lease and answers health checks.
//!
//! A controller does its work on the main thread, and one step of that, such as a plan, can take long. This thread
//! shares no runtime, connection or lock with that work, so the process keeps its Lease and is not restarted meanwhile.

use std::{net::TcpListener, thread};

use anyhow::{Context, Result};
use axum::Router;
use nodekeep_client::{Cluster, Connection, Election};
use tokio::{runtime::Builder, sync::oneshot};

/// What the thread is given.
pub(crate) struct LivenessWork {
    pub(crate) listener: TcpListener,
    pub(crate) router: Router,
    /// `None` without `--leader-elect`.
    pub(crate) election: Option<Election>,
    pub(crate) cluster: Cluster,
    pub(crate) connection: Connection,
    pub(crate) user_agent: String,
}

/// A handle on the running thread.
pub(crate) struct LivenessThread {
    stop: oneshot::Sender<()>,
    /// `None` once the thread's outcome has been taken.
    ended: Option<oneshot::Receiver<Result<()>>>,
}

impl LivenessThread {
    pub(crate) fn spawn(work: LivenessWork) -> Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        let work = move || {
            let runtime = Builder::new_current_thread().enable_all().build().context("cannot start a runtime");
            let outcome = runtime.and_then(|runtime| {
                let outcome = runtime.block_on(work.run(stopped));
                // A name lookup that hangs must not hold up the exit.
                runtime.shutdown_background();
                outcome
            });
            // If nobody is listening, the process is about to exit.
            let _ = end.send(outcome);
        };
        thread::Builder::new().name("liveness".into()).spawn(work).context("cannot start a thread")?;
        Ok(Self { stop, ended: Some(ended) })
    }

    /// Waits until the thread ends by itself, which it does only for an error.
    pub(crate) async fn failure(&mut self) -> Result<()> {
        let Some(ended) = &mut self.ended else { return Ok(()) };
        let outcome = ended.await;
        self.ended = None;
        outcome.context("the thread that serves health checks has stopped")?
    }

    /// Frees the Lease, and waits for the thread to end.
    pub(crate) async fn resign(self) {
        drop(self.stop);
        if let Some(ended) = self.ended {
            let _ = ended.await;
        }
    }
}

impl LivenessWork {
    async fn run(self, stopped: oneshot::Receiver<()>) -> Result<()> {
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        let mut election = match self.election {
            Some(election) => Some(election.through(self.connection.reopen(&self.cluster, &self.user_agent).await?)),
            None => None,
        };
        let campaign = async {
            // A replica that cannot see the cluster must not keep the Lease from one that can.
            self.cluster.health().first_sync().await;
            match &mut election {
                Some(election) => election.campaign().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = stopped => {}
            outcome = axum::serve(listener, self.router) => return outcome.map_err(Into::into),
            () = campaign => {}
        }
        if let Some(election) = election {
            election.resign().await;
        }
        Ok(())
    }
}
