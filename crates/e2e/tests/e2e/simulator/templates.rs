//! Named nodes and Go templates.

use std::fs;

use nodekeep_testkit::isolated;

use super::*;
use crate::support::contains;

const NODE: &str = "metadata:\n  labels:\n    origin: {{ .metadata.name }}\n\
                    {{ if eq .metadata.name \"cursed\" \"hexed\" }}{{ YAML }}{{ end }}";
const INITIALIZATION: &str =
    "addresses:\n- {type: InternalIP, address: {{ NodeIP }} }\ncapacity: {cpu: 1k}\nphase: Running\n";
const HEARTBEAT: &str = "conditions:
- type: MemoryPressure
  status: \"True\"
  message: from {{ .metadata.labels.origin }}
  lastHeartbeatTime: {{ Now }}
  lastTransitionTime: {{ StartTime }}
{{ if eq .metadata.name \"odd\" }}capacity: {cpu: lots}{{ end }}
";

#[test]
fn named_nodes_follow_their_templates_and_one_that_fails_harms_no_other() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Simulator).await?;
        let flag = |name: &str, content: Vec<u8>| {
            let path = rig.dir().join(name);
            fs::write(&path, content).map(|()| format!("--{name}-template-file={}", path.display()))
        };
        let as_powershell_saves =
            format!("\u{feff}{}", HEARTBEAT.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
        let files = [
            flag("node", format!("\u{feff}{NODE}").into())?,
            flag("node-initialization", INITIALIZATION.into())?,
            flag("node-heartbeat", as_powershell_saves)?,
        ];
        let flags = "--node-name=cursed,hexed,odd --generate-node-name=n- --generate-replicas=2 --node-ip=192.0.2.7 \
                     --heartbeat-interval=1s --workers=2";
        let simulator =
            start(&rig, &flags.split(' ').chain(files.iter().map(String::as_str)).collect::<Vec<_>>()).await?;

        let node = format!("{NODES}/n-1");
        let templated = json!({
            "/Ready/status": "True",
            "/MemoryPressure/message": "from n-1",
            "/status/capacity/cpu": "1k",
            "/status/capacity/pods": "110",
            "/status/addresses": [{"type": "InternalIP", "address": "192.0.2.7"}],
            "/spec/taints/0/key": "nodekeep.dev/simulated",
        });
        let first = rig.expect(&node, templated.clone()).await?;
        eventually("the heartbeat comes again", async || {
            same(rig.api.get(&node).await?["status"] != first["status"], true)
        })
        .await?;
        rig.api.delete(&node).await?;
        rig.expect(&node, templated).await?;

        contains(&rig.expect_event("cursed", "TemplateFailed").await?, "YAML: give a value")?;
        rig.expect_event("hexed", "TemplateFailed").await?;
        rig.expect_event("odd", "TemplateFailed").await?;
        expect_all(&rig, NODES, 3, json!({"/Ready/status": "True"})).await?;
        drop(simulator);

        for (flag, cause) in [
            (flag("node", "a: 1\nb: {{ Nope }}\n".into())?, "/node:2: "),
            ("--node-name=Capital".into(), "cannot be a node's name"),
            ("--generate-replicas=3".into(), "--generate-node-name"),
            ("--take-over-selector=".into(), "every node"),
        ] {
            let mut refused = rig.spawn_via(rig.url(), &[&flag])?;
            same((refused.daemon.exit().await?.code(), refused.daemon.log().lines().count()), (Some(2), 1))?;
            contains(&refused.daemon.log(), cause)?;
        }
        Ok(())
    })
}
