//! A controller's life, from its flags to its exit status.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    process::ExitCode,
};

use anyhow::{Context, anyhow};
use nodekeep_client::{Cluster, Connection, Election, Events, Leadership, Writer, let_events_gather};
use nodekeep_fleet::{Key, Text};
use tokio::{
    net::TcpListener,
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};

use crate::{
    Exporters,
    flags::{self, CommonFlags, RunMode},
    liveness::{LivenessThread, LivenessWork},
    logging, monitor,
};

/// Who a binary is.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// Its name, which is also that of its Lease.
    pub name: &'static str,
    /// Its version.
    pub version: &'static str,
    /// What it does, for `--help`.
    pub about: &'static str,
}

/// The [`Program`] that the calling package describes in its `Cargo.toml`.
#[macro_export]
macro_rules! program {
    () => {
        $crate::Program {
            name: env!("CARGO_PKG_NAME"),
            version: env!("CARGO_PKG_VERSION"),
            about: env!("CARGO_PKG_DESCRIPTION"),
        }
    };
}

/// What a controller is given to work with. Cheap to clone.
#[derive(Clone)]
pub struct ControllerContext {
    /// For feeds and live reads.
    pub cluster: Cluster,
    /// The namespace of the Lease, where the controller keeps its own objects.
    pub namespace: Text,
    /// Whether this replica is the one that acts.
    pub leadership: Leadership,
    /// For changing the cluster.
    pub writer: Writer,
    /// For telling users what happened.
    pub events: Events,
    /// For the controller's own gauges.
    pub exporters: Exporters,
}

/// Runs a controller until SIGTERM or SIGINT, and then exits with 0.
///
/// `controller` must start its feeds before it first waits, since the process is ready once they have synced. It
/// returns only from a subcommand, or if it cannot start: that, like a bad flag or kubeconfig, is one line on standard
/// error and status 2.
pub fn run<F: clap::Args>(
    program: Program,
    controller: impl AsyncFnOnce(ControllerContext, F) -> anyhow::Result<()>,
) -> ExitCode {
    let outcome = match flags::parse(program) {
        Ok((common, own, mode)) => {
            logging::start(common.log_format, common.log_level);
            // One thread keeps up with the largest clusters, and costs the least in wake-ups and memory.
            let runtime = Builder::new_current_thread()
                .enable_all()
                .on_thread_park(let_events_gather)
                .build()
                .context("cannot start");
            runtime.and_then(|runtime| {
                let outcome =
                    runtime.block_on(serve(program, common, mode, async |context| controller(context, own).await));
                // A name lookup that hangs must not hold up the exit.
                runtime.shutdown_background();
                outcome
            })
        }
        Err(error) if error.use_stderr() => Err(anyhow!(flags::one_line(&error))),
        Err(help) => help.exit(),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("{}: {error:#}", program.name);
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Listens where `flag` says, or explains why it cannot.
pub async fn bind(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = match TcpListener::bind(address).await {
        // `[::]` means every address, also on a kernel without IPv6.
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        listener => listener,
    };
    listener.with_context(|| format!("cannot listen on {address}; choose another {flag}"))
}

async fn serve(
    program: Program,
    flags: CommonFlags,
    mode: RunMode,
    controller: impl AsyncFnOnce(ControllerContext) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let connection = Connection { kubeconfig: flags.kubeconfig, context: flags.context };
    let user_agent = format!("{}/{}", program.name, program.version);
    let cluster = connection.open(&user_agent).await?;

    let namespace = flags.namespace.as_deref().unwrap_or(cluster.default_namespace());
    let election = (flags.leader_elect && mode == RunMode::Controller)
        .then(|| Election::new(cluster.clone(), Key::new(namespace, program.name)));
    let leadership = election.as_ref().map_or_else(Leadership::uncontested, Election::leadership);
    let writer = Writer::new(cluster.clone(), leadership.clone());
    let events = Events::spawn(writer.clone(), program.name);
    let context = ControllerContext {
        cluster: cluster.clone(),
        namespace: namespace.into(),
        leadership,
        writer,
        events,
        exporters: Exporters::default(),
    };
    if mode == RunMode::Subcommand {
        return tokio::select! {
            _ = terminate.recv() => Err(anyhow!("stopped before it was done")),
            _ = interrupt.recv() => Err(anyhow!("stopped before it was done")),
            outcome = controller(context) => outcome,
        };
    }
    let listener = bind("--listen", flags.listen).await?.into_std()?;
    let address = listener.local_addr()?;
    let router = monitor::router(program, &context);
    let work = LivenessWork { listener, router, election, cluster: cluster.clone(), connection, user_agent };

    let mut liveness = None;
    // This is first polled after the controller has started its feeds. Before that, the process would look ready.
    let stay_alive = async {
        tracing::info!(version = program.version, %address, "serving metrics and health");
        liveness.insert(LivenessThread::spawn(work)?).failure().await
    };
    let outcome = tokio::select! {
        biased;
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        outcome = controller(context) => outcome,
        outcome = stay_alive => outcome,
        () = cluster.review_denials() => Ok(()),
    };
    // The controller has been dropped by now, so it writes nothing after the Lease is free.
    if let Some(liveness) = liveness {
        liveness.resign().await;
    }
    outcome
}
