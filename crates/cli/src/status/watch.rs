//! `status --watch`: follows the policies and ManagedNodes, and prints the status whenever its text changes.

use std::{
    io::{self, IsTerminal, Write},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use jiff::Timestamp;
use nodekeep_api::{DisruptionPolicy, ManagedNode};
use nodekeep_client::{Custom, Feed, FeedState};
use nodekeep_state::ClusterState;
use parking_lot::Mutex;

use super::{Flags, Format, summary::Summary};
use crate::{output::warn, source::Session};

/// The caches are looked at this often. That sends no request.
const PERIOD: Duration = Duration::from_millis(500);

/// Returns once standard output is closed.
pub(super) fn run(
    session: &Session,
    flags: &Flags,
    mut render: impl FnMut(Vec<Summary>) -> Result<Vec<u8>>,
) -> Result<()> {
    let cluster = session.cluster();
    let state = Arc::new(Mutex::new(ClusterState::default()));
    session.block_on(async {
        Feed::<Custom<DisruptionPolicy>>::new(cluster)
            .spawn_for(&state, |state, update| state.lock().policies.update(update, |_, _| ()));
        Feed::<Custom<ManagedNode>>::new(cluster)
            .spawn_for(&state, |state, update| state.lock().records.update(update, |_, _| ()));
    });
    let (mut shown, mut has_warned) = (Vec::new(), false);
    loop {
        session.block_on(async { tokio::time::sleep(PERIOD).await });
        match cluster.health().feeds().into_iter().find(|(_, state)| *state != FeedState::Synced) {
            None => has_warned = false,
            Some((_, FeedState::Denied(why))) => bail!("{why}"),
            Some((kind, FeedState::Broken(why))) if !has_warned => {
                warn(&format!(
                    "warning: the status is out of date until the watch of the kind {kind} works again: {why}"
                ));
                (shown, has_warned) = (Vec::new(), true);
                continue;
            }
            Some(_) => continue,
        }
        let summaries = flags.summarize(&state.lock())?;
        let text = render(summaries)?;
        if text != shown {
            match show(&text, flags.output) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                written => written?,
            }
            shown = text;
        }
    }
}

fn show(text: &[u8], format: Option<Format>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    match format {
        None | Some(Format::Wide) if out.is_terminal() => write!(out, "\x1b[H\x1b[2J")?,
        None | Some(Format::Wide) => writeln!(out, "--- {:.0}", Timestamp::now())?,
        Some(Format::Yaml) => writeln!(out, "---")?,
        Some(Format::Json) => {}
    }
    out.write_all(text).and_then(|()| out.flush())
}
