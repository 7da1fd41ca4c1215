//! Reads one pod's containers from the API server. The cache holds only each pod's totals, to save memory.

use std::time::Duration;

use nodekeep_client::{Cluster, Feed, Kind, Wire};
use nodekeep_fleet::{Key, KeyRef, QuantityError, Resources, wire};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{sync::Semaphore, time::timeout};

/// The rest of a pod's reply comes from the cache, so it waits only this long for the API server.
const DEADLINE: Duration = Duration::from_secs(2);

static CONCURRENT_READS: Semaphore = Semaphore::const_new(4);

/// One container of a pod, with the resources in its spec.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Container {
    name: String,
    r#type: ContainerType,
    requests: Resources,
    limits: Resources,
}

/// How a container counts towards its pod's total.
#[derive(Clone, Copy, Serialize, JsonSchema)]
enum ContainerType {
    /// The container runs to its end before the next one starts.
    Init,
    /// The container is an init container that keeps running.
    Sidecar,
    /// The container is one of `spec.containers`.
    App,
}

impl Container {
    fn new(container: &wire::Container, r#type: ContainerType) -> Result<Self, QuantityError> {
        Ok(Self {
            name: container.name.to_string(),
            r#type,
            requests: Resources::from_wire(&container.resources.requests)?,
            limits: Resources::from_wire(&container.resources.limits)?,
        })
    }
}

/// Decodes a pod into the list of its containers.
#[derive(Deserialize)]
#[serde(transparent)]
struct PodContainers(wire::Pod);

impl Wire for PodContainers {
    type Record = Vec<Container>;

    fn kind() -> Kind {
        wire::Pod::kind()
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        self.0.identity()
    }

    fn into_record(self) -> Result<Vec<Container>, String> {
        let spec = &self.0.spec;
        let init = spec.init_containers.iter().map(|container| {
            Container::new(container, if container.is_sidecar() { ContainerType::Sidecar } else { ContainerType::Init })
        });
        let app = spec.containers.iter().map(|container| Container::new(container, ContainerType::App));
        init.chain(app).collect::<Result<_, _>>().map_err(|error| error.to_string())
    }
}

/// Returns the pod's containers in the order in which they start, or a sentence that says why they cannot be read.
pub(crate) async fn read(cluster: &Cluster, pod: &Key) -> Result<Vec<Container>, String> {
    let reading = async {
        let _permit = CONCURRENT_READS.acquire().await;
        // The inventory has the right to list pods, but not to get one.
        Feed::<PodContainers>::new(cluster).in_namespace(&pod.namespace).named(&pod.name).list_live().await
    };
    let outcome = timeout(DEADLINE, reading).await.map_err(|_| "the API server did not answer in time: try again")?;
    let (mut found, unreadable) = outcome.map_err(|error| format!("the pod cannot be read: {error}"))?;
    if let Some(pod) = unreadable.first() {
        return Err(format!("the pod cannot be read: {}", pod.error));
    }
    found.pop().ok_or_else(|| "the pod has just been deleted".into())
}
