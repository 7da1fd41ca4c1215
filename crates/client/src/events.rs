//! Kubernetes Events, sent in the background so that no reconciler waits for one.

use std::{
    collections::HashMap,
    fmt::Display,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{api::events::v1 as events, apimachinery::pkg::apis::meta::v1::MicroTime};
use nodekeep_fleet::Key;
use serde::Serialize;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::{Custom, CustomKind, Header, Kind, Writer};

const MAX_WAITING: usize = 1024;
const MAX_NOTE_BYTES: usize = 1024;
const DEDUPLICATION_WINDOW: Duration = Duration::from_secs(120);
/// The pause after each Event, which limits the rate to 20 Events a second.
const SEND_INTERVAL: Duration = Duration::from_millis(50);

/// A Kubernetes Event about one object.
pub struct Event {
    /// The kind of the object.
    pub kind: Kind,
    /// The object's namespace and name.
    pub key: Key,
    /// The object's UID, by which `kubectl describe` finds the Event.
    pub uid: Box<str>,
    /// The Event's `type`.
    pub severity: Severity,
    /// A stable, machine-readable code for what happened.
    pub reason: String,
    /// A message that tells a person what happened.
    pub note: String,
}

impl Event {
    /// Creates an Event about a nodekeep custom resource.
    pub fn about<K: CustomKind>(object: &Custom<K>, severity: Severity, reason: impl Display, note: String) -> Self {
        let Header { key, uid, .. } = object.header.clone();
        Self { kind: Kind::of::<K>(), key, uid, severity, reason: reason.to_string(), note }
    }
}

/// The `type` of an Event.
#[derive(Clone, Copy, Debug, Serialize)]
pub enum Severity {
    /// The Event reports normal operation.
    Normal,
    /// The Event reports something that a person should look at.
    Warning,
}

/// Publishes Events on a best-effort basis. An Event is dropped if it repeats a recent one, or if too many are waiting.
/// Cheap to clone.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    /// Starts the task that sends Events, with `program` as their reporting controller.
    pub fn spawn(writer: Writer, program: &'static str) -> Self {
        let (sender, receiver) = mpsc::channel(MAX_WAITING);
        tokio::spawn(send_all(receiver, writer, program));
        Self(sender)
    }

    /// Logs the Event and queues it.
    pub fn publish(&self, event: Event) {
        tracing::info!(kind = event.kind.name, object = %event.key, reason = event.reason, "{}", event.note);
        if self.0.try_send(event).is_err() {
            tracing::debug!("dropped an Event, because too many are waiting to be sent");
        }
    }
}

async fn send_all(mut receiver: mpsc::Receiver<Event>, writer: Writer, program: &str) {
    let kind = Kind::of::<events::Event>();
    let hasher = RandomState::new();
    let instance = std::env::var("HOSTNAME").unwrap_or_else(|_| program.into());
    let mut recent = HashMap::<u64, Instant>::new();
    while let Some(event) = receiver.recv().await {
        recent.retain(|_, sent| sent.elapsed() < DEDUPLICATION_WINDOW);
        let fingerprint = hasher.hash_one((event.key.borrowed(), &event.uid, &event.reason, &event.note));
        if recent.contains_key(&fingerprint) {
            continue;
        }
        let Key { namespace, name } = &event.key;
        let body = json!({
            "metadata": {"generateName": format!("{name:.200}-")},
            "regarding": {
                "apiVersion": event.kind.api_version,
                "kind": event.kind.name,
                "namespace": namespace,
                "name": name,
                "uid": event.uid,
            },
            "eventTime": MicroTime(Timestamp::now()),
            "type": event.severity,
            "reason": event.reason,
            "action": "Reconcile",
            "note": event.note.get(..event.note.floor_char_boundary(MAX_NOTE_BYTES)),
            "reportingController": format!("nodekeep.dev/{program}"),
            "reportingInstance": instance,
        });
        // Kubernetes keeps the Events of cluster-scoped objects in `default`.
        let event_namespace = if namespace.is_empty() { "default" } else { namespace };
        match writer.create(&kind, event_namespace, &body).await {
            Ok(_) => {
                recent.insert(fingerprint, Instant::now());
            }
            Err(error) => tracing::warn!(object = %event.key, %error, "cannot publish an Event"),
        }
        sleep(SEND_INTERVAL).await;
    }
}
