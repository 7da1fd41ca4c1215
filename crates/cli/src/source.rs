//! Where the Fleet comes from: a cluster, or a dump of one.

mod dump;
mod live;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nodekeep_client::Connection;
use nodekeep_fleet::{Fleet, Section};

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
    pub(crate) from: Vec<PathBuf>,
}

/// Which kinds a command needs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    NodesAndPods,
    WithCatalog,
}

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) fleet: Fleet,
    /// The kinds of the catalog that could not be had.
    pub(crate) unreadable: Vec<Section>,
}

/// A cluster that has been found, or dumps; nothing has been read yet.
pub(crate) enum Source<'a> {
    Live(Box<live::Session>),
    Dumps(&'a [PathBuf]),
}

impl Flags {
    pub(crate) fn open(&self) -> Result<Source<'_>> {
        if !self.from.is_empty() {
            return Ok(Source::Dumps(&self.from));
        }
        let connection = Connection { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() };
        Ok(Source::Live(Box::new(live::Session::open(&connection)?)))
    }
}

impl Source<'_> {
    pub(crate) fn default_namespace(&self) -> &str {
        match self {
            Self::Live(session) => session.default_namespace(),
            Self::Dumps(_) => "default",
        }
    }

    pub(crate) fn load(&self, scope: Scope) -> Result<Snapshot> {
        match self {
            Self::Live(session) => session.load(scope),
            Self::Dumps(paths) => dump::load(paths),
        }
    }
}

pub(crate) fn is_stdin(path: &Path) -> bool {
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
