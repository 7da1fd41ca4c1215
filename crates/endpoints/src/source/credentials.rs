//! The Secrets that registries are asked with. A namespace is watched only while one of its sources names a Secret.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use k8s_openapi::api::core::v1::Secret;
use nodekeep_api::marks;
use nodekeep_client::{Cluster, Feed, Kind, Wire, WireHeader};
use nodekeep_fleet::{Entry, Key, KeyRef, Text};
use parking_lot::Mutex;
use serde::Deserialize;

use super::watched::Watched;

/// The keys of a Secret that we know.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Credentials {
    pub(super) token: Option<k8s_openapi::ByteString>,
    pub(super) username: Option<k8s_openapi::ByteString>,
    pub(super) password: Option<k8s_openapi::ByteString>,
    #[serde(rename = "ca.crt")]
    pub(super) authorities: Option<k8s_openapi::ByteString>,
}

#[derive(Deserialize)]
struct WireSecret {
    metadata: WireHeader,
    #[serde(default)]
    data: Credentials,
}

impl Wire for WireSecret {
    type Record = Entry<Credentials>;

    fn kind() -> Kind {
        Kind::of::<Secret>()
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        self.metadata.identity()
    }

    fn into_record(self) -> Result<Self::Record, String> {
        Ok(Entry { key: self.identity().0.into(), facts: self.data })
    }
}

/// By namespace.
#[derive(Default)]
pub(crate) struct Secrets(Mutex<HashMap<Text, Weak<Watched<Credentials>>>>);

/// One Secret, as it changes.
pub(super) struct SecretWatch {
    key: Key,
    namespace: Arc<Watched<Credentials>>,
}

impl Secrets {
    pub(super) fn open(&self, cluster: &Cluster, key: &Key) -> SecretWatch {
        let mut watched = self.0.lock();
        watched.retain(|_, namespace| namespace.strong_count() > 0);
        let namespace = watched.get(&key.namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Without the label, whoever writes a resource could have any Secret of its namespace sent to their URL.
            let selector = format!("{}=true", marks::CREDENTIALS);
            let feed = |cluster: &_| Feed::<WireSecret>::new(cluster).in_namespace(&key.namespace).labelled(&selector);
            Arc::new(Watched::start(cluster, feed))
        });
        watched.insert(key.namespace.clone(), Arc::downgrade(&namespace));
        SecretWatch { key: key.clone(), namespace }
    }
}

impl SecretWatch {
    pub(super) async fn read(&self) -> Result<Credentials, String> {
        self.namespace.until(|state| state.has_listed() || state.problem().is_some()).await;
        self.current()
    }

    /// Waits until it is no longer `known`.
    pub(super) async fn changed(&self, known: &Result<Credentials, String>) {
        self.namespace.until(|_| self.current() != *known).await;
    }

    /// What we last knew will do while the API server is away.
    fn current(&self) -> Result<Credentials, String> {
        let (Key { namespace, name }, problem) = (&self.key, self.namespace.problem());
        if self.namespace.is_denied() {
            return Err(format!(
                "the controller may not read Secrets in {namespace}: add that to the chart's secretNamespaces"
            ));
        }
        let found = self.namespace.read(|secrets| secrets.facts(namespace, name).cloned());
        let missing = || format!("there is no Secret {name} with the label {}=true", marks::CREDENTIALS);
        found.ok_or_else(|| problem.filter(|_| !self.namespace.has_listed()).unwrap_or_else(missing))
    }
}
