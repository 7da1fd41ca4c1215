//! Plays the kubelet for one node's status.

mod record;
mod status;
mod wire;

use std::{
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use ipnet::{IpNet, Ipv4Net};
use jiff::Timestamp;
use nodekeep_client::{Error, Event, Next, Severity, Wire as _};
use nodekeep_fleet::{Key, Text};
use serde_json::{Map, Value};

pub(crate) use self::{
    record::{Fault, Node},
    status::kubelet_labels,
    wire::Node as Wire,
};
use crate::{
    controller::Controller,
    templates::Template,
    timing::{next_heartbeat, plus},
};

/// Half of the range that is set aside for benchmarks. Pods have the other half.
const NODE_RANGE: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(198, 19, 0, 0), 16));
/// How often an idle kubelet repeats its status.
const IDLE_REPORT: Duration = Duration::from_secs(300);

impl Controller {
    pub(crate) async fn reconcile_node(&self, name: &Text) -> Result<Next, Error> {
        let (exists, held) = {
            let state = self.state.lock();
            (state.node(name).is_some(), state.controlled_node(name).cloned())
        };
        let Some(node) = held else {
            return if !exists && self.named.contains(name) {
                self.create_named(name).await
            } else {
                Ok(Next::OnChange)
            };
        };
        node.annotation_errors
            .iter()
            .for_each(|error| self.warn_about_node(name, &node.uid, "InvalidAnnotation", error));

        let now = Timestamp::now();
        let initialization =
            self.templates.initialization.as_ref().filter(|_| !self.state.lock().initialized.contains(&node.uid));
        let heartbeat = self.templates.heartbeat.as_ref();
        let period = if heartbeat.is_some() { self.flags.heartbeat_interval } else { IDLE_REPORT };
        // The stored time is rounded down, by less than a second.
        let last = node.condition("Ready").map(|ready| ready.heartbeat).unwrap_or_default();
        let due = next_heartbeat(name, last, period).max(plus(last, Duration::from_secs(1)));
        let drifted = heartbeat.is_none() && status::differs_from_defaults(&node, now);
        if due > now && !drifted && initialization.is_none() && !status::needs_status(&node, now) {
            return Ok(Next::at(Some(if node.boots_at > now { due.min(node.boots_at) } else { due })));
        }

        let new_ip = self.new_address(&node);
        let overlays = self.render(&node, new_ip, initialization.into_iter().chain(heartbeat).collect()).await?;
        let write = async |overlays| {
            self.shell
                .writer
                .patch_status(&Wire::kind(), node.seen(), status::report(&node, new_ip, overlays, now))
                .await
        };
        match write(overlays.clone()).await {
            Err(error) if error.is_rejection() && !overlays.is_empty() => {
                self.warn_about_node(name, &node.uid, "TemplateFailed", &error.to_string());
                write(Vec::new()).await?
            }
            outcome => outcome?,
        };
        if initialization.is_some() {
            self.state.lock().initialized.insert(node.uid.clone());
        }
        // The write comes back through the feed, unless it changed nothing.
        Ok(Next::After(period))
    }

    fn new_address(&self, node: &Node) -> Option<IpAddr> {
        let own = || self.state.lock().addresses.reserve(&node.uid, &[NODE_RANGE]).ok()?.pop();
        node.ips.is_empty().then(|| self.flags.node_ip.or_else(own)).flatten()
    }

    /// A template that fails gives an Event, and the node goes on without it.
    async fn render(
        &self,
        node: &Node,
        new_ip: Option<IpAddr>,
        templates: Vec<&Template>,
    ) -> Result<Vec<Map<String, Value>>, Error> {
        if templates.is_empty() {
            return Ok(Vec::new());
        }
        // A template may read any field, and we keep only a few.
        let object: Value = self.shell.cluster.get(&Wire::kind(), node.seen().key).await?.unwrap_or_default();
        let rendered =
            templates.into_iter().map(|template| template.render(&object, new_ip.or(node.ips.first().copied())));
        let report = |fault: String| self.warn_about_node(&node.name, &node.uid, "TemplateFailed", &fault);
        Ok(rendered.filter_map(|rendered| rendered.map_err(report).ok()).collect())
    }

    pub(crate) fn warn_about_node(&self, name: &str, uid: &str, reason: &str, note: &str) {
        let (kind, key) = (Wire::kind(), Key::cluster(name));
        self.shell.events.publish(Event {
            kind,
            key,
            uid: uid.into(),
            severity: Severity::Warning,
            reason: reason.into(),
            note: note.into(),
        });
    }
}
