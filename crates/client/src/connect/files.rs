//! Finds and merges kubeconfig files, as kubectl does.

use std::{env, io::ErrorKind};

use kube::config::{Kubeconfig, KubeconfigError};

/// Reads the files that `KUBECONFIG` lists, or else `~/.kube/config`. A listed file that does not exist is skipped,
/// unless none exists.
pub(super) fn read_default() -> Result<Kubeconfig, KubeconfigError> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut merged: Option<Kubeconfig> = None;
    let mut first_missing = None;
    for path in env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()) {
        let mut next = match Kubeconfig::read_from(path) {
            Err(error) if is_missing(&error) => {
                first_missing.get_or_insert(error);
                continue;
            }
            read => read?,
        };
        // kubectl writes an empty `current-context` to a file that has none.
        next.current_context.take_if(|name| name.is_empty());
        merged = Some(merged.unwrap_or_default().merge(next)?);
    }
    match (merged, first_missing) {
        (Some(merged), _) => Ok(merged),
        (None, Some(error)) => Err(error),
        (None, None) => Kubeconfig::read(),
    }
}

fn is_missing(error: &KubeconfigError) -> bool {
    matches!(error, KubeconfigError::ReadConfig(cause, _) if cause.kind() == ErrorKind::NotFound)
}
