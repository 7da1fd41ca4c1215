//! `kubectl nodekeep garbage`

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use nodekeep_inventory::{Config, LedgerClient};
use nodekeep_policy::garbage::{Finding, Ledger, LedgerSource, Scene};

use crate::{
    Answer,
    output::{self, Cell, Format, Table, warn},
    source::{self, Scope},
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// The inventory's config file [default: every rule, with its default time]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: output::Flags,
}

pub(crate) fn run(flags: &Flags, source: &source::Flags, out: &mut impl Write) -> Result<Answer> {
    let config = Config::read(flags.config.as_deref())?.gc;
    let snapshot = source.open()?.load(Scope::WithLiveness)?;
    let ledger = config.ledger.as_ref().map(consult).transpose()?.unwrap_or_default();
    let scene = Scene {
        config: &config,
        fleet: &snapshot.world.fleet,
        heartbeats: snapshot.liveness.heartbeats.as_ref(),
        jobs: snapshot.liveness.jobs.as_ref(),
        ledger: &ledger,
        doubt: None,
        now: Timestamp::now(),
    };
    let findings = scene.survey(None);
    warn("note: with no history, this goes by the objects' timestamps; the inventory also waits to see for itself");
    if flags.output.is_structured() {
        return flags.output.write_items(out, findings.iter()).map(|()| Answer::Yes);
    }
    if findings.is_empty() {
        warn("No garbage found");
    }
    let mut table = Table::default();
    findings.iter().for_each(|finding| table.push(row(finding, flags.output.output)));
    flags.output.write_table(out, &table).map(|()| Answer::Yes)
}

fn consult(source: &LedgerSource) -> Result<Ledger> {
    let (client, mut ledger) = (LedgerClient::new(source)?, Ledger::default());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(client.refresh(&mut ledger));
    if let Some(fault) = ledger.fault() {
        warn(&format!("warning: the ledger cannot be used: {fault}"));
    }
    Ok(ledger)
}

fn row(finding: &Finding, format: Option<Format>) -> Vec<(String, Cell)> {
    let codes: Vec<_> = finding.blocked_by.iter().map(|guard| format!("{:?}", guard.code)).collect();
    let guards = finding.blocked_by.iter().filter(|_| format.is_some()).map(|guard| guard.message.as_str());
    let why: Vec<_> = [finding.message.as_str()].into_iter().chain(guards).collect();
    vec![
        ("RULE".into(), finding.rule.to_string().into()),
        ("NAMESPACE".into(), finding.key.namespace.as_str().into()),
        ("NAME".into(), (&*finding.key.name).into()),
        ("SINCE".into(), format!("{:.0}", finding.since).into()),
        ("BLOCKED-BY".into(), codes.join(",").into()),
        ("WHY".into(), why.join("; ").into()),
    ]
}
