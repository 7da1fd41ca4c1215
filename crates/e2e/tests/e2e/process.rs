//! What every controller does with bad flags, a missing cluster, and missing rights.

use std::{fs, net::TcpListener, process::Command};

use anyhow::{Context, Result};
use nodekeep_testkit::{Profile, Program, Signal, Tool, binaries, eventually, isolated};
use serde_json::{Value, json};

use crate::{
    objects::custom,
    support::{OURS, Rig, contains, expect_metric, expect_unready, same},
};

#[test]
fn bad_input_is_one_line_and_status_2() -> Result<()> {
    isolated(async {
        let home = tempfile::tempdir()?;
        let good = json!({
            "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:1"}}],
            "contexts": [{"name": "here", "context": {"cluster": "c"}}],
            "current-context": "here",
        });
        fs::write(home.path().join("good"), good.to_string())?;
        fs::write(home.path().join("garbled"), "users:\n- token: [secret\nclusters: 3")?;
        let _taken = TcpListener::bind("127.0.0.1:8080")?;
        for program in Program::ALL {
            for (flags, log_level, cause) in [
                ("--lsiten=x", "info", "--listen"),
                ("--listen=nowhere", "info", "nowhere"),
                ("--namespace=Not/Valid", "info", "lower-case"),
                ("--leader-elect=perhaps", "info", "perhaps"),
                ("--kubeconfig=good", "loud", "loud"),
                ("--leader-elect", "info", "pass --kubeconfig"),
                ("--kubeconfig=absent", "info", "absent"),
                ("--kubeconfig=garbled", "info", "garbled"),
                ("--kubeconfig=good --context=there", "info", "it has: here"),
                ("--kubeconfig=good", "info", "cannot listen on 127.0.0.1:8080"),
            ] {
                let mut command = Command::new(binaries(Profile::Debug)?.join(program.binary()));
                command.args(flags.split(' ')).current_dir(home.path()).env_clear().env("HOME", home.path());
                let output = command.env("NODEKEEP_LOG_LEVEL", log_level).output()?;
                let said = String::from_utf8(output.stderr)?;
                same((output.status.code(), said.lines().count(), said.contains("secret")), (Some(2), 1, false))
                    .context(said.clone())?;
                contains(&said, cause)?;
            }
        }
        Ok(())
    })
}

#[test]
fn what_is_missing_is_named_and_retried() -> Result<()> {
    isolated(async {
        let mut rig = Rig::new(Program::Disruption).await?;
        rig.kubectl(&["delete", "crd", "nodebaselines.nodekeep.dev"]).await?;
        rig.plane.stop(Tool::ApiServer);
        let controller = rig.spawn_via(rig.url(), &["--log-format=json"])?;
        expect_unready(&controller, "Node: cannot reach the API server: Connection refused").await?;
        same(controller.page("/healthz").await?.0, 200)?;

        rig.plane.start_api_server().await?;
        expect_unready(&controller, "does not serve nodebaselines.nodekeep.dev: install its CRD").await?;
        expect_metric(&controller, "nodekeep_feed_synced", &[("kind", "NodeBaseline")], Some(0.0)).await?;
        rig.install_crd("nodebaselines").await?;
        let mut controller = controller.ready().await?;
        let metrics = controller.metrics().await?;
        for name in
            ["nodekeep_build_info", "nodekeep_leader", "nodekeep_api_requests_total", "process_resident_memory_bytes"]
        {
            same(metrics.sum(name, &[]) >= Some(1.0), true).context(name)?;
        }
        controller.daemon.signal(Signal::TERM)?;
        same(controller.daemon.exit().await?.code(), Some(0))?;
        let log: Vec<Value> = controller.daemon.log().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        same(
            log.iter().any(|line| line["level"] == "WARN" && line["message"].to_string().contains("install its CRD")),
            true,
        )?;

        let binding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/nodekeep-disruption-nodekeep";
        let subjects = rig.api.get(binding).await?["subjects"].take();
        rig.api.patch(binding, &json!({"subjects": []})).await?;
        let as_controller =
            ["auth", "can-i", "list", "pods", "--as=system:serviceaccount:nodekeep:nodekeep-disruption"];
        eventually("the right is gone", async || same(rig.kubectl(&as_controller).await.is_ok(), false)).await?;
        let controller = rig.spawn_via(rig.url(), &[])?;
        expect_unready(&controller, "missing permission to list and watch pods").await?;
        rig.api.patch(binding, &json!({"subjects": subjects})).await?;
        controller.ready().await?;

        // A right that no feed needs.
        let binding = "/apis/rbac.authorization.k8s.io/v1/namespaces/nodekeep/rolebindings/nodekeep-disruption";
        rig.api.patch(binding, &json!({"subjects": []})).await?;
        let controller = rig.spawn_via(rig.url(), &["--leader-elect", "--namespace=nodekeep"])?;
        expect_unready(&controller, "missing permission to get leases").await?;
        rig.api.patch(binding, &json!({"subjects": subjects})).await?;
        expect_metric(&controller, "nodekeep_leader", &[], Some(1.0)).await?;
        controller.ready().await.map(drop)
    })
}

#[test]
fn a_right_that_is_back_is_noticed_though_its_call_is_never_repeated() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Disruption).await?;
        let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodekeep-disruption-nodekeep";
        let rules: Vec<Value> = serde_json::from_value(rig.api.get(role).await?["rules"].take())?;
        let others: Vec<_> = rules.iter().filter(|rule| rule["resources"] != json!(["events"])).collect();
        rig.api.patch(role, &json!({"rules": others})).await?;
        let asking = [
            "auth",
            "can-i",
            "create",
            "events.events.k8s.io",
            "--as=system:serviceaccount:nodekeep:nodekeep-disruption",
        ];
        eventually("the right is gone", async || same(rig.kubectl(&asking).await.is_ok(), false)).await?;

        let controller = rig.start().await?;
        let spec = json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "due": {"expect": {"baseline": "absent"}}});
        rig.api.create(&format!("{OURS}/disruptionpolicies"), &custom("DisruptionPolicy", "p", spec)).await?;
        expect_unready(&controller, "missing permission to create events").await?;
        let has_asked = async |code| {
            let reviews = [("resource", "selfsubjectaccessreviews"), ("code", code)];
            same(controller.metrics().await?.sum("nodekeep_api_requests_total", &reviews).is_some(), true)
        };
        eventually("it has asked", async || has_asked("201").await).await?;
        same(controller.page("/readyz").await?.0, 503)?;

        let everyone = "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:basic-user";
        let basic_rules = rig.api.get(everyone).await?["rules"].take();
        rig.api.patch(everyone, &json!({"rules": []})).await?;
        eventually("it may not ask", async || has_asked("403").await).await?;
        same(controller.page("/readyz").await?.1.trim(), "missing permission to create events")?;
        rig.api.patch(everyone, &json!({"rules": basic_rules})).await?;

        rig.api.patch(role, &json!({"rules": rules})).await?;
        controller.ready().await.map(drop)
    })
}
