//! Writes the table of built-in kinds and their fields, against which `fit` checks a manifest.
//!
//! The table is read from the source of k8s-openapi, which is generated and so has one fixed layout. That crate compiles
//! only one Kubernetes version at a time, but its source has several, and the table holds the fields of them all.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{cargo, root};
use serde_json::Value;

use crate::{
    command::output,
    generated::{Generated, Mode},
};

const FILE: &str = "crates/manifest/src/schema/kubernetes.txt";

/// The fields of a type, each with its shape as the table spells it.
type Fields = BTreeMap<String, String>;

#[derive(Default)]
struct Table {
    /// The name of each kind's type, by kind and `apiVersion`.
    kinds: BTreeMap<(String, String), String>,
    types: BTreeMap<String, Fields>,
}

pub(crate) fn run(mode: Mode) -> Result<()> {
    let mut table = Table::default();
    let mut versions = Vec::new();
    for folder in entries(&library_source()?)? {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        if let Some(minor) = name.strip_prefix("v1_") {
            versions.push(format!("1.{minor}"));
            table.read_folder(&folder)?;
        }
    }
    ensure!(!table.kinds.is_empty(), "the source of k8s-openapi has a new layout: update xtask/src/schema.rs");
    let generated = Generated { files: [(FILE.into(), table.text(&versions)?)].into(), folders: Vec::new() };
    generated.sync(root(), mode, "schema")
}

fn library_source() -> Result<PathBuf> {
    let arguments = ["metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"];
    let metadata: Value = output(cargo().args(arguments))?.parse()?;
    let mut packages = metadata.get("packages").and_then(Value::as_array).into_iter().flatten();
    let library = packages.find(|package| package.get("name").is_some_and(|name| name == "k8s-openapi"));
    let manifest = library.and_then(|library| library.get("manifest_path")?.as_str());
    Ok(Path::new(manifest.context("cargo metadata does not list k8s-openapi")?).with_file_name("src"))
}

fn entries(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

impl Table {
    fn read_folder(&mut self, folder: &Path) -> Result<()> {
        for path in entries(folder)? {
            if path.is_dir() {
                self.read_folder(&path)?;
            } else {
                self.read_type(&fs::read_to_string(&path)?).with_context(|| path.display().to_string())?;
            }
        }
        Ok(())
    }

    /// Adds the type that one source file defines, if it is a struct with named fields.
    fn read_type(&mut self, source: &str) -> Result<()> {
        let after = |prefix| source.lines().find_map(|line| line.trim_start().strip_prefix(prefix));
        let Some(definition) = after("// Generated from definition ") else { return Ok(()) };
        if !after("pub struct ").is_some_and(|rest| rest.ends_with(" {") && !rest.contains('<')) {
            return Ok(());
        }
        let name = type_name(definition.split('.'));
        let fields = self.types.entry(name.clone()).or_default();
        let members =
            source.lines().filter_map(|line| line.strip_prefix("    pub ")?.strip_suffix(',')?.split_once(": "));
        for (member, rust_type) in members {
            let arm = format!("\" => Field::Key_{member},");
            let key = source.lines().find_map(|line| line.trim_start().strip_prefix('"')?.strip_suffix(&arm));
            let key = key.with_context(|| format!("the member {member} has no name in JSON"))?;
            let shape = shape(rust_type);
            let known = fields.entry(key.into()).or_insert_with(|| shape.clone());
            if *known != shape {
                *known = "any".into();
            }
        }
        let constant = |prefix| after(prefix).and_then(|rest| rest.split('"').nth(1));
        if let Some(kind) = constant("const KIND: ")
            && let Some(api_version) = constant("const API_VERSION: ")
        {
            fields.extend(["apiVersion", "kind"].map(|key| (key.into(), "string".into())));
            // The API server ignores the status in a manifest.
            fields.entry("status".into()).and_modify(|shape| *shape = "any".into());
            self.kinds.insert((kind.into(), api_version.into()), name);
        }
        Ok(())
    }

    /// Formats the kinds, and the types that they use.
    fn text(&self, versions: &[String]) -> Result<String> {
        let mut text =
            format!("# Written by `cargo xtask schema` for Kubernetes {}. Do not edit.\n", versions.join(", "));
        for ((kind, api_version), name) in &self.kinds {
            writeln!(text, "kind {kind} {api_version} {name}")?;
        }
        let mut used = BTreeMap::new();
        let mut pending: Vec<&str> = self.kinds.values().map(String::as_str).collect();
        while let Some(name) = pending.pop() {
            if let Some(fields) = self.types.get(name)
                && used.insert(name, fields).is_none()
            {
                pending.extend(fields.values().map(|shape| shape.trim_start_matches(['[', ']', '{', '}'])));
            }
        }
        for (name, fields) in used {
            let fields: Vec<_> = fields.iter().map(|(key, shape)| format!(" {key}:{shape}")).collect();
            writeln!(text, "type {name}{}", fields.concat())?;
        }
        Ok(text)
    }
}

/// Returns the last three parts of a type's path, as in `apps.v1.Deployment`.
fn type_name<'a>(path: impl Iterator<Item = &'a str>) -> String {
    let parts: Vec<_> = path.collect();
    parts.rchunks(3).next().unwrap_or_default().join(".")
}

/// Spells a Rust type as the table does: `[]T` for a list, `{}T` for a map, and a word or a type's name otherwise.
fn shape(rust_type: &str) -> String {
    let inside = |prefix| rust_type.strip_prefix(prefix).and_then(|rest: &str| rest.strip_suffix('>'));
    if let Some(inner) = inside("Option<").or(inside("std::boxed::Box<")) {
        return shape(inner);
    }
    if let Some(item) = inside("std::vec::Vec<") {
        return format!("[]{}", shape(item));
    }
    if let Some(value) = inside("std::collections::BTreeMap<std::string::String, ") {
        return format!("{{}}{}", shape(value));
    }
    match rust_type.rsplit("::").next().unwrap_or_default() {
        "String" | "ByteString" | "Time" | "MicroTime" => "string".into(),
        "i32" | "i64" | "f64" => "number".into(),
        "bool" => "boolean".into(),
        "Quantity" | "IntOrString" => "string-or-number".into(),
        _ => type_name(rust_type.split("::")),
    }
}
