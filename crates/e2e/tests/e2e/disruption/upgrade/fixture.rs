//! Loads the objects that an earlier version stored into a new API server.
//!
//! An API server gives each object a new UID and creation time. So the loader changes whatever refers to those, and
//! moves all other times forward, as if the old controller had stopped just now.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use nodekeep_testkit::{Api, eventually, root};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    disruption::time,
    objects::merged,
    support::{NODES, OURS, PODS, same},
};

pub(super) const JOBS: &str = "/apis/batch/v1/namespaces/nodekeep/jobs";
pub(super) const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
/// The fields that hold the creation time of the newest node or pod that was there before the disruption.
const CREATION_CUTOFFS: [&str; 2] = ["newcomersAfter", "newestPod"];

/// One pool, as the old controller left it.
pub(super) struct Fixture {
    /// The name of the file, of the policy, and of the pool.
    pub(super) name: &'static str,
    stopped_at: Timestamp,
    objects: Vec<Value>,
}

/// How the values in a fixture change as it is loaded.
struct Translation {
    /// The new UID for each stored one.
    uids: BTreeMap<String, Value>,
    creation_cutoff: Timestamp,
    shift: SignedDuration,
}

/// Reads and creates these fixtures. The fixtures that it returns hold the translated objects.
pub(super) async fn load(api: &Api, names: impl Iterator<Item = &'static str>) -> Result<Vec<Fixture>> {
    let mut fixtures = names.map(Fixture::read).collect::<Result<Vec<_>>>()?;
    let mut uids = BTreeMap::new();
    let mut creation_cutoff = Timestamp::UNIX_EPOCH;
    let mut surge_nodes = Vec::new();
    for fixture in &fixtures {
        let newcomers_after = time(&fixture.policy()?["status"]["ledger"]["newcomersAfter"])?;
        for object in fixture.all("Node").chain(fixture.all("Pod")) {
            if object["kind"] == "Node" && time(&object["metadata"]["creationTimestamp"])? > newcomers_after {
                surge_nodes.push(object);
                continue;
            }
            let mut created = create(api, object).await?;
            creation_cutoff = time(&created["metadata"]["creationTimestamp"])?;
            uids.insert(text(&object["metadata"]["uid"])?.to_owned(), created["metadata"]["uid"].take());
        }
    }
    // Creation times are whole seconds.
    let next_second = creation_cutoff + SignedDuration::from_secs(1);
    eventually("a surge node would be the newest", async || same(Timestamp::now() >= next_second, true)).await?;
    for node in surge_nodes {
        let mut created = create(api, node).await?;
        uids.insert(text(&node["metadata"]["uid"])?.to_owned(), created["metadata"]["uid"].take());
    }

    let mut translation = Translation { uids, creation_cutoff, shift: SignedDuration::ZERO };
    for fixture in &mut fixtures {
        translation.shift = SignedDuration::from_secs(Timestamp::now().duration_since(fixture.stopped_at).as_secs());
        fixture.translate(&translation).with_context(|| format!("cannot translate fixture {}", fixture.name))?;
        for kind in ["PodDisruptionBudget", "Job", "ManagedNode", "DisruptionPolicy"] {
            for object in fixture.all(kind) {
                create(api, object).await?;
            }
        }
    }
    Ok(fixtures)
}

impl Fixture {
    fn read(name: &'static str) -> Result<Self> {
        let path = root().join(format!("crates/e2e/fixtures/b4bf7d1/{name}.yaml"));
        let yaml = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut file: Value = serde_yaml::from_str(&yaml)?;
        Ok(Self {
            name,
            stopped_at: time(&file["stoppedAt"])?,
            objects: serde_json::from_value(file["objects"].take())?,
        })
    }

    pub(super) fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    pub(super) fn policy(&self) -> Result<&Value> {
        self.all("DisruptionPolicy").next().context("the fixture has no policy")
    }

    fn translate(&mut self, translation: &Translation) -> Result<()> {
        // A Job's name is a hash of a UID and a time, so it changes with them.
        let stored_names = self.job_names()?;
        for (job, name) in self.all("Job").zip(stored_names) {
            ensure!(job["metadata"]["name"] == name, "the loader would have named {job} {name}");
        }
        for object in &mut self.objects {
            translation.apply("", object);
        }
        let new_names = self.job_names()?;
        for (job, name) in self.objects.iter_mut().filter(|object| object["kind"] == "Job").zip(new_names) {
            job["metadata"]["name"] = name.into();
        }
        Ok(())
    }

    /// The name that b4bf7d1 gives each of the fixture's Jobs. This must not follow a change in the controller: a
    /// controller that names Jobs in another way does not find the Jobs that are running, and starts each again.
    fn job_names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for job in self.all("Job") {
            let action = text(&job["metadata"]["labels"]["nodekeep.dev/action"])?;
            let node = text(&job["metadata"]["annotations"]["nodekeep.dev/node"])?;
            let managed_node = self.all("ManagedNode").find(|managed| managed["metadata"]["name"] == node);
            let node_uid = text(&managed_node.context("a Job's node has no ManagedNode")?["spec"]["nodeUID"])?;
            let started_at = time(&self.policy()?["status"]["ledger"]["reservations"][0]["startedAt"])?;
            // No fixture holds a Job that is a retry.
            let retries = 0;
            let digest = Sha256::digest(format!("{node_uid} {} {retries}", started_at.as_millisecond()));
            let hash: Vec<_> = digest.iter().take(6).map(|byte| format!("{byte:02x}")).collect();
            names.push(format!("{action}-{node}-{}", hash.concat()));
        }
        Ok(names)
    }
}

impl Translation {
    fn apply(&self, key: &str, value: &mut Value) {
        match value {
            Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| self.apply(key, field)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply(key, item)),
            Value::String(_) if CREATION_CUTOFFS.contains(&key) => *value = json!(self.creation_cutoff),
            Value::String(text) => {
                if let Some(uid) = self.uids.get(text) {
                    *value = uid.clone();
                } else if let Ok(time) = text.parse::<Timestamp>() {
                    *value = json!(time + self.shift);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

/// Creates the object, and then writes its status.
async fn create(api: &Api, stored: &Value) -> Result<Value> {
    let mut object = merged(stored.clone(), json!({"metadata": {"uid": null, "resourceVersion": null}}));
    let collection = match text(&stored["kind"])? {
        "Node" => NODES.to_owned(),
        "Pod" => PODS.to_owned(),
        "PodDisruptionBudget" => BUDGETS.to_owned(),
        "ManagedNode" => format!("{OURS}/managednodes"),
        "DisruptionPolicy" => format!("{OURS}/disruptionpolicies"),
        "Job" => {
            // The API server derives these from the Job's name and UID.
            object = merged(object, json!({"spec": {"selector": null, "template": {"metadata": {"labels": null}}}}));
            JOBS.to_owned()
        }
        other => bail!("a fixture cannot hold a {other}"),
    };
    api.create(&collection, &object).await?;
    let path = format!("{collection}/{}/status", text(&stored["metadata"]["name"])?);
    let created = api.patch(&path, &json!({"status": stored["status"]})).await?;
    if stored["apiVersion"] == "nodekeep.dev/v1alpha1" {
        // Today's CRD may add defaults, but must drop nothing.
        for part in ["spec", "status"] {
            same(&merged(created[part].clone(), &stored[part]), &created[part])?;
        }
    }
    Ok(created)
}

pub(super) fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("expected a string, found {value}"))
}
