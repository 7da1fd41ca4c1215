//! Prints the schemas of the Kubernetes types that the charts take as values. `cargo xtask charts` runs it.

use k8s_openapi::api::{core::v1 as core, networking::v1 as networking};
use schemars::{
    JsonSchema, Schema,
    generate::SchemaSettings,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Value, json};

fn main() {
    let types = json!({
        "Affinity": schema::<core::Affinity>(),
        "EnvVar": schema::<core::EnvVar>(),
        "LocalObjectReference": schema::<core::LocalObjectReference>(),
        "NetworkPolicyEgressRule": schema::<networking::NetworkPolicyEgressRule>(),
        "NetworkPolicyPeer": schema::<networking::NetworkPolicyPeer>(),
        "PodSecurityContext": schema::<core::PodSecurityContext>(),
        "Toleration": schema::<core::Toleration>(),
        "TopologySpreadConstraint": schema::<core::TopologySpreadConstraint>(),
        "VolumeMount": schema::<core::VolumeMount>(),
    });
    println!("{types}");
}

/// Returns the schema of `T` without descriptions, which the charts do not use.
fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().subschema_for::<T>();
    RecursiveTransform(|schema: &mut Schema| drop(schema.remove("description"))).transform(&mut schema);
    schema.to_value()
}
