//! The cluster that holds the Machines, and a cache of what it holds.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use nodekeep_api::Provider as Settings;
use nodekeep_client::{Cluster, Feed, FeedState, Kind, Wire, Writer};
use nodekeep_fleet::{Entry, Key, KeyRef, Store};
use nodekeep_policy::disruption::cluster_api::{CapiObjects, Object};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;

use super::{Providers, Unusable, is_forbidden};

/// The place of each kind in [`KINDS`].
pub(super) const MACHINE: usize = 0;
pub(super) const SET: usize = 1;
pub(super) const DEPLOYMENT: usize = 2;
pub(super) const CLUSTER: usize = 3;
const KINDS: [&str; 4] = ["Machine", "MachineSet", "MachineDeployment", "Cluster"];

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Of<const KIND: usize>(Object);

impl<const KIND: usize> Wire for Of<KIND> {
    type Record = Entry<Object>;

    fn kind() -> Kind {
        let name = KINDS.get(KIND).copied().unwrap_or_default();
        Kind { api_version: "cluster.x-k8s.io/v1beta2".into(), name: name.into(), plural: name.to_lowercase() + "s" }
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        (self.0.metadata.key(), &self.0.metadata.resource_version)
    }

    fn into_record(self) -> Result<Self::Record, String> {
        Ok(Entry { key: self.0.metadata.key().into(), facts: self.0.slimmed() })
    }
}

pub(super) struct Management {
    pub(super) cluster: Cluster,
    pub(super) writer: Writer,
    /// Held while a group is shrunk, so that two of its Machines are never marked at once.
    pub(super) shrinking: tokio::sync::Mutex<()>,
    kubeconfig: Option<Vec<u8>>,
    /// By the namespace that it is of. Rights to one namespace are enough, so only those that nodes name are watched.
    watches: Mutex<Vec<(String, Arc<Watch>)>>,
}

pub(super) struct Watch {
    pub(super) estate: Arc<Mutex<CapiObjects>>,
    pub(super) cluster: Cluster,
    _feeds: [AbortOnDropHandle<()>; 4],
}

impl Providers {
    /// It reads the Secret each time, and connects anew if that has changed.
    pub(super) async fn management(&self, settings: &Settings) -> Result<Arc<Management>, Unusable> {
        let name = settings.kubeconfig_secret().map(String::from);
        let secret = name.as_ref().map(|name| Key::new(&self.shell.namespace, name));
        let kubeconfig = match &secret {
            Some(secret) => Some(self.kubeconfig(secret).await?),
            None => None,
        };
        if let Some(known) = self.managements.lock().get(&name).filter(|known| known.kubeconfig == kubeconfig) {
            return Ok(Arc::clone(known));
        }
        let cluster = match secret.zip(kubeconfig.as_deref()) {
            Some((secret, text)) => {
                let remote =
                    self.cluster.elsewhere(text, concat!("nodekeep-disruption/", env!("CARGO_PKG_VERSION"))).await;
                remote.map_err(|fault| Unusable::Fault(format!("Secret {secret}: {fault}")))?
            }
            None => self.cluster.aside(),
        };
        let writer = Writer::new(cluster.clone(), self.shell.leadership.clone());
        let management =
            Management { cluster, writer, shrinking: Default::default(), kubeconfig, watches: Mutex::default() };
        Ok(Arc::clone(self.managements.lock().entry(name).insert_entry(Arc::new(management)).get()))
    }

    async fn kubeconfig(&self, key: &Key) -> Result<Vec<u8>, Unusable> {
        let fault = |why: &str| Unusable::Fault(format!("Secret {key} {why}"));
        let secret = match self.cluster.get::<Secret>(&Kind::of::<Secret>(), key.borrowed()).await {
            Err(error) if is_forbidden(&error) => {
                return Err(fault("may not be read: add it to the chart's providers.clusterAPI.kubeconfigSecrets"));
            }
            found => found?.ok_or_else(|| fault("does not exist"))?,
        };
        let mut data = secret.data.unwrap_or_default();
        let value = data.remove("value").or_else(|| data.remove("kubeconfig"));
        Ok(value.ok_or_else(|| fault("has no key value or kubeconfig"))?.0)
    }
}

impl Management {
    pub(super) fn watch(&self, namespace: &str) -> Arc<Watch> {
        let watches = &mut *self.watches.lock();
        let known = watches.iter().find(|(other, _)| other == namespace).map(|(_, watch)| Arc::clone(watch));
        known.unwrap_or_else(|| {
            let watch = Arc::new(Watch::start(self.cluster.aside(), namespace));
            watches.push((namespace.into(), Arc::clone(&watch)));
            watch
        })
    }

    /// Stops the watches that nobody holds. Returns whether any is left.
    pub(super) fn prune(&self) -> bool {
        let watches = &mut *self.watches.lock();
        watches.retain(|(_, watch)| Arc::strong_count(watch) > 1);
        !watches.is_empty()
    }
}

impl Watch {
    fn start(cluster: Cluster, namespace: &str) -> Self {
        type Field = fn(&mut CapiObjects) -> &mut Store<Entry<Object>>;
        fn follow<const KIND: usize>(
            at: (&Cluster, &str, &Arc<Mutex<CapiObjects>>),
            store: Field,
        ) -> AbortOnDropHandle<()> {
            let (feed, estate) = (Feed::<Of<KIND>>::new(at.0).in_namespace(at.1), Arc::clone(at.2));
            AbortOnDropHandle::new(feed.spawn(move |update| store(&mut estate.lock()).update(update, |_, _| ())))
        }
        let estate = Arc::default();
        let at = (&cluster, namespace, &estate);
        let feeds = [
            follow::<MACHINE>(at, |estate| &mut estate.machines),
            follow::<SET>(at, |estate| &mut estate.sets),
            follow::<DEPLOYMENT>(at, |estate| &mut estate.deployments),
            follow::<CLUSTER>(at, |estate| &mut estate.clusters),
        ];
        Self { estate, cluster, _feeds: feeds }
    }

    pub(super) fn is_starting(&self) -> bool {
        self.cluster.health().feeds().iter().any(|(_, state)| *state == FeedState::Starting)
    }

    /// Why its cache cannot be used.
    pub(super) fn fault(&self) -> Option<String> {
        self.cluster.health().feeds().into_iter().find_map(|(kind, state)| match state {
            FeedState::Synced => None,
            FeedState::Starting => Some(format!("Cluster API's {kind}s have not been read yet")),
            FeedState::Denied(_) | FeedState::Forbidden => Some(format!("{OFF}. We may not list and watch {kind}s")),
            FeedState::Broken(why) => Some(format!("Cluster API's {kind}s cannot be read: {why}")),
        })
    }
}

pub(super) const OFF: &str = "Cluster API is switched off: set the chart's providers.clusterAPI.enabled, \
                             or give the kubeconfig's user the rights";
