//! How many pods a workload of any kind wants.

use nodekeep_fleet::KeyRef;
use serde::Deserialize;

use crate::{
    Cluster, Error, Kind,
    cluster::{Call, Verb},
};

/// An object's `/scale`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Scale {
    /// What it wants.
    pub spec: ScaleSpec,
    /// What it has.
    pub status: ScaleStatus,
}

/// What an object wants.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ScaleSpec {
    /// So many pods.
    pub replicas: i32,
}

/// What an object has.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ScaleStatus {
    /// The label selector of its pods.
    pub selector: String,
}

#[derive(Deserialize)]
struct ApiResourceList {
    resources: Vec<ApiResource>,
}

#[derive(Deserialize)]
struct ApiResource {
    name: String,
    kind: String,
}

impl Cluster {
    /// The kind that an owner reference names, if the cluster serves it with a `/scale`.
    pub async fn scalable_kind(&self, api_version: &str, name: &str) -> Result<Option<Kind>, Error> {
        let mut kind = Kind { api_version: api_version.into(), name: name.into(), plural: "discovery".into() };
        let Some(path) = kind.group_path() else { return Ok(None) };
        let discovery = Call { path, ..Call::to_collection(Verb::Get, &kind, "") };
        let resources = match self.read(discovery).await {
            Err(error) if error.is_not_served() => Vec::new(),
            served => served?.map_or_else(Vec::new, |ApiResourceList { resources }| resources),
        };
        let has_scale = |plural: &str| resources.iter().any(|other| other.name.strip_suffix("/scale") == Some(plural));
        Ok(resources.iter().find(|resource| resource.kind == name && has_scale(&resource.name)).map(|resource| {
            kind.plural.clone_from(&resource.name);
            kind
        }))
    }

    /// Reads an object's `/scale`. `None` if the object does not exist.
    pub async fn scale(&self, kind: &Kind, key: KeyRef<'_>) -> Result<Option<Scale>, Error> {
        self.read(Call::to_object(Verb::Get, kind, key).for_subresource("scale")).await
    }
}
