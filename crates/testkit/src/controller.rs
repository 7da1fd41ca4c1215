//! One of our own binaries, running.

use std::{collections::BTreeMap, net::SocketAddr, path::Path};

use anyhow::{Context, Result, ensure};
use reqwest::{Client, StatusCode};
use serde_json::Value;

use crate::{Daemon, api::local_client, free_address};

/// One of our controllers.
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

    /// The name of its chart.
    pub fn chart(self) -> &'static str {
        self.binary().trim_start_matches("nodekeep-")
    }

    /// The name of its binary.
    pub fn binary(self) -> &'static str {
        match self {
            Self::Inventory => "nodekeep-inventory",
            Self::Disruption => "nodekeep-disruption",
            Self::Endpoints => "nodekeep-endpoints",
            Self::Simulator => "nodekeep-simulator",
        }
    }
}

/// A controller's process, on free ports.
pub struct Controller {
    /// The process.
    pub daemon: Daemon,
    /// Where it serves metrics and health.
    pub address: SocketAddr,
    /// Where it serves its API, if it is the inventory.
    pub api_address: SocketAddr,
    client: Client,
}

impl Controller {
    /// Starts it from the folder `binaries`. Its log goes beside the kubeconfig.
    pub fn start(binaries: &Path, program: Program, kubeconfig: &Path, more_flags: &[&str]) -> Result<Self> {
        let (address, api_address) = (free_address()?, free_address()?);
        let mut flags = vec![format!("--kubeconfig={}", kubeconfig.display()), format!("--listen={address}")];
        flags.extend((program == Program::Inventory).then(|| format!("--api-listen={api_address}")));
        flags.extend(more_flags.iter().map(|flag| (*flag).to_owned()));
        let log = kubeconfig.with_file_name(format!("{}-{}.log", program.chart(), address.port()));
        let daemon = Daemon::start(&binaries.join(program.binary()), &flags, &[], log)?;
        Ok(Self { daemon, address, api_address, client: local_client(None)? })
    }

    /// Waits until `/readyz` says so.
    pub async fn ready(mut self) -> Result<Self> {
        let url = format!("http://{}/readyz", self.address);
        self.daemon.until("the controller is ready", async || ok(fetch(&self.client, &url).await?).map(drop)).await?;
        Ok(self)
    }

    /// The reply at a path such as `/readyz`.
    pub async fn page(&self, path: &str) -> Result<(StatusCode, String)> {
        fetch(&self.client, &format!("http://{}{path}", self.address)).await
    }

    /// Its metrics.
    pub async fn metrics(&self) -> Result<Metrics> {
        Metrics::parse(&ok(self.page("/metrics").await?)?)
    }

    /// A request to the inventory's API, yet to be sent.
    pub fn request(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.api_address))
    }

    /// A successful reply of the inventory's API.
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

/// The samples of a Prometheus scrape, whose label values hold no quotes.
#[derive(Debug)]
pub struct Metrics(Vec<(String, Labels, f64)>);

impl Metrics {
    /// Reads the text format.
    pub fn parse(text: &str) -> Result<Self> {
        let sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let labels = labels.trim_end_matches("\"}").split("\",").filter_map(|label| label.split_once("=\""));
            Some((name.into(), labels.map(|(key, value)| (key.into(), value.into())).collect(), value.parse().ok()?))
        };
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        lines.map(|line| sample(line).with_context(|| format!("not a sample: {line}"))).collect::<Result<_>>().map(Self)
    }

    /// The samples of a family.
    pub fn samples(&self, name: &str) -> impl Iterator<Item = (&Labels, f64)> {
        self.0.iter().filter(move |(other, ..)| other == name).map(|(_, labels, value)| (labels, *value))
    }

    /// The sum of the samples that have these labels. `None` if there is none.
    pub fn sum(&self, name: &str, wanted: &[(&str, &str)]) -> Option<f64> {
        let matches =
            |labels: &Labels| wanted.iter().all(|(key, value)| labels.get(*key).is_some_and(|other| other == value));
        self.samples(name)
            .filter(|(labels, _)| matches(labels))
            .map(|(_, value)| value)
            .reduce(|sum, value| sum + value)
    }
}
