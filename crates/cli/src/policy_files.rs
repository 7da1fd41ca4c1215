//! Reads the DisruptionPolicies and NodeBaselines of `-f`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use nodekeep_api::{DisruptionPolicy, NodeBaseline};
use nodekeep_client::{Custom, CustomKind, Kind};
use nodekeep_manifest::{FieldError, decode, decode_strictly, read_objects};
use serde_json::{Value, json};

use crate::{
    manifests::{self, Recursion},
    source::{is_kind, reopen, with_input},
};

/// The policies and baselines that the user gave in files or flags.
#[derive(Default)]
pub(crate) struct GivenObjects {
    pub(crate) policies: Vec<Custom<DisruptionPolicy>>,
    pub(crate) baselines: Vec<Custom<NodeBaseline>>,
}

/// Decodes an object from a file, and refuses unknown fields. No API server has validated the object, so a misspelt
/// field would otherwise be ignored and its default used.
fn decode_checked<K: CustomKind>(object: &Value) -> Result<Custom<K>, FieldError> {
    let mut fields = object.as_object().into_iter().flatten().map(|(field, _)| field.as_str());
    if let Some(unknown) = fields.find(|field| !["apiVersion", "kind", "metadata", "spec", "status"].contains(field)) {
        return Err(FieldError::new("unknown field: check whether it belongs under spec").under(&[unknown]));
    }
    decode_strictly::<K::Spec>(object.get("spec").unwrap_or(&json!({}))).map_err(|error| error.under(&["spec"]))?;
    let custom: Custom<K> = decode(object)?;
    if custom.header.key.name.is_empty() {
        return Err(FieldError::new("the object has no name: set metadata.name"));
    }
    Ok(custom)
}

impl GivenObjects {
    pub(crate) fn read(paths: &[PathBuf], recursion: Recursion) -> Result<Self> {
        let mut given = Self::default();
        for path in paths {
            let count = given.policies.len() + given.baselines.len();
            for file in manifests::files(std::slice::from_ref(path), recursion)? {
                with_input(&file, |input| read_objects(input, || reopen(&file), |object| given.add(object)))?;
            }
            let has_more = given.policies.len() + given.baselines.len() > count;
            ensure!(has_more, "{} contains no DisruptionPolicy or NodeBaseline", path.display());
        }
        Ok(given)
    }

    /// Adds `object` if it is a DisruptionPolicy or a NodeBaseline.
    fn add(&mut self, object: &Value) -> Result<(), FieldError> {
        if is_kind(object, &Kind::of::<DisruptionPolicy>()) {
            self.policies.push(decode_checked(object)?);
        } else if is_kind(object, &Kind::of::<NodeBaseline>()) {
            self.baselines.push(decode_checked(object)?);
        }
        Ok(())
    }
}
