//! Lists a kind from the API server when a caller asks for it, instead of watching it.
//!
//! The kind thus costs nothing while nobody has the page open, and cannot make the inventory stale or unready.

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use nodekeep_client::{Cluster, Error, Feed, Wire};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

/// All callers share one list for this long, which limits the load on the API server.
const MAX_AGE: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(5);

/// A list of objects that was read from the API server.
#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub(crate) struct Listing<T> {
    pub(crate) items: Vec<T>,
    /// The objects that cannot be decoded, and that `items` therefore leaves out.
    unreadable: Vec<UnreadableObject>,
    /// Why the inventory cannot list this kind at all. If it is set, `items` is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    unavailable: Option<Unavailable>,
}

/// An object that this version of the inventory cannot decode.
#[derive(Clone, Serialize, JsonSchema)]
struct UnreadableObject {
    name: String,
    message: String,
}

/// Why a kind cannot be listed until an administrator acts.
#[derive(Clone, Serialize, JsonSchema)]
struct Unavailable {
    /// `NotInstalled` if the kind's CRD is missing, or `Forbidden` if the inventory may not list it.
    code: &'static str,
    /// The reason, as a sentence for people.
    message: String,
}

/// A list, or a sentence that says why the API server has not given one.
type Outcome<T> = Result<Listing<T>, String>;

struct Snapshot<T> {
    outcome: Outcome<T>,
    read_at: Instant,
}

pub(crate) struct LiveList<W: Wire> {
    cluster: Cluster,
    limit: Option<usize>,
    latest: Arc<Mutex<Option<Snapshot<W::Record>>>>,
}

impl<W: Wire<Record: Clone + Send>> LiveList<W> {
    /// If there is a `limit`, only that many objects are read, in the order of their names.
    pub(crate) fn new(cluster: &Cluster, limit: Option<usize>) -> Self {
        Self { cluster: cluster.clone(), limit, latest: Arc::default() }
    }

    pub(crate) async fn get(&self) -> Outcome<W::Record> {
        let mut latest = Arc::clone(&self.latest).lock_owned().await;
        if let Some(snapshot) = latest.as_ref().filter(|snapshot| snapshot.read_at.elapsed() < MAX_AGE) {
            return snapshot.outcome.clone();
        }
        let (feed, limit) = (Feed::<W>::new(&self.cluster), self.limit);
        // The task finishes even if this caller disconnects, so that the next caller does not start another list.
        let reading = tokio::spawn(async move {
            let outcome = read(feed, limit).await;
            *latest = Some(Snapshot { outcome: outcome.clone(), read_at: Instant::now() });
            outcome
        });
        reading.await.map_err(|error| error.to_string())?
    }
}

async fn read<W: Wire<Record: Send>>(feed: Feed<W>, limit: Option<usize>) -> Outcome<W::Record> {
    let resource = W::kind().resource();
    let listing = async {
        match limit {
            Some(limit) => feed.list_first(limit).await,
            None => feed.list_live().await,
        }
    };
    match timeout(DEADLINE, listing).await {
        Ok(Ok((items, unreadable))) => {
            let unreadable = unreadable
                .iter()
                .map(|it| UnreadableObject { name: it.key.to_string(), message: it.error.to_string() });
            Ok(Listing { items, unreadable: unreadable.collect(), unavailable: None })
        }
        Ok(Err(error)) => match Unavailable::of(&error, &resource) {
            Some(why) => Ok(Listing { items: Vec::new(), unreadable: Vec::new(), unavailable: Some(why) }),
            None => Err(format!("{resource} cannot be listed: {error}")),
        },
        Err(_) => Err(format!("the API server did not list {resource} in time")),
    }
}

impl Unavailable {
    fn of(error: &Error, resource: &str) -> Option<Self> {
        if error.is_not_served() {
            let message = format!("the cluster does not serve {resource}: the disruption chart installs that CRD");
            Some(Self { code: "NotInstalled", message })
        } else if error.is(StatusCode::FORBIDDEN) {
            let message = format!(
                "the inventory may not list {resource}: set the chart's value inventory.api.readRotations=true"
            );
            Some(Self { code: "Forbidden", message })
        } else {
            None
        }
    }
}
