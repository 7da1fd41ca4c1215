//! Annotates nodes and policies, or only pretends to in a dry run.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use nodekeep_client::{Cluster, Error, Header, Kind, Leadership, Writer, retry_if_stale};
use nodekeep_fleet::Key;
use serde_json::{Value, json};

use crate::{dry_run::DryRun, output::printable};

pub(super) struct Editor<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) writer: Writer,
    is_dry_run: bool,
}

impl<'a> Editor<'a> {
    pub(super) fn new(cluster: &'a Cluster, dry_run: DryRun) -> Result<Self> {
        let is_dry_run = dry_run.is_on()?;
        let writer = Writer::new(cluster.clone(), Leadership::uncontested());
        Ok(Self { cluster, writer: if is_dry_run { writer.dry_run() } else { writer }, is_dry_run })
    }

    /// Prints a line about a change.
    pub(super) fn report(&self, out: &mut impl Write, line: &str) -> Result<()> {
        Ok(writeln!(out, "{}{}", printable(line), if self.is_dry_run { " (dry run)" } else { "" })?)
    }

    /// The name that `kubectl auth whoami` would print, if the API server tells it.
    pub(super) async fn user(&self) -> Option<String> {
        let kind = Kind::of::<k8s_openapi::api::authentication::v1::SelfSubjectReview>();
        let review: Value = self.cluster.review(&kind, &json!({})).await.ok()?;
        Some(review.pointer("/status/userInfo/username")?.as_str()?.into())
    }

    /// Reads the metadata of a cluster-scoped object, and fails if the object does not exist.
    pub(super) async fn find(&self, kind: &Kind, name: &str) -> Result<Header> {
        let missing = || format!("there is no {} named {name:?}", kind.name);
        ensure!(name.starts_with(char::is_alphanumeric), missing());
        let header = self.cluster.header(kind, Key::cluster(name).borrowed()).await;
        header.with_context(|| format!("cannot read {} {name}", kind.name))?.with_context(missing)
    }

    pub(super) async fn annotate(&self, kind: &Kind, name: &str, annotations: &Value) -> Result<()> {
        let mut first_read = Some(self.find(kind, name).await?);
        let outcome = retry_if_stale(async || {
            let header = match first_read.take() {
                Some(header) => Some(header),
                None => self.cluster.header(kind, Key::cluster(name).borrowed()).await?,
            };
            let header = header.ok_or_else(|| Error::Outdated(format!("{} {name}", kind.name)))?;
            self.writer.patch(kind, header.seen(), json!({"metadata": {"annotations": annotations}})).await.map(drop)
        });
        outcome.await.with_context(|| format!("cannot annotate {} {name}", kind.name))
    }
}
