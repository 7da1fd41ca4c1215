//! Checks a rule after every change, so that no breach is too short to be seen.

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, bail, ensure};
use nodekeep_testkit::Api;
use serde_json::{Value, json};

use crate::support::has;

pub(crate) enum Verdict {
    Breach(Error),
    Interrupted(Error),
}

impl Verdict {
    pub(crate) fn into_error(self) -> Result<()> {
        let (Self::Breach(error) | Self::Interrupted(error)) = self;
        Err(error)
    }
}

/// The objects of a list, and then each change to one of them.
pub(crate) struct Changes {
    pub(crate) listed: Vec<Value>,
    path: String,
    stream: reqwest::Response,
    unread: Vec<u8>,
}

pub(crate) struct Change {
    pub(crate) object: Value,
    pub(crate) is_deletion: bool,
}

impl Changes {
    pub(crate) async fn open(api: &Api, path: &str) -> Result<Self> {
        let mut list = api.get(path).await?;
        let listed = serde_json::from_value(list["items"].take())?;
        let version = list["metadata"]["resourceVersion"].as_str().context("no version")?;
        let stream = api.stream(&format!("{path}?watch=true&resourceVersion={version}")).await?;
        Ok(Self { listed, path: path.into(), stream, unread: Vec::new() })
    }

    /// No change is lost if this is cancelled.
    pub(crate) async fn next(&mut self) -> Result<Change> {
        let Self { path, stream, unread, .. } = self;
        while !unread.contains(&b'\n') {
            unread.extend(stream.chunk().await?.with_context(|| format!("the watch of {path} ended"))?);
        }
        let end = unread.iter().position(|byte| *byte == b'\n').unwrap_or_default();
        let mut event: Value = serde_json::from_slice(&unread.drain(..=end).collect::<Vec<_>>())?;
        let object = event["object"].take();
        match event["type"].as_str() {
            Some("DELETED") => Ok(Change { object, is_deletion: true }),
            Some("ADDED" | "MODIFIED") => Ok(Change { object, is_deletion: false }),
            _ => bail!("the watch of {path} broke: {object}"),
        }
    }
}

/// Checks `rule` on the objects at `path`, as a watch of its own delivers them.
pub(crate) async fn watch(api: &Api, path: &str, rule: impl Fn(Vec<&Value>) -> Result<()>) -> Verdict {
    let name = |object: &Value| object["metadata"]["name"].to_string();
    let find_breach = async {
        let mut changes = Changes::open(api, path).await?;
        let mut objects: BTreeMap<_, _> = changes.listed.drain(..).map(|item| (name(&item), item)).collect();
        loop {
            if let Err(breach) = rule(objects.values().collect()) {
                return Ok(breach);
            }
            let Change { object, is_deletion } = changes.next().await?;
            if is_deletion {
                objects.remove(&name(&object));
            } else {
                objects.insert(name(&object), object);
            }
        }
    };
    find_breach.await.map_or_else(Verdict::Interrupted, Verdict::Breach)
}

/// For a node or a pod.
pub(crate) fn is_serving(object: &Value) -> bool {
    has(object, &json!({"/Ready/status": "True", "/metadata/deletionTimestamp": null, "/spec/unschedulable": null}))
        .is_ok()
}

/// For nodes, or the pods of one workload.
pub(crate) fn at_least_serving<'a>(least: usize, what: &str, all: impl IntoIterator<Item = &'a Value>) -> Result<()> {
    let (serving, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|object| is_serving(object));
    let describe = |object: &&Value| {
        let metadata = &object["metadata"];
        json!({"name": metadata["name"], "deleted": metadata["deletionTimestamp"], "conditions": object["status"]["conditions"]})
    };
    let others = || others.iter().map(describe).collect::<Value>();
    ensure!(serving.len() >= least, "only {} {what} are in service. The others are {}", serving.len(), others());
    Ok(())
}

pub(crate) fn pods_serving(least: usize, app: &str, pods: &[&Value]) -> Result<()> {
    let own = pods.iter().copied().filter(|pod| pod["metadata"]["labels"]["app"] == app);
    at_least_serving(least, &format!("pods of {app}"), own)
}

pub(crate) fn within_budget(budget: usize, mut records: Vec<&Value>) -> Result<()> {
    records.retain(|record| record["status"]["phase"].as_str().is_some_and(|phase| phase != "Active"));
    ensure!(records.len() <= budget, "over budget: {records:?}");
    Ok(())
}
