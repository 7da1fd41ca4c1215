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
const REPEATS_MUTED_FOR: Duration = Duration::from_secs(120);
/// At most 20 a second.
const GAP: Duration = Duration::from_millis(50);

/// Something that happened to an object.
pub struct Event {
    /// The kind of the object.
    pub kind: Kind,
    /// Its namespace and name.
    pub key: Key,
    /// Its UID, by which `kubectl describe` finds the Event.
    pub uid: Box<str>,
    /// Whether someone should look.
    pub severity: Severity,
    /// A stable code.
    pub reason: String,
    /// What happened, in words.
    pub note: String,
}

impl Event {
    /// An Event about one of our custom resources.
    pub fn about<K: CustomKind>(object: &Custom<K>, severity: Severity, reason: impl Display, note: String) -> Self {
        let Header { key, uid, .. } = object.header.clone();
        Self { kind: Kind::of::<K>(), key, uid, severity, reason: reason.to_string(), note }
    }
}

/// Whether someone should look at an Event.
#[derive(Clone, Copy, Debug, Serialize)]
pub enum Severity {
    /// No.
    Normal,
    /// Yes.
    Warning,
}

/// Publishes Events on a best-effort basis: repeats are muted, and a flood is dropped. Cheap to clone.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    /// Starts the task that sends them, in the name of `program`.
    pub fn spawn(writer: Writer, program: &'static str) -> Self {
        let (sender, receiver) = mpsc::channel(MAX_WAITING);
        tokio::spawn(send_all(receiver, writer, program));
        Self(sender)
    }

    /// Logs the Event and queues it.
    pub fn publish(&self, event: Event) {
        tracing::info!(kind = event.kind.name, object = %event.key, reason = event.reason, "{}", event.note);
        if self.0.try_send(event).is_err() {
            tracing::debug!("too many Events are waiting; dropped one");
        }
    }
}

async fn send_all(mut receiver: mpsc::Receiver<Event>, writer: Writer, program: &str) {
    let (kind, hasher) = (Kind::of::<events::Event>(), RandomState::new());
    let instance = std::env::var("HOSTNAME").unwrap_or_else(|_| program.into());
    let mut recent = HashMap::<u64, Instant>::new();
    while let Some(event) = receiver.recv().await {
        recent.retain(|_, sent| sent.elapsed() < REPEATS_MUTED_FOR);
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
        match writer.create(&kind, if namespace.is_empty() { "default" } else { namespace }, &body).await {
            Ok(_) => drop(recent.insert(fingerprint, Instant::now())),
            Err(error) => tracing::warn!(object = %event.key, %error, "cannot publish an Event"),
        }
        sleep(GAP).await;
    }
}
