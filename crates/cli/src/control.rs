//! `kubectl nodekeep rotate`, `pause`, `resume` and `release`: the commands that change the cluster.

use std::io::Write;

use anyhow::{Context, Result};
use jiff::Timestamp;
use nodekeep_api::{DisruptionPolicy, ManagedNode, Mode, marks};
use nodekeep_client::{Cluster, Custom, Error, Kind, Leadership, Wire, Writer};
use nodekeep_fleet::{Key, wire};
use nodekeep_state::ReleaseScope;
use serde_json::{Value, json};

use crate::{
    Answer,
    output::{printable, warn},
    source::{self, list},
};

type Policy = Custom<DisruptionPolicy>;

/// How many times a patch is tried if the object keeps changing between the read and the write.
const ATTEMPTS: usize = 10;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Mark nodes as due, so that their policy disrupts them when its budgets and windows allow
    Rotate {
        /// The names of the nodes to rotate
        #[arg(required = true, value_name = "NODE", value_parser = node_name)]
        nodes: Vec<String>,
    },
    /// Stop a policy from starting new disruptions. Disruptions that are in flight continue
    Pause {
        /// The name of the DisruptionPolicy to pause
        policy: String,
    },
    /// Let a paused or halted policy start disruptions again
    Resume {
        /// The name of the DisruptionPolicy to resume
        policy: String,
    },
    /// Pause every policy, abort every drain, and remove the cordons, taints, labels and annotations that nodekeep
    /// added to nodes
    Release {
        /// Also release the nodes that are already drained and are waiting to be removed
        #[arg(long)]
        all: bool,
    },
}

/// Parses a node's name. It also accepts `node/NAME`, which `kubectl get -o name` prints.
pub(crate) fn node_name(text: &str) -> Result<String, &'static str> {
    let name = text.strip_prefix("node/").unwrap_or(text);
    if name.is_empty() {
        return Err("the node's name is empty");
    }
    Ok(name.into())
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
        let now = Timestamp::now();
        let pause = json!({marks::PAUSED: "true"});
        match command {
            Command::Rotate { nodes } => {
                // Every name is checked first, so that a misspelt name leaves all of the nodes unchanged.
                for node in &nodes {
                    self.find(&wire::Node::kind(), node).await?;
                }
                for node in &nodes {
                    self.annotate(&wire::Node::kind(), node, json!({marks::ROTATE: format!("{now:.0}")})).await?;
                    writeln!(out, "node/{node} is due")?;
                    if let Ok(Some(why)) = self.why_not_disrupted(node).await {
                        warn(&format!("warning: node {node} will not be disrupted, because {why}"));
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
                let reach = if all { ReleaseScope::All } else { ReleaseScope::BeforeRemoval };
                let released = nodekeep_state::release(self.cluster, &self.writer, reach).await?;
                released.lines().try_for_each(|line| writeln!(out, "{}", printable(&line)))?;
                released.into_result()?;
            }
        }
        Ok(())
    }

    /// Reads the metadata of a cluster-scoped object, and fails if the object does not exist.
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

    /// Returns the reason why no policy will disrupt the node although it is due, if there is such a reason.
    async fn why_not_disrupted(&self, node: &str) -> Result<Option<String>, Error> {
        let managed_node = match self.cluster.header(&Kind::of::<ManagedNode>(), Key::cluster(node).borrowed()).await {
            Err(error) if error.is_not_served() => None,
            outcome => outcome?,
        };
        let Some(name) = managed_node.as_ref().and_then(|header| header.labels.value(marks::POLICY)) else {
            return Ok(Some("no DisruptionPolicy has adopted it".into()));
        };
        let policy: Option<Policy> = self.cluster.get(&Policy::kind(), Key::cluster(name).borrowed()).await?;
        if policy.is_some_and(|policy| policy.spec.is_ok_and(|spec| spec.mode == Mode::Observe)) {
            return Ok(Some(format!("DisruptionPolicy {name} is in mode Observe")));
        }
        Ok(None)
    }
}
