//! What the owners of a policy, a pod and a PodDisruptionBudget hear of a node that does not go.

use anyhow::Result;
use nodekeep_testkit::{eventually, isolated};
use serde_json::{Value, json};

use super::{
    policy, record,
    two_nodes::{allow, edit, rig, steer},
};
use crate::{
    objects::pod,
    plugin::plugin,
    support::{PODS, Rig, contains, expect_metric, has, same},
};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// Refuses every eviction, as the webhook of an operator does while it moves the pod itself.
async fn refuse_evictions(rig: &Rig) -> Result<()> {
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]});
    let validation = json!({"expression": "false", "message": "the pod is being migrated"});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    let named = |spec: Value| json!({"metadata": {"name": "guard"}, "spec": spec});
    rig.api.create(&format!("{ADMISSION}/validatingadmissionpolicies"), &named(spec)).await?;
    let binding = named(json!({"policyName": "guard", "validationActions": ["Deny"]}));
    rig.api.create(&format!("{ADMISSION}/validatingadmissionpolicybindings"), &binding).await?;

    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "on-a"}});
    eventually("the API server enforces the admission policy", async || {
        let outcome = rig.api.create(&format!("{PODS}/on-a/eviction?dryRun=All"), &eviction).await;
        contains(&format!("{outcome:?}"), "the pod is being migrated")
    })
    .await
}

#[test]
fn each_object_that_has_a_node_stuck_is_named_and_gets_an_event() -> Result<()> {
    isolated(async {
        let rig = rig(json!({"drain": {"checkPDBsFirst": true}, "pace": {"oneDomainAtATime": "rack"}})).await?;
        for name in ["bare1", "bare2"] {
            rig.api.create_pod(&pod(name, "b", "0", json!({}))).await?;
        }
        let controller = rig.start().await?;
        let object = |kind: &str, name: &str| json!({"kind": kind, "namespace": "default", "name": name});
        let blockers = json!({
            "/blockedBy/0/object": object("Pod", "bare1"),
            "/blockedBy/1/object": object("Pod", "bare2"),
            "/blockedBy/2/object": object("PodDisruptionBudget", "web"),
            "/blockedBy/2/state": "Stuck",
        });
        eventually("every object is named", async || has(&rig.api.get(&record("b")).await?["status"], &blockers))
            .await?;
        has(&plugin(&rig, "why b -o json", "")?.json()?["items"][0], &blockers)?;
        for name in ["bare1", "bare2", "web"] {
            contains(&rig.expect_event(name, "BlocksNode").await?, "is due, and is stuck")?;
        }
        contains(&rig.kubectl(&["describe", "poddisruptionbudget/web", "--namespace=default"]).await?, "BlocksNode")?;
        expect_metric(&controller, "nodekeep_disruption_nodes_by_state", &[("state", "Stuck")], Some(2.0)).await?;
        rig.expect(&policy("p"), json!({"/NoDomains/reason": "DomainLabelMissing"})).await?;

        steer(&rig, "pause p", "paused")?;
        rig.expect(&policy("p"), json!({"/Paused/status": "True"})).await?;
        expect_metric(&controller, "nodekeep_disruption_paused", &[], Some(1.0)).await?;
        contains(&rig.kubectl(&["get", "disruptionpolicies"]).await?, "PAUSED")?;
        refuse_evictions(&rig).await?;
        allow(&rig, 1).await?;
        edit(&rig, json!({"pace": {"oneDomainAtATime": null}})).await?;
        steer(&rig, "resume p", "resumed")?;
        rig.expect(&policy("p"), json!({"/Paused": null, "/NoDomains": null})).await?;

        let refused = json!({"/status/blockedBy/0/code": "EvictionRefused", "/status/blockedBy/0/object/name": "on-a"});
        let refused = rig.expect(&record("a"), refused).await?;
        contains(&refused["status"]["blockedBy"].to_string(), "the pod is being migrated")?;
        rig.api.delete(&format!("{ADMISSION}/validatingadmissionpolicybindings/guard")).await?;
        rig.expect_gone(&format!("{PODS}/on-a")).await?;
        same(rig.api.list(PODS).await?.len(), 3)
    })
}
