//! Policies and baselines, validated and compiled.

pub(crate) mod compiled;
pub(crate) mod expectation;
pub(crate) mod pace;
pub(crate) mod policy_set;
pub(crate) mod schedule;
