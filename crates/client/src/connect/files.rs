//! Finds and merges kubeconfig files, as kubectl does.

use std::{env, io::ErrorKind};

use kube::config::{Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;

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

/// Unsets the embedded credentials and TLS settings that are empty. Generated kubeconfigs have such fields, and kubectl
/// does not tell them from absent ones.
pub(super) fn unset_empty_fields(kubeconfig: &mut Kubeconfig) {
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        for field in [&mut user.client_certificate_data, &mut user.username] {
            field.take_if(|text| text.is_empty());
        }
        for field in [&mut user.client_key_data, &mut user.token] {
            field.take_if(|secret| secret.expose_secret().is_empty());
        }
    }
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        for field in [&mut cluster.certificate_authority_data, &mut cluster.tls_server_name] {
            field.take_if(|text| text.is_empty());
        }
    }
}

fn is_missing(error: &KubeconfigError) -> bool {
    matches!(error, KubeconfigError::ReadConfig(cause, _) if cause.kind() == ErrorKind::NotFound)
}
