//! Runs a nodekeep controller as a child process.

use std::{collections::BTreeMap, net::SocketAddr, path::Path};

use anyhow::{Context, Result, ensure};
use reqwest::{Client, StatusCode};
use serde_json::Value;

use crate::{Daemon, api::local_client, free_address};

/// A nodekeep controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// `nodekeep-inventory`
    Inventory,
    /// `nodekeep-disruption`
    Disruption,
    /// `nodekeep-endpoints`
    Endpoints,
    /// `nodekeep-simulator`
    Simulator,
}

impl Program {
    /// Every controller.
    pub const ALL: [Self; 4] = [Self::Inventory, Self::Disruption, Self::Endpoints, Self::Simulator];

    /// The name of the controller's chart.
    pub fn chart(self) -> &'static str {
        self.binary().trim_start_matches("nodekeep-")
    }

    /// The name of the controller's binary.
    pub fn binary(self) -> &'static str {
        match self {
            Self::Inventory => "nodekeep-inventory",
            Self::Disruption => "nodekeep-disruption",
            Self::Endpoints => "nodekeep-endpoints",
            Self::Simulator => "nodekeep-simulator",
        }
    }
}

/// A running controller, which listens on free loopback ports.
pub struct Controller {
    /// The controller's process.
    pub daemon: Daemon,
    /// The address at which the controller serves its metrics and health checks.
    pub address: SocketAddr,
    /// The address at which the inventory serves its API. The other controllers do not use it.
    pub api_address: SocketAddr,
    client: Client,
}

impl Controller {
    /// Starts `program` from the folder `binaries`. The log is written next to the kubeconfig.
    pub fn start(binaries: &Path, program: Program, kubeconfig: &Path, more_flags: &[&str]) -> Result<Self> {
        Self::start_with(binaries, program, kubeconfig, more_flags, &[])
    }

    /// Like [`Self::start`], with these environment variables.
    pub fn start_with(
        binaries: &Path,
        program: Program,
        kubeconfig: &Path,
        more_flags: &[&str],
        variables: &[(&str, &str)],
    ) -> Result<Self> {
        let address = free_address()?;
        let api_address = free_address()?;
        let mut flags = vec![format!("--kubeconfig={}", kubeconfig.display()), format!("--listen={address}")];
        if program == Program::Inventory {
            flags.push(format!("--api-listen={api_address}"));
        }
        flags.extend(more_flags.iter().map(|flag| (*flag).to_owned()));
        let log = kubeconfig.with_file_name(format!("{}-{}.log", program.chart(), address.port()));
        let daemon = Daemon::start(&binaries.join(program.binary()), &flags, variables, log)?;
        Ok(Self { daemon, address, api_address, client: local_client(None)? })
    }

    /// Waits until `/readyz` succeeds.
    pub async fn ready(mut self) -> Result<Self> {
        let url = format!("http://{}/readyz", self.address);
        self.daemon.until("the controller is ready", async || ok(fetch(&self.client, &url).await?).map(drop)).await?;
        Ok(self)
    }

    /// Returns the status and text of the reply at a path such as `/readyz`.
    pub async fn page(&self, path: &str) -> Result<(StatusCode, String)> {
        fetch(&self.client, &format!("http://{}{path}", self.address)).await
    }

    /// Scrapes the controller's metrics.
    pub async fn metrics(&self) -> Result<Metrics> {
        Metrics::parse(&ok(self.page("/metrics").await?)?)
    }

    /// Builds a request to the inventory's API, for the caller to send.
    pub fn request(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.api_address))
    }

    /// Reads JSON from the inventory's API. A status other than success is an error.
    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&ok(fetch(&self.client, &format!("http://{}{path}", self.api_address)).await?)?)?)
    }
}

async fn fetch(client: &Client, url: &str) -> Result<(StatusCode, String)> {
    let response = client.get(url).send().await?;
    Ok((response.status(), response.text().await?))
}

fn ok((status, text): (StatusCode, String)) -> Result<String> {
    ensure!(status.is_success(), "{status}: {text}");
    Ok(text)
}

type Labels = BTreeMap<String, String>;

/// The samples of a Prometheus scrape. Label values must not contain quotes.
#[derive(Debug)]
pub struct Metrics(Vec<(String, Labels, f64)>);

impl Metrics {
    /// Parses Prometheus' text format.
    pub fn parse(text: &str) -> Result<Self> {
        let sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let labels = labels.trim_end_matches("\"}").split("\",").filter_map(|label| label.split_once("=\""));
            Some((name.into(), labels.map(|(key, value)| (key.into(), value.into())).collect(), value.parse().ok()?))
        };
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let samples = lines.map(|line| sample(line).with_context(|| format!("this line is not a sample: {line}")));
        samples.collect::<Result<_>>().map(Self)
    }

    /// Returns the samples of the metric `name`.
    pub fn samples(&self, name: &str) -> impl Iterator<Item = (&Labels, f64)> {
        self.0.iter().filter(move |(other, ..)| other == name).map(|(_, labels, value)| (labels, *value))
    }

    /// Returns the sum of the samples that have the `wanted` labels, or `None` if no sample has them.
    pub fn sum(&self, name: &str, wanted: &[(&str, &str)]) -> Option<f64> {
        let matches =
            |labels: &Labels| wanted.iter().all(|(key, value)| labels.get(*key).is_some_and(|other| other == value));
        self.samples(name)
            .filter(|(labels, _)| matches(labels))
            .map(|(_, value)| value)
            .reduce(|sum, value| sum + value)
    }
}
