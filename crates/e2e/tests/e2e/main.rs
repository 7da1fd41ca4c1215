//! Every test that needs a cluster. Each has a real control plane and a network of its own.
#![expect(clippy::indexing_slicing, reason = "indexing JSON gives null for what is absent")]

mod admission;
mod chaos;
mod charts;
mod conformance;
mod disruption;
mod dumps;
mod endpoints;
mod examples;
mod feed;
mod inventory;
mod kubeconfig;
mod leadership;
mod manifests;
mod manual;
mod objects;
mod plugin;
mod preflight;
mod process;
mod questions;
mod referee;
mod simulator;
mod support;
mod testkit;
mod validation;
