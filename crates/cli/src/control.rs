//! `kubectl nodekeep rotate`, `pause`, `resume` and `release`: the commands that write.

use std::io::Write;

use anyhow::{Context, Result};
use jiff::Timestamp;
use nodekeep_api::{DisruptionPolicy, ManagedNode, Mode, marks};
use nodekeep_client::{Cluster, Custom, Error, Kind, Leadership, Wire, Writer};
use nodekeep_disruption::Reach;
use nodekeep_fleet::{Key, wire};
use serde_json::{Value, json};

use crate::{
    Answer,
    output::{printable, warn},
    source::{self, list},
};

type Policy = Custom<DisruptionPolicy>;
const ATTEMPTS: usize = 10;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make nodes due, so that their policy retires them at its own pace
    Rotate {
        /// The nodes
        #[arg(required = true, value_name = "NODE", value_parser = node_name)]
        nodes: Vec<String>,
    },
    /// Stop a policy from starting nodes. Those that have started go on
    Pause {
        /// The DisruptionPolicy
        policy: String,
    },
    /// Let a paused or halted policy go on
    Resume {
        /// The DisruptionPolicy
        policy: String,
    },
    /// Pause every policy, back out of every drain, and lift our marks from nodes
    Release {
        /// Also lift them from nodes that are drained and wait to be removed
        #[arg(long)]
        all: bool,
    },
}

/// Takes what `kubectl get -o name` prints, too.
pub(crate) fn node_name(text: &str) -> Result<String, &'static str> {
    Some(text.strip_prefix("node/").unwrap_or(text))
        .filter(|name| !name.is_empty())
        .map(Into::into)
        .ok_or("it is empty")
}

pub(crate) fn run(command: Command, source: &source::Flags, out: &mut impl Write) -> Result<Answer> {
    let session = source.connect()?;
    let cluster = session.cluster();
    let writer = ClusterWriter { cluster, writer: Writer::new(cluster.clone(), Leadership::uncontested()) };
    session.block_on(writer.run(command, out)).map(|()| Answer::Yes)
}

struct ClusterWriter<'a> {
    cluster: &'a Cluster,
    writer: Writer,
}

impl ClusterWriter<'_> {
    async fn run(&self, command: Command, out: &mut impl Write) -> Result<()> {
        let (now, pause) = (Timestamp::now(), json!({marks::PAUSED: "true"}));
        match command {
            Command::Rotate { nodes } => {
                // A misspelt name must not leave the job half done.
                for node in &nodes {
                    self.find(&wire::Node::kind(), node).await?;
                }
                for node in &nodes {
                    self.annotate(&wire::Node::kind(), node, json!({marks::ROTATE: format!("{now:.0}")})).await?;
                    writeln!(out, "node/{node} is due")?;
                    if let Ok(Some(why)) = self.why_it_stays(node).await {
                        warn(&format!("warning: node {node} will stay, because {why}"));
                    }
                }
            }
            Command::Pause { policy } => {
                self.annotate(&Policy::kind(), &policy, pause).await?;
                writeln!(out, "disruptionpolicy/{policy} paused")?;
            }
            Command::Resume { policy } => {
                self.annotate(&Policy::kind(), &policy, json!({marks::PAUSED: null, marks::RESUME: now})).await?;
                writeln!(out, "disruptionpolicy/{policy} resumed")?;
            }
            Command::Release { all } => {
                for name in list::<Policy>(self.cluster).await?.iter().map(|policy| &policy.header.key.name) {
                    self.annotate(&Policy::kind(), name, pause.clone()).await?;
                    writeln!(out, "disruptionpolicy/{name} paused")?;
                }
                let reach = if all { Reach::All } else { Reach::BeforeRemoval };
                let released = nodekeep_disruption::release(self.cluster, &self.writer, reach).await?;
                released.lines().try_for_each(|line| writeln!(out, "{}", printable(&line)))?;
                released.into_result()?;
            }
        }
        Ok(())
    }

    async fn find(&self, kind: &Kind, name: &str) -> Result<nodekeep_client::Header> {
        let missing = || format!("there is no {} named {name:?}", kind.name);
        anyhow::ensure!(name.starts_with(char::is_alphanumeric), missing());
        let header = self.cluster.header(kind, Key::cluster(name).borrowed()).await;
        header.with_context(|| format!("cannot read {} {name}", kind.name))?.with_context(missing)
    }

    async fn annotate(&self, kind: &Kind, name: &str, annotations: Value) -> Result<()> {
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS {
            let patch = json!({"metadata": {"annotations": annotations}});
            outcome = self.writer.patch(kind, self.find(kind, name).await?.seen(), patch).await.map(drop);
            if !outcome.as_ref().is_err_and(Error::is_stale) {
                break;
            }
        }
        outcome.with_context(|| format!("cannot annotate {} {name}", kind.name))
    }

    async fn why_it_stays(&self, node: &str) -> Result<Option<String>, Error> {
        let record = match self.cluster.header(&Kind::of::<ManagedNode>(), Key::cluster(node).borrowed()).await {
            Err(error) if error.is_not_served() => None,
            record => record?,
        };
        let Some(name) = record.as_ref().and_then(|record| record.labels.value(marks::POLICY)) else {
            return Ok(Some("no DisruptionPolicy has adopted it".into()));
        };
        let policy: Option<Policy> = self.cluster.get(&Policy::kind(), Key::cluster(name).borrowed()).await?;
        let observes = policy.is_some_and(|policy| policy.spec.is_ok_and(|spec| spec.mode == Mode::Observe));
        Ok(observes.then(|| format!("DisruptionPolicy {name} only observes")))
    }
}
