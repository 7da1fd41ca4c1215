//! Reads a cluster once.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, bail};
use futures_util::future::{LocalBoxFuture, join_all};
use http::StatusCode;
use nodekeep_client::{Cluster, Connection, EachSource, Error, Feed, Kind, Source, each_source};
use nodekeep_disruption::World;
use nodekeep_fleet::{Fleet, Section, Update};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::{Liveness, Scope, Snapshot, policies};
use crate::output::{progress, warn};

pub(crate) struct Session {
    cluster: Cluster,
    runtime: Runtime,
}

#[derive(Default)]
struct LoadState {
    fleet: Fleet,
    objects: usize,
    complaints: Vec<String>,
}

type ListResult = (Kind, Option<Section>, Result<(), Error>);

struct ListRequests<'a> {
    cluster: &'a Cluster,
    scope: Scope,
    loading: &'a Mutex<LoadState>,
    started: Vec<LocalBoxFuture<'a, ListResult>>,
}

impl EachSource for ListRequests<'_> {
    fn visit<S: Source>(&mut self) {
        if S::SECTION.is_some() && matches!(self.scope, Scope::NodesAndPods | Scope::WithLiveness) {
            return;
        }
        let loading = self.loading;
        let listing = Feed::<S>::new(self.cluster).list_once(move |update| {
            let mut loading = loading.lock();
            loading.objects += 1;
            if let Update::SetAside(object) = &update {
                loading.complaints.push(format!("{} {} cannot be read: {}", S::kind().name, object.key, object.error));
            }
            S::apply(&mut loading.fleet, update);
        });
        self.started.push(Box::pin(async { (S::kind(), S::SECTION, listing.await) }));
    }
}

impl Session {
    pub(super) fn open(connection: &Connection) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self {
            cluster: runtime.block_on(connection.open(concat!("kubectl-nodekeep/", env!("CARGO_PKG_VERSION"))))?,
            runtime,
        })
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(crate) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub(super) fn default_namespace(&self) -> &str {
        self.cluster.default_namespace()
    }

    pub(super) fn load(&self, scope: Scope) -> Result<Snapshot> {
        let loading = Mutex::default();
        let mut lists = ListRequests { cluster: &self.cluster, scope, loading: &loading, started: Vec::new() };
        each_source(&mut lists);
        let listings = self.runtime.block_on(async {
            tokio::select! {
                listings = join_all(lists.started) => listings,
                never = show_progress(&loading), if io::stderr().is_terminal() => never,
            }
        });
        progress("");

        let (mut unreadable, mut forbidden, mut fatal) = (Vec::new(), Vec::new(), false);
        for (kind, section, outcome) in listings {
            match outcome {
                Ok(()) => {}
                Err(error) if error.is_not_served() && section.is_some() => {}
                Err(error) if error.is(StatusCode::FORBIDDEN) => {
                    forbidden.push(kind.resource());
                    fatal |= section.is_none();
                    unreadable.extend(section);
                }
                Err(error) => bail!("cannot list {}: {error}", kind.resource()),
            }
        }
        match (fatal, forbidden.join(", ")) {
            (true, kinds) => bail!("you may not list {kinds} across the cluster"),
            (false, kinds) if !kinds.is_empty() => {
                warn(&format!("warning: you may not list {kinds}; answers that depend on them are Unknown"))
            }
            (false, _) => {}
        }
        let LoadState { fleet, complaints, .. } = std::mem::take(&mut *loading.lock());
        complaints.iter().for_each(|complaint| warn(&format!("warning: {complaint}")));
        let mut world = World { fleet, ..World::default() };
        if scope == Scope::WithPolicies {
            self.block_on(policies::load(&self.cluster, &mut world))?;
        }
        let liveness = (scope == Scope::WithLiveness).then(|| self.block_on(Liveness::load(&self.cluster)));
        Ok(Snapshot { world, unreadable, liveness: liveness.transpose()?.unwrap_or_default() })
    }
}

/// A small cluster is read before anything shows.
async fn show_progress<Never>(loading: &Mutex<LoadState>) -> Never {
    loop {
        tokio::time::sleep(Duration::from_millis(300)).await;
        progress(&format!("Reading the cluster: {} objects", loading.lock().objects));
    }
}
