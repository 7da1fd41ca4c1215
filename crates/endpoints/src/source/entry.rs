//! The trait that every source implements, and the entries that a source returns.

use nodekeep_api::{MAX_ADDRESSES, Port};
use nodekeep_fleet::Text;

use crate::model::{
    address::{Address, Host},
    server::{InvalidEntry, ServedPorts, Server, ServerInfo},
};

/// Something that lists servers.
pub(super) trait Source: Send + 'static {
    /// Whether the source is notified of every change. If so, its list is current until the moment that it fails.
    const IS_WATCHED: bool = false;

    /// Returns the whole list. The first call does not wait, and later calls wait until the list may have changed.
    fn next(&mut self) -> impl Future<Output = Result<Vec<Entry>, String>> + Send;
}

/// One entry of a source's list, before its host name is resolved.
pub(super) type Entry = Result<Server<Host>, InvalidEntry>;

/// Parses an address. `default_port` is used if the address has no port.
pub(super) fn parse_entry(written: &str, default_port: Option<Port>, info: ServerInfo) -> Entry {
    match written.parse::<Address>() {
        Ok(Address { host, port, scheme }) => Ok(Server {
            host,
            serves: port.or(default_port).map_or(ServedPorts::Every, ServedPorts::Number),
            info: ServerInfo { scheme, ..info },
        }),
        Err(error) => {
            Err(InvalidEntry { written: format!("{written:.300}"), name: info.name, error: error.to_string() })
        }
    }
}

/// Parses an address from a registry's reply. `port` is the result of reading the entry's separate port field.
///
/// Text that is not an address is replaced by a placeholder, so that the status does not quote the reply.
pub(super) fn parse_registry_entry(written: &str, port: Result<Option<Port>, String>, info: ServerInfo) -> Entry {
    let server = parse_entry(written, port.clone().unwrap_or_default(), info)
        .map_err(|invalid| InvalidEntry { written: "(not an address)".into(), ..invalid })?;
    if let Err(error) = port {
        return Err(InvalidEntry { written: server.host.to_string(), name: server.info.name, error });
    }
    Ok(server)
}

/// Truncates a server's name to 63 characters. An empty name gives `None`.
pub(super) fn short_name(name: &str) -> Option<Text> {
    Text::non_empty(&format!("{name:.63}"))
}

pub(super) fn too_many_addresses() -> String {
    format!("the source lists over {MAX_ADDRESSES} addresses, which is the limit")
}

/// Turns each entry into a line of text that a test can compare.
#[cfg(test)]
pub(super) fn describe(entries: Vec<Entry>) -> Vec<String> {
    let describe = |Server { host, serves, info }: Server<Host>| {
        let port = if let ServedPorts::Number(port) = serves { Some(port.get().to_string()) } else { None };
        let words = [
            Some(host.to_string()),
            port,
            info.scheme.map(|scheme| format!("{scheme:?}")),
            info.down.map(|down| down.to_string()),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    entries
        .into_iter()
        .map(|entry| entry.map_or_else(|invalid| format!("refused {}", invalid.written), describe))
        .collect()
}
