//! Runs containerd, a kubelet and kube-proxy beside a control plane, inside the sandbox.

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use nodekeep_testkit::{ControlPlane, Daemon, Options, Tool};
use serde_json::{Value, json};

use super::{
    host::{CNI_PLUGINS, find_program},
    traffic::BUSYBOX,
};
use crate::command::output;

pub(super) const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);
/// An address that pods can reach, and that belongs to no Kubernetes object.
pub(super) const OUTSIDE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 201, 0, 2);
const POD_RANGE: &str = "10.244.0.0/24";

pub(super) struct Cluster {
    daemons: Vec<Daemon>,
    pub(super) plane: ControlPlane,
}

impl Cluster {
    pub(super) async fn start(images: &[PathBuf]) -> Result<Self> {
        let options = Options {
            scheduler: true,
            controller_manager: true,
            node_address: Some(NODE_ADDRESS),
            ..Options::default()
        };
        let plane = ControlPlane::start(options).await?;
        let containerd = start_containerd(plane.dir(), images).await?;
        let mut kubelet = start_kubelet(&plane)?;
        let proxy = start_proxy(&plane)?;
        let is_ready = ["wait", "--for=condition=Ready", "node/node", "--timeout=1s"];
        kubelet.until("the node is Ready", async || plane.kubectl(&is_ready).await.map(drop)).await?;
        Ok(Self { daemons: vec![containerd, kubelet, proxy], plane })
    }

    pub(super) fn last_words(&self) -> String {
        self.daemons.iter().map(|daemon| daemon.last_words() + "\n\n").collect()
    }
}

async fn start_containerd(dir: &Path, images: &[PathBuf]) -> Result<Daemon> {
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{
        "type": "bridge",
        "isDefaultGateway": true,
        "hairpinMode": true,
        "ipam": {"type": "host-local", "subnet": POD_RANGE},
    }]});
    fs::create_dir(dir.join("cni"))?;
    fs::write(dir.join("cni/pods.conflist"), network.to_string())?;
    let file = dir.join("containerd.toml");
    let place = dir.display();
    // In a user namespace nobody may lower an OOM score, or load an AppArmor profile.
    let settings = format!(
        r#"
version = 2
root = "{place}/containerd"
plugins."io.containerd.internal.v1.opt".path = "{place}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/{BUSYBOX}:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "{CNI_PLUGINS}", conf_dir = "{place}/cni" }}
"#
    );
    fs::write(&file, settings)?;
    let flags = [format!("--config={}", file.display())];
    let mut daemon =
        Daemon::start(&find_program("containerd", "containerd")?, &flags, &[], dir.join("containerd.log"))?;
    daemon.until("containerd answers", async || output(Command::new("ctr").arg("version")).map(drop)).await?;
    for image in images {
        output(Command::new("ctr").args(["--namespace=k8s.io", "images", "import"]).arg(image))?;
    }
    Ok(daemon)
}

fn start_kubelet(plane: &ControlPlane) -> Result<Daemon> {
    let dir = plane.dir().join("kubelet");
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "featureGates": {"KubeletInUserNamespace": true},
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": false,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": dir.join("volume-plugins"),
        // A full disk on the machine must not make the kubelet remove images or evict pods.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        // The kubelet needs no authentication, because only the sandbox can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
    });
    let flags = [
        format!("--kubeconfig={}", plane.kubeconfig().display()),
        format!("--root-dir={}", dir.display()),
        format!("--node-ip={NODE_ADDRESS}"),
    ];
    start(plane, Tool::Kubelet, &config, &flags)
}

fn start_proxy(plane: &ControlPlane) -> Result<Daemon> {
    let config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": plane.kubeconfig()},
        "mode": "iptables",
        "clusterCIDR": POD_RANGE,
        "oomScoreAdj": 0,
        // Zero values leave the machine's own conntrack settings unchanged.
        "conntrack": {"maxPerCore": 0, "min": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    });
    start(plane, Tool::KubeProxy, &config, &[])
}

fn start(plane: &ControlPlane, tool: Tool, config: &Value, flags: &[String]) -> Result<Daemon> {
    let file = plane.dir().join(format!("{}.json", tool.name()));
    fs::write(&file, config.to_string())?;
    let flags = [flags, &[format!("--config={}", file.display())]].concat();
    Daemon::start(&tool.path()?, &flags, &[], file.with_extension("log"))
}
