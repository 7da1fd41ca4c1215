//! Reads the `/scale` subresource, which gives the desired replicas of a workload of any kind.

use nodekeep_fleet::KeyRef;
use serde::Deserialize;

use crate::{
    Cluster, Error, Kind,
    cluster::{Call, Verb},
};

/// An object's `/scale` subresource.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Scale {
    /// The desired scale.
    pub spec: ScaleSpec,
    /// The observed scale.
    pub status: ScaleStatus,
}

/// The `spec` of a [`Scale`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ScaleSpec {
    /// The desired number of replicas.
    pub replicas: i32,
}

/// The `status` of a [`Scale`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ScaleStatus {
    /// The label selector of the workload's pods.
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
    /// Looks up the kind that an owner reference names. Returns `None` unless the cluster serves the kind with a
    /// `/scale` subresource.
    pub async fn scalable_kind(&self, api_version: &str, name: &str) -> Result<Option<Kind>, Error> {
        // The real plural is not known yet. Until then, "discovery" is the `resource` label in the request metrics.
        let kind = Kind { api_version: api_version.into(), name: name.into(), plural: "discovery".into() };
        let Some(path) = kind.group_path() else { return Ok(None) };
        let discovery = Call { path, ..Call::to_collection(Verb::Get, &kind, "") };
        let resources = match self.read(discovery).await {
            Ok(Some(ApiResourceList { resources })) => resources,
            Ok(None) => return Ok(None),
            Err(error) if error.is_not_served() => return Ok(None),
            Err(error) => return Err(error),
        };
        let has_scale = |plural: &str| resources.iter().any(|other| other.name.strip_suffix("/scale") == Some(plural));
        let scalable = resources.iter().find(|resource| resource.kind == name && has_scale(&resource.name));
        Ok(scalable.map(|resource| Kind { plural: resource.name.clone(), ..kind }))
    }

    /// Reads an object's `/scale` subresource. Returns `None` if the object does not exist.
    pub async fn scale(&self, kind: &Kind, key: KeyRef<'_>) -> Result<Option<Scale>, Error> {
        self.read(Call::to_object(Verb::Get, kind, key).for_subresource("scale")).await
    }
}
