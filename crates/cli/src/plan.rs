//! `kubectl nodekeep plan`

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use nodekeep_api::DueReason;
use nodekeep_policy::disruption::{Intent, PoolPlan, Verdict};
use serde::Serialize;

use crate::{
    Answer,
    output::{self, Cell, Format, Table, Tone, printable},
    preview, source,
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    #[command(flatten)]
    preview: preview::Flags,
    #[command(flatten)]
    output: output::Flags,
}

#[derive(Serialize)]
struct Item<'a> {
    name: &'a str,
    allowed: &'a BTreeMap<DueReason, Option<usize>>,
    nodes: &'a [Verdict],
}

pub(crate) fn run(flags: &Flags, source: &source::Flags, out: &mut impl Write) -> Result<Answer> {
    let ((plan, _), output) = (flags.preview.plan(source, Intent::Preview, None)?, &flags.output);
    let pools = plan.pools.iter();
    match output.output {
        Some(Format::Json | Format::Yaml) => output
            .write_items(out, pools.map(|(name, pool)| Item { name, allowed: &pool.allowed, nodes: &pool.verdicts }))?,
        Some(Format::Csv) => {
            let mut table = Table::default();
            for (name, verdict) in
                pools.flat_map(|(name, pool)| pool.verdicts.iter().map(move |verdict| (name, verdict)))
            {
                table.push([("POLICY".into(), name.into())].into_iter().chain(row(verdict, usize::MAX)).collect());
            }
            output.write_table(out, &table)?;
        }
        None | Some(Format::Wide) => {
            for (position, (name, pool)) in pools.enumerate() {
                writeln!(out, "{}{}", if position == 0 { "" } else { "\n" }, printable(&heading(name, pool)))?;
                let (mut table, messages) = (Table::default(), if output.output.is_some() { usize::MAX } else { 1 });
                pool.verdicts.iter().for_each(|verdict| table.push(row(verdict, messages)));
                output.write_table(out, &table)?;
            }
        }
    }
    Ok(Answer::Yes)
}

fn heading(name: &str, PoolPlan { status, verdicts, .. }: &PoolPlan) -> String {
    let starts = verdicts.iter().filter(|verdict| verdict.starts).count();
    let (nodes, due, going, allowed) = (status.nodes, status.due, status.in_flight, &status.allowance);
    format!("{name}: {due} of {nodes} nodes due, {going} in flight, {allowed} allowed, {starts} would start")
}

fn row(verdict: &Verdict, messages: usize) -> Vec<(String, Cell)> {
    let codes: Vec<_> = verdict.blocked_by.iter().map(|obstacle| format!("{:?}", obstacle.code)).collect();
    let messages: Vec<_> = verdict.blocked_by.iter().take(messages).map(|obstacle| obstacle.message.as_str()).collect();
    vec![
        ("NODE".into(), verdict.name.as_str().into()),
        ("DUE".into(), format!("{:?}", verdict.reason).into()),
        ("STARTS".into(), if verdict.starts { Cell::Text("yes".into(), Tone::Good) } else { "no".into() }),
        ("BLOCKED-BY".into(), codes.join(",").into()),
        ("WHY".into(), messages.join("; ").into()),
    ]
}
