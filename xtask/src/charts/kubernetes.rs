//! The schemas of the Kubernetes types that the charts take as values.
//!
//! They come from k8s-openapi's `schemars` feature, which is slow to compile. So they are kept in a generated file, and
//! the feature is compiled only when that crate's version or the program that prints them has changed.

use std::fs;

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{cargo, root};
use serde_json::{Value, json};

use crate::{archive::sha256, command::output, generated::Mode};

const FILE: &str = "charts/common/kubernetes-types.json";
const PRINTER: &str = "xtask/examples/kubernetes-types.rs";

pub(super) fn schema(name: &str) -> Result<Value> {
    let schema = read()?.pointer_mut(&format!("/types/{name}")).map(Value::take);
    schema.with_context(|| format!("add the Kubernetes type {name} to {PRINTER}"))
}

/// Regenerates the file if its sources have changed.
pub(super) fn refresh(mode: Mode) -> Result<()> {
    let sources = sources()?;
    if read().is_ok_and(|file| file.get("generatedFrom") == Some(&sources)) {
        return Ok(());
    }
    ensure!(!mode.check, "{FILE} is out of date; run `cargo xtask charts`");
    eprintln!("compiling k8s-openapi with its schemas");
    let run = ["run", "--quiet", "--example=kubernetes-types", "--features=k8s-openapi/schemars"];
    let types: Value = output(cargo().args(run))?.parse()?;
    fs::write(root().join(FILE), format!("{:#}\n", json!({"generatedFrom": sources, "types": types})))?;
    println!("updated {FILE}");
    Ok(())
}

fn read() -> Result<Value> {
    let text = fs::read_to_string(root().join(FILE)).with_context(|| format!("cannot read {FILE}"))?;
    text.parse().with_context(|| format!("{FILE} is not JSON"))
}

/// The version and features of k8s-openapi, and a digest of the program that prints its schemas.
fn sources() -> Result<Value> {
    let library = output(cargo().args(["tree", "--quiet", "--package=k8s-openapi", "--depth=0", "--format={p} {f}"]))?;
    Ok(json!({"library": library.trim(), PRINTER: sha256(&fs::read(root().join(PRINTER))?)}))
}
