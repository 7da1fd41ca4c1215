//! Watches the Secrets that hold the credentials for registries.
//!
//! The Secrets of a namespace are watched only while a source in that namespace refers to one.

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

/// The keys of a Secret that the controller uses.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Credentials {
    pub(super) token: Option<k8s_openapi::ByteString>,
    pub(super) username: Option<k8s_openapi::ByteString>,
    pub(super) password: Option<k8s_openapi::ByteString>,
    #[serde(rename = "ca.crt")]
    pub(super) ca_bundle: Option<k8s_openapi::ByteString>,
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

/// The running watches of Secrets, keyed by namespace.
#[derive(Default)]
pub(crate) struct Secrets(Mutex<HashMap<Text, Weak<Watched<Credentials>>>>);

/// A handle to one Secret. The watch of the Secret's namespace runs for as long as such a handle exists.
pub(super) struct SecretWatch {
    key: Key,
    namespace: Arc<Watched<Credentials>>,
}

impl Secrets {
    pub(super) fn watch(&self, cluster: &Cluster, key: &Key) -> SecretWatch {
        let mut watched = self.0.lock();
        watched.retain(|_, namespace| namespace.strong_count() > 0);
        let namespace = watched.get(&key.namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Only Secrets with this label are read. Otherwise, whoever writes a resource could have any Secret of its
            // namespace sent to a URL of their choice.
            let selector = format!("{}=true", marks::CREDENTIALS);
            let feed = |cluster: &_| Feed::<WireSecret>::new(cluster).in_namespace(&key.namespace).labelled(&selector);
            Arc::new(Watched::start(cluster, feed))
        });
        watched.insert(key.namespace.clone(), Arc::downgrade(&namespace));
        SecretWatch { key: key.clone(), namespace }
    }
}

impl SecretWatch {
    /// Waits until the watch has synced or failed, and then returns the credentials.
    pub(super) async fn read(&self) -> Result<Credentials, String> {
        self.namespace.until(|state| state.has_listed() || state.problem().is_some()).await;
        self.current()
    }

    /// Waits until the credentials, or the error in reading them, differ from `known`.
    pub(super) async fn changed(&self, known: &Result<Credentials, String>) {
        self.namespace.until(|_| self.current() != *known).await;
    }

    /// Returns the cached credentials, which stay in use while the API server is unreachable.
    fn current(&self) -> Result<Credentials, String> {
        let Key { namespace, name } = &self.key;
        if self.namespace.is_denied() {
            return Err(format!(
                "the controller is not permitted to read Secrets in namespace {namespace}: \
                 add that namespace to the chart's value endpoints.secretNamespaces"
            ));
        }
        if let Some(credentials) = self.namespace.read(|secrets| secrets.facts(namespace, name).cloned()) {
            return Ok(credentials);
        }
        if !self.namespace.has_listed()
            && let Some(problem) = self.namespace.problem()
        {
            return Err(problem);
        }
        Err(format!("there is no Secret {name} with the label {}=true: create or label it", marks::CREDENTIALS))
    }
}
