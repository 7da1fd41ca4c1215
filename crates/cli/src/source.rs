//! Loads the cluster's objects, either from the API server or from a dump made with `kubectl get`.

mod dump;
mod live;
mod liveness;
mod policies;
mod related;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nodekeep_client::{Connection, Feed, Kind};
use nodekeep_fleet::{CatalogKind, Fleet, Text, wire};
use nodekeep_policy::disruption::preflight::RelatedObjects;
use nodekeep_state::ClusterState;
use serde_json::Value;

use self::liveness::Liveness;
pub(crate) use self::{live::Session, policies::list, related::WorkloadLabels};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Use this kubeconfig file [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Use this kubeconfig context [default: the current context]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Read the output of `kubectl get nodes,pods,... -A -o json|yaml` or `kubectl cluster-info dump -A` from this file
    /// or directory instead of a cluster. Use - for standard input
    #[arg(long, global = true, value_name = "DUMP", conflicts_with_all = ["kubeconfig", "context"])]
    from: Vec<PathBuf>,
    /// Assume that this scheduler profile runs the default filters, so that the fit of its pods can be checked. This
    /// flag may be repeated
    #[arg(long, global = true, value_name = "NAME", value_delimiter = ',')]
    scheduler_name: Vec<Text>,
}

/// The kinds of object that a command needs. Every scope includes nodes and pods.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// The command needs nothing else.
    NodesAndPods,
    /// The command also needs the namespaces.
    WithNamespaces,
    /// The command also needs the nodes' Leases and the Jobs.
    WithLiveness,
    /// The command also needs the catalog: the other objects that affect scheduling, such as volumes and namespaces.
    WithCatalog,
    /// The command also needs the catalog, with the kinds that apply to new pods, such as ResourceQuotas.
    WithAdmission,
    /// The command also needs the catalog, PodDisruptionBudgets and nodekeep's own resources.
    WithPolicies,
    /// The command also needs the catalog, PodDisruptionBudgets, and the objects that say what an eviction breaks.
    ForPreflight(WorkloadLabels),
}

impl Scope {
    fn includes(self, section: CatalogKind) -> bool {
        match self {
            Self::NodesAndPods | Self::WithLiveness => false,
            Self::WithNamespaces => section == CatalogKind::Namespace,
            _ => true,
        }
    }
}

/// The objects that were loaded for a command.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) state: ClusterState,
    /// The kinds in the catalog that the user may not list, or that the dump leaves out.
    pub(crate) unreadable: Vec<CatalogKind>,
    pub(crate) liveness: Liveness,
    pub(crate) related: RelatedObjects,
    /// The latest heartbeat of a node in a dump.
    pub(crate) last_heartbeat: Option<jiff::Timestamp>,
}

/// A cluster connection or a list of dumps, from which nothing has been read yet.
pub(crate) struct Source<'a> {
    origin: Origin<'a>,
    scheduler_names: &'a [Text],
}

enum Origin<'a> {
    Live(Box<live::Session>),
    Dumps(&'a [PathBuf]),
}

impl Flags {
    pub(crate) fn open(&self) -> Result<Source<'_>> {
        let origin =
            if self.from.is_empty() { Origin::Live(Box::new(self.connect()?)) } else { Origin::Dumps(&self.from) };
        Ok(Source { origin, scheduler_names: &self.scheduler_name })
    }

    pub(crate) fn scheduler_names(&self) -> &[Text] {
        &self.scheduler_name
    }

    pub(crate) fn is_dump(&self) -> bool {
        !self.from.is_empty()
    }

    pub(crate) fn connect(&self) -> Result<live::Session> {
        ensure!(self.from.is_empty(), "this command changes a cluster, so it cannot take --from: remove that flag");
        live::Session::open(&Connection { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() })
    }

    /// Checks that at most one of the dumps and `others` is `-`, because standard input can be read only once.
    pub(crate) fn check_stdin(&self, others: &[PathBuf]) -> Result<()> {
        ensure!(
            others.iter().chain(&self.from).filter(|path| is_stdin(path)).count() < 2,
            "standard input can be read only once: give - for at most one file"
        );
        Ok(())
    }
}

impl Source<'_> {
    pub(crate) fn default_namespace(&self) -> &str {
        match &self.origin {
            Origin::Live(session) => session.default_namespace(),
            Origin::Dumps(_) => "default",
        }
    }

    /// Adds the Deployments, which `drain.replaceFirst` depends on. Those of a dump have been loaded already.
    pub(crate) fn add_deployments(&self, fleet: &mut Fleet) -> Result<()> {
        let Origin::Live(session) = &self.origin else { return Ok(()) };
        let deployments = &mut fleet.catalog.deployments;
        let feed = Feed::<wire::Deployment>::new(session.cluster());
        match session.block_on(feed.list_once(|update| deployments.update(update, |_, _| ()))) {
            // The answer then says for each pod that its Deployment could not be read.
            Err(error) if error.is(http::StatusCode::FORBIDDEN) => Ok(()),
            listed => listed.context("cannot list deployments"),
        }
    }

    pub(crate) fn load(&self, scope: Scope) -> Result<Snapshot> {
        let mut snapshot = match &self.origin {
            Origin::Live(session) => session.load(scope)?,
            Origin::Dumps(paths) => dump::load(paths, scope)?,
        };
        snapshot.state.fleet.catalog.scheduler_names = self.scheduler_names.to_vec();
        Ok(snapshot)
    }
}

/// Whether an object from a file is of this kind. An object that was written by hand may leave out its `apiVersion`.
pub(crate) fn is_kind(object: &Value, kind: &Kind) -> bool {
    let text = |field| object.get(field).and_then(Value::as_str);
    kind.is(text("apiVersion").unwrap_or(&kind.api_version), text("kind").unwrap_or_default())
}

/// Opens a file a second time, to find the line of an error. Returns `None` for a pipe, which cannot be read again.
pub(crate) fn reopen(path: &Path) -> Option<File> {
    if is_stdin(path) || !path.is_file() {
        return None;
    }
    File::open(path).ok()
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Returns the name by which a message refers to a file or to standard input.
pub(crate) fn input_name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// Runs `read` on a file, or on standard input for `-`, and prefixes any error with the file's name.
pub(crate) fn with_input<T, E: Into<anyhow::Error>>(
    path: &Path,
    read: impl FnOnce(Box<dyn Read>) -> Result<T, E>,
) -> Result<T> {
    if is_stdin(path) {
        return read(Box::new(io::stdin())).map_err(Into::into).with_context(|| input_name(path));
    }
    let outcome = File::open(path).map_err(Into::into).and_then(|file| read(Box::new(file)).map_err(Into::into));
    outcome.with_context(|| input_name(path))
}
