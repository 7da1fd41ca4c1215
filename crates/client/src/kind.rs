//! Kinds of Kubernetes object, and their API paths.

use nodekeep_fleet::KeyRef;

/// A kind of Kubernetes object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    /// The API group and version, such as `apps/v1`.
    pub api_version: String,
    /// The kind's name, such as `Deployment`.
    pub name: String,
    /// The resource name in API paths, such as `deployments`.
    pub plural: String,
}

impl Kind {
    /// Returns the kind of a k8s-openapi type or of a custom resource type.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self { api_version: K::api_version(&()).into(), name: K::kind(&()).into(), plural: K::plural(&()).into() }
    }

    /// Whether an owner reference with this `apiVersion` and `kind` refers to this kind. The version is ignored.
    pub fn is(&self, api_version: &str, name: &str) -> bool {
        fn group(api_version: &str) -> Option<&str> {
            api_version.split_once('/').map(|(group, _)| group)
        }
        self.name == name && group(&self.api_version) == group(api_version)
    }

    /// The group-qualified resource name, such as `deployments.apps`. RBAC errors and CRD names use this form.
    pub fn resource(&self) -> String {
        match self.api_version.split_once('/') {
            Some((group, _)) => format!("{}.{group}", self.plural),
            None => self.plural.clone(),
        }
    }

    /// The discovery path that lists the kinds of this group and version. Returns `None` if `api_version`, which may
    /// come from an owner reference, has characters that could make the path point elsewhere.
    pub(crate) fn group_path(&self) -> Option<String> {
        let is_plain = |part: &str| part.starts_with(char::is_alphanumeric) && escape(part) == part;
        match self.api_version.split_once('/') {
            Some((group, version)) if is_plain(group) && is_plain(version) => Some(format!("/apis/{group}/{version}")),
            None if is_plain(&self.api_version) => Some(format!("/api/{}", self.api_version)),
            _ => None,
        }
    }

    /// The path that lists this kind in `namespace`, or in the whole cluster if `namespace` is empty.
    pub(crate) fn collection_path(&self, namespace: &str) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        match namespace {
            "" => format!("/{root}/{}/{}", self.api_version, self.plural),
            _ => format!("/{root}/{}/namespaces/{}/{}", self.api_version, escape(namespace), self.plural),
        }
    }

    pub(crate) fn object_path(&self, key: KeyRef<'_>) -> String {
        format!("{}/{}", self.collection_path(key.namespace), escape(key.name))
    }
}

/// Percent-encodes `text`, so that it cannot change the structure of a URL.
pub(crate) fn escape(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).map(|part| if part == "+" { "%20" } else { part }).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};

    use super::*;

    #[test]
    fn a_name_cannot_leave_its_place_in_the_path() {
        assert_eq!(Kind::of::<Node>().object_path(KeyRef { namespace: "", name: "a.b" }), "/api/v1/nodes/a.b");
        assert_eq!(
            Kind::of::<Lease>().object_path(KeyRef { namespace: "a b", name: "../x?y" }),
            "/apis/coordination.k8s.io/v1/namespaces/a%20b/leases/..%2Fx%3Fy"
        );
        let group_path = |version: &str| Kind { api_version: version.into(), ..Kind::of::<Node>() }.group_path();
        assert_eq!(["v1", "a.b/v1"].map(group_path), ["/api/v1", "/apis/a.b/v1"].map(|path| Some(path.to_owned())));
        assert_eq!(["", "../x", "a/v1/secrets", "a/v1?x"].map(group_path), [None, None, None, None]);
    }
}
