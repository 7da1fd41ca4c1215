//! Runs a controller process, from parsing its flags to returning its exit status.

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

/// The name, version and description of a binary.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// The binary's name, which is also the name of its Lease.
    pub name: &'static str,
    /// The binary's version.
    pub version: &'static str,
    /// The description that `--help` shows.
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

/// The handles that a controller needs in order to work. Cheap to clone.
#[derive(Clone)]
pub struct ControllerContext {
    /// The connection to the API server, for feeds and live reads.
    pub cluster: Cluster,
    /// The namespace of the Lease, where the controller keeps its own objects.
    pub namespace: Text,
    /// Says whether this replica is the leader.
    pub leadership: Leadership,
    /// Writes to the cluster while this replica is the leader.
    pub writer: Writer,
    /// Publishes Kubernetes Events.
    pub events: Events,
    /// The sources of `/metrics`, to which the controller adds its own gauges.
    pub exporters: Exporters,
}

/// Runs a controller until SIGTERM or SIGINT, and then exits with 0. An interrupted subcommand exits with 2.
///
/// `controller` must start its feeds (its watches) before its first `await`, because the process is ready as soon as all
/// started feeds have synced.
///
/// It should return only from a subcommand, or if it cannot start. An error from it, like a bad flag
/// or kubeconfig, is printed as one line on standard error and gives exit status 2.
pub fn run<F: clap::Args>(
    program: Program,
    controller: impl AsyncFnOnce(ControllerContext, F) -> anyhow::Result<()>,
) -> ExitCode {
    let outcome = match flags::parse(program) {
        Ok((common, own, mode)) => {
            run_on_this_thread(program, common, mode, async |context| controller(context, own).await)
        }
        Err(error) if error.use_stderr() => Err(anyhow!(flags::one_line(&error))),
        Err(help) => help.exit(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{}: {error:#}", program.name);
            ExitCode::from(2)
        }
    }
}

/// Sets up logging and the async runtime, and runs the controller until it ends.
fn run_on_this_thread(
    program: Program,
    flags: CommonFlags,
    mode: RunMode,
    controller: impl AsyncFnOnce(ControllerContext) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    logging::start(flags.log_format, flags.log_level);
    // One thread keeps up with the largest clusters, and costs the least in wake-ups and memory.
    let runtime = Builder::new_current_thread()
        .enable_all()
        // While watch events keep coming, the idle thread sleeps briefly, so that they are handled in batches.
        .on_thread_park(let_events_gather)
        .build()
        .context("cannot start the async runtime")?;
    let outcome = runtime.block_on(serve(program, flags, mode, controller));
    // Do not wait for blocking tasks, so that a hung DNS lookup cannot delay the exit.
    runtime.shutdown_background();
    outcome
}

/// Listens on `address`. An error names `flag`, the flag that the address came from.
pub async fn bind(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = match TcpListener::bind(address).await {
        // `[::]` means every address, so fall back to `0.0.0.0` on a kernel without IPv6.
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
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let connection = Connection { kubeconfig: flags.kubeconfig, context: flags.context };
    let user_agent = format!("{}/{}", program.name, program.version);
    let cluster = connection.open(&user_agent).await?;

    let namespace = flags.namespace.as_deref().unwrap_or(cluster.default_namespace());
    let election = if flags.leader_elect && mode == RunMode::Controller {
        Some(Election::new(cluster.clone(), Key::new(namespace, program.name)))
    } else {
        None
    };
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
            _ = terminate.recv() => Err(anyhow!("SIGTERM stopped the command before it was done")),
            _ = interrupt.recv() => Err(anyhow!("SIGINT stopped the command before it was done")),
            outcome = controller(context) => outcome,
        };
    }
    let listener = bind("--listen", flags.listen).await?.into_std()?;
    let address = listener.local_addr()?;
    let router = monitor::router(program, &context);
    let work = LivenessWork { listener, router, election, cluster: cluster.clone(), connection, user_agent };

    let mut liveness = None;
    // A separate thread serves health and metrics, and renews the Lease. This future ends only if that thread fails.
    // The biased `select!` first polls this future after the controller has started its feeds. If `/readyz` were served
    // earlier, it would see no feeds and report the process as ready.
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
        // This never returns. It notices when an RBAC permission that was denied has been granted.
        () = cluster.review_denials() => Ok(()),
    };
    // The controller's future has been dropped by now, so it cannot write after the Lease is released.
    if let Some(liveness) = liveness {
        liveness.resign().await;
    }
    outcome
}
