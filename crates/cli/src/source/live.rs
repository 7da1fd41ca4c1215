//! Loads a snapshot from the API server, by listing each kind once.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, bail};
use futures_util::future::{LocalBoxFuture, join_all};
use http::StatusCode;
use nodekeep_client::{Cluster, Connection, EachSource, Error, Feed, Kind, Source, each_source};
use nodekeep_fleet::{CatalogKind, Fleet, Update, wire};
use nodekeep_policy::disruption::preflight::RelatedObjects;
use nodekeep_state::ClusterState;
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::{Liveness, Scope, Snapshot, policies, related};
use crate::output::{progress, warn};

/// A connection to a cluster, with the runtime that drives its requests.
pub(crate) struct Session {
    cluster: Cluster,
    runtime: Runtime,
}

/// What the concurrent list requests have read so far.
#[derive(Default)]
struct LoadState {
    fleet: Fleet,
    objects: usize,
    /// A message for each object that could not be decoded.
    decode_errors: Vec<String>,
}

/// The outcome of listing one kind.
struct ListResult {
    kind: Kind,
    /// The kind's section of the catalog. It is `None` for nodes and pods, which every command needs.
    section: Option<CatalogKind>,
    outcome: Result<(), Error>,
}

/// Starts a list request for each kind that `scope` needs.
struct ListRequests<'a> {
    cluster: &'a Cluster,
    scope: Scope,
    loading: &'a Mutex<LoadState>,
    started: Vec<LocalBoxFuture<'a, ListResult>>,
}

impl EachSource for ListRequests<'_> {
    fn visit<S: Source>(&mut self) {
        if S::SECTION.is_some_and(|section| !self.scope.includes(section)) {
            return;
        }
        if S::SECTION.is_some_and(CatalogKind::is_for_admission) && self.scope != Scope::WithAdmission {
            return;
        }
        let loading = self.loading;
        let listing = Feed::<S>::new(self.cluster).list_once(move |update| {
            let mut loading = loading.lock();
            loading.objects += 1;
            if let Update::SetAside(object) = &update {
                loading.decode_errors.push(format!(
                    "{} {} cannot be read: {}",
                    S::kind().name,
                    object.key,
                    object.error
                ));
            }
            S::apply(&mut loading.fleet, update);
        });
        self.started
            .push(Box::pin(async { ListResult { kind: S::kind(), section: S::SECTION, outcome: listing.await } }));
    }
}

impl Session {
    pub(super) fn open(connection: &Connection) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self {
            cluster: runtime
                .block_on(connection.open(concat!("kubectl-nodekeep/", env!("CARGO_PKG_VERSION"))))?
                .waiting_when_throttled(),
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

        let unreadable = forbidden_sections(listings)?;
        let LoadState { fleet, decode_errors, .. } = std::mem::take(&mut *loading.lock());
        decode_errors.iter().for_each(|error| warn(&format!("warning: {error}")));
        let mut state = ClusterState { fleet, ..ClusterState::default() };
        if scope == Scope::WithPolicies {
            self.block_on(policies::load(&self.cluster, &mut state))?;
        }
        let mut liveness = Liveness::default();
        if scope == Scope::WithLiveness {
            liveness = self.block_on(Liveness::load(&self.cluster))?;
        }
        let mut related = RelatedObjects::default();
        if let Scope::ForPreflight(labels) = scope {
            let budgets = policies::list::<wire::DisruptionBudget>(&self.cluster);
            let others = related::load(&self.cluster, &state.fleet, labels);
            (state.budgets, related) = self.block_on(async { tokio::try_join!(budgets, others) })?;
        }
        Ok(Snapshot { state, unreadable, liveness, related, last_heartbeat: None })
    }
}

/// Returns the kinds in the catalog that the user may not list, and warns about them. Fails if the user may not list
/// nodes or pods, or if a request failed for another reason.
fn forbidden_sections(results: Vec<ListResult>) -> Result<Vec<CatalogKind>> {
    let mut sections = Vec::new();
    let mut resources = Vec::new();
    let mut lacks_required_kind = false;
    for ListResult { kind, section, outcome } in results {
        match outcome {
            Ok(()) => {}
            Err(error) if error.is_not_served() && section.is_some() => {}
            Err(error) if error.is(StatusCode::FORBIDDEN) => {
                // The answer itself lists the unreadable kinds of admission, as not counted.
                if !section.is_some_and(CatalogKind::is_for_admission) {
                    resources.push(kind.resource());
                }
                lacks_required_kind |= section.is_none();
                sections.extend(section);
            }
            Err(error) => bail!("cannot list {}: {error}", kind.resource()),
        }
    }
    let resources = resources.join(", ");
    if lacks_required_kind {
        bail!("you may not list {resources} across the cluster: ask for that permission, or read a dump with --from");
    }
    if !resources.is_empty() {
        warn(&format!("warning: you may not list {resources}, so the answers that depend on them are Unknown"));
    }
    Ok(sections)
}

/// Shows how many objects have been read. It waits before the first update, so a small cluster shows no progress line.
async fn show_progress<Never>(loading: &Mutex<LoadState>) -> Never {
    loop {
        tokio::time::sleep(Duration::from_millis(300)).await;
        progress(&format!("Reading the cluster: {} objects so far", loading.lock().objects));
    }
}
