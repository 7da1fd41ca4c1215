//! This crate has no code. Its manifest makes each binary ask for the same features of the dependencies that they share.
//!
//! Cargo resolves features anew for each package that it installs, and compiles a dependency again, with all that
//! depends on it, for each set of features. A test in `xtask/src/build.rs` names any feature that is missing here.
