//! `kubectl nodekeep garbage`: lists dead nodes and pods, and deletes nothing.

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use nodekeep_policy::garbage::{ExternalTasks, Finding, GcSnapshot, LedgerSource};
use nodekeep_state::{InventoryConfig, LedgerClient};

use crate::{
    Answer,
    output::{self, Cell, Format, Table, warn},
    source::{self, Scope},
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Read the garbage collection rules from this inventory config file [default: every rule, with its default delay]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: output::Flags,
}

pub(crate) fn run(flags: &Flags, source: &source::Flags, out: &mut impl Write) -> Result<Answer> {
    let config = InventoryConfig::read(flags.config.as_deref())?.gc;
    let snapshot = source.open()?.load(Scope::WithLiveness)?;
    let ledger = config.ledger.as_ref().map(read_ledger).transpose()?.unwrap_or_default();
    let gc_snapshot = GcSnapshot {
        config: &config,
        fleet: &snapshot.state.fleet,
        heartbeats: snapshot.liveness.heartbeats.as_ref(),
        jobs: snapshot.liveness.jobs.as_ref(),
        ledger: &ledger,
        doubt: None,
        now: Timestamp::now(),
    };
    let findings = gc_snapshot.find_garbage(None);
    warn(
        "note: this list is based only on the objects' timestamps. The inventory also waits until it has observed an \
         object for long enough, so it may list fewer.",
    );
    if flags.output.is_structured() {
        return flags.output.write_items(out, findings.iter()).map(|()| Answer::Yes);
    }
    if findings.is_empty() {
        warn("No dead nodes or pods were found.");
    }
    let mut table = Table::default();
    findings.iter().for_each(|finding| table.push(row(finding, flags.output.output)));
    flags.output.write_table(out, &table).map(|()| Answer::Yes)
}

/// Asks the outside system, which the config calls the ledger, which pods should exist.
fn read_ledger(source: &LedgerSource) -> Result<ExternalTasks> {
    let client = LedgerClient::new(source)?;
    let mut ledger = ExternalTasks::default();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(client.refresh(&mut ledger));
    if let Some(error) = ledger.error() {
        warn(&format!("warning: the ledger cannot be used: {error}"));
    }
    Ok(ledger)
}

fn row(finding: &Finding, format: Option<Format>) -> Vec<(String, Cell)> {
    let codes: Vec<_> = finding.blocked_by.iter().map(|blocker| format!("{:?}", blocker.code)).collect();
    let mut why = vec![finding.message.as_str()];
    // The default table shows only the codes of the blockers. The wide table and CSV add their messages.
    if format.is_some() {
        why.extend(finding.blocked_by.iter().map(|blocker| blocker.message.as_str()));
    }
    vec![
        ("RULE".into(), finding.rule.to_string().into()),
        ("NAMESPACE".into(), finding.key.namespace.as_str().into()),
        ("NAME".into(), (&*finding.key.name).into()),
        ("SINCE".into(), format!("{:.0}", finding.since).into()),
        ("BLOCKED-BY".into(), codes.join(",").into()),
        ("WHY".into(), why.join("; ").into()),
    ]
}
