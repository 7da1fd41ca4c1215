//! Where the Fleet comes from: a cluster, or a dump of one.

mod dump;
mod live;
mod liveness;
mod policies;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nodekeep_client::{Connection, Kind};
use nodekeep_disruption::World;
use nodekeep_fleet::{Section, Text};
use serde_json::Value;

use self::liveness::Liveness;
pub(crate) use self::policies::list;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// The kubeconfig file [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Read the output of `kubectl get nodes,pods,... -A -o json|yaml` instead of a cluster; - is standard input
    #[arg(long, global = true, value_name = "DUMP", conflicts_with_all = ["kubeconfig", "context"])]
    from: Vec<PathBuf>,
    /// A scheduler profile that runs the default filters, so that its pods can be known to fit. May be repeated
    #[arg(long, global = true, value_name = "NAME", value_delimiter = ',')]
    scheduler_name: Vec<Text>,
}

/// Which kinds a command needs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    NodesAndPods,
    /// The nodes' Leases and the Jobs, but no catalog.
    WithLiveness,
    WithCatalog,
    /// The catalog, PodDisruptionBudgets, and our own resources.
    WithPolicies,
}

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) world: World,
    /// The kinds of the catalog that could not be had.
    pub(crate) unreadable: Vec<Section>,
    pub(crate) liveness: Liveness,
}

/// A cluster that has been found, or dumps; nothing has been read yet.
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

    pub(crate) fn connect(&self) -> Result<live::Session> {
        ensure!(self.from.is_empty(), "this command changes a cluster, so it cannot take --from");
        live::Session::open(&Connection { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() })
    }

    /// Checks that of the dumps and these other files, at most one is `-`.
    pub(crate) fn check_stdin(&self, others: &[PathBuf]) -> Result<()> {
        ensure!(
            others.iter().chain(&self.from).filter(|path| is_stdin(path)).count() < 2,
            "only one file can be standard input"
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

    pub(crate) fn load(&self, scope: Scope) -> Result<Snapshot> {
        let mut snapshot = match &self.origin {
            Origin::Live(session) => session.load(scope)?,
            Origin::Dumps(paths) => dump::load(paths, scope)?,
        };
        snapshot.world.fleet.catalog.scheduler_names = self.scheduler_names.to_vec();
        Ok(snapshot)
    }
}

/// Whether an object of a file is of this kind. One that was written by hand may lack its `apiVersion`.
pub(crate) fn is_kind(object: &Value, kind: &Kind) -> bool {
    let text = |field| object.get(field).and_then(Value::as_str);
    kind.is(text("apiVersion").unwrap_or(&kind.api_version), text("kind").unwrap_or_default())
}

/// A file that can be read a second time, to find the line of a fault.
pub(crate) fn reopen(path: &Path) -> Option<File> {
    (!is_stdin(path) && path.is_file()).then(|| File::open(path).ok()).flatten()
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Runs `read` on a file, or on standard input for `-`, and puts its name before any error.
pub(crate) fn with_input<T, E: Into<anyhow::Error>>(
    path: &Path,
    read: impl FnOnce(Box<dyn Read>) -> Result<T, E>,
) -> Result<T> {
    if is_stdin(path) {
        return read(Box::new(io::stdin())).map_err(Into::into).context("standard input");
    }
    let outcome = File::open(path).map_err(Into::into).and_then(|file| read(Box::new(file)).map_err(Into::into));
    outcome.with_context(|| path.display().to_string())
}
