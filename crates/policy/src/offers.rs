//! Offers: the nodes that a custom scheduler or agent may use now, and the reasons why the other nodes are not offered.

use std::{borrow::Cow, collections::BTreeMap};

use nodekeep_fleet::{Node, Taint, TaintEffect, Tolerations, wire};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const HOST_IP: &str = "hostIp";

/// The `offers` section of the inventory's config file.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Offers {
    exclude_zones: Vec<String>,
    scheduler_taint: Option<SchedulerTaint>,
    #[serde(deserialize_with = "tolerations")]
    tolerations: Tolerations,
    attribute_prefixes: Vec<String>,
    required_attributes: Vec<String>,
}

/// The taint that assigns a node to a scheduler. A node with this key and another value belongs to another scheduler.
#[derive(Debug, Deserialize)]
struct SchedulerTaint {
    key: String,
    value: String,
}

/// A node's attributes, by name.
pub type Attributes<'a> = BTreeMap<&'a str, Cow<'a, str>>;

/// One reason why a node is not offered.
#[derive(Debug, Serialize, JsonSchema)]
pub struct NotOffered {
    /// The reason, as a stable code.
    code: NotOfferedCode,
    /// The reason, as a sentence for people.
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
enum NotOfferedCode {
    ExcludedZone,
    OtherScheduler,
    NotReady,
    Cordoned,
    Terminating,
    Taint,
    MissingAttribute,
    UnreadablePod,
}

impl Offers {
    /// The node's attributes: `hostIp`, and each annotation that starts with one of `attributePrefixes`. An attribute's
    /// name is the annotation's key without the longest such prefix.
    pub fn attributes<'a>(&self, node: &'a Node) -> Attributes<'a> {
        let mut attributes = Attributes::new();
        for (key, value) in node.annotations.iter() {
            let names = self.attribute_prefixes.iter().filter_map(|prefix| key.strip_prefix(prefix));
            if let Some(name) = names.min_by_key(|name| name.len())
                && !name.is_empty()
            {
                attributes.insert(name, value.as_str().into());
            }
        }
        if let Some(ip) = node.host_ip {
            attributes.insert(HOST_IP, ip.to_string().into());
        }
        attributes
    }

    /// Every reason not to offer the node. `unreadable_pods` is the number of its pods that cannot be decoded.
    pub(crate) fn reasons_not_offered(
        &self,
        node: &Node,
        attributes: &Attributes<'_>,
        unreadable_pods: usize,
    ) -> Vec<NotOffered> {
        use NotOfferedCode as Code;
        let mut reasons = Vec::new();
        let mut add = |code, message| reasons.push(NotOffered { code, message });
        if let Some(zone) = node.zone()
            && self.exclude_zones.iter().any(|excluded| excluded.eq_ignore_ascii_case(zone))
        {
            add(Code::ExcludedZone, format!("the node's zone {zone} is in offers.excludeZones"));
        }
        for taint in &node.taints {
            if let Some(expected) = self.scheduler_taint_for(taint)
                && !expected.value.eq_ignore_ascii_case(&taint.value)
            {
                add(Code::OtherScheduler, format!("the taint {taint} assigns the node to another scheduler"));
            }
        }
        if !node.ready {
            add(Code::NotReady, "the node is not Ready".into());
        }
        if node.unschedulable {
            add(Code::Cordoned, "the node is cordoned".into());
        }
        if node.terminating {
            add(Code::Terminating, "the node is being deleted".into());
        }
        if unreadable_pods > 0 {
            add(Code::UnreadablePod, "a pod on the node cannot be read, so the node's free room is unknown".into());
        }
        for taint in self.tolerations.uncovered(node) {
            if self.scheduler_taint_for(taint).is_none() {
                add(Code::Taint, format!("the node's taint {taint} is not tolerated by offers.tolerations"));
            }
        }
        for name in &self.required_attributes {
            if attributes.get(name.as_str()).is_none_or(|value| value.is_empty()) {
                add(Code::MissingAttribute, format!("the node lacks the required attribute {name}"));
            }
        }
        reasons
    }

    /// The configured scheduler taint, if `taint` has its key.
    fn scheduler_taint_for(&self, taint: &Taint) -> Option<&SchedulerTaint> {
        self.scheduler_taint.as_ref().filter(|configured| configured.key == *taint.key)
    }
}

/// Deserializes tolerations in the format of a pod's, and validates them as the API server does.
fn tolerations<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Tolerations, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Written {
        key: String,
        operator: Option<Operator>,
        value: String,
        effect: Option<TaintEffect>,
        /// This field is accepted and ignored, because an offer describes only the present moment.
        #[serde(rename = "tolerationSeconds")]
        _seconds: Option<i64>,
    }

    #[derive(Debug, Deserialize)]
    enum Operator {
        Equal,
        Exists,
    }

    #[derive(Deserialize)]
    #[serde(try_from = "Written")]
    struct Checked(wire::Toleration);

    impl TryFrom<Written> for Checked {
        type Error = &'static str;

        fn try_from(Written { key, operator, value, effect, .. }: Written) -> Result<Self, Self::Error> {
            match operator.unwrap_or(Operator::Equal) {
                Operator::Equal if key.is_empty() => Err("write a key, or operator Exists to tolerate every taint"),
                Operator::Exists if !value.is_empty() => Err("operator Exists takes no value"),
                operator => {
                    let effect = effect.map(|effect| format!("{effect:?}")).unwrap_or_default();
                    let [key, operator, value, effect] = [key, format!("{operator:?}"), value, effect].map(Into::into);
                    Ok(Self(wire::Toleration { key, operator, value, effect, toleration_seconds: None }))
                }
            }
        }
    }

    let checked = Vec::<Checked>::deserialize(deserializer)?;
    Ok(Tolerations::new(&checked.into_iter().map(|checked| checked.0).collect::<Vec<_>>()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{NotOfferedCode as Code, *};
    use crate::testing::{fleet, node};

    fn check(offers: &Value, changes: Value, expected: &[Code]) {
        let (offers, fleet) = (Offers::deserialize(offers).unwrap(), fleet([node("a", changes)]));
        let node = fleet.hosts().next().unwrap().node;
        let reasons = offers.reasons_not_offered(node, &offers.attributes(node), 0);
        assert_eq!(reasons.iter().map(|reason| reason.code).collect::<Vec<_>>(), expected, "{node:?}");
    }

    fn tainted(key: &str, value: &str, effect: &str) -> Value {
        json!({"spec": {"taints": [{"key": key, "value": value, "effect": effect}]}})
    }

    #[test]
    fn a_node_is_ours_by_zone_and_scheduler_taint_in_any_case() {
        let offers = json!({"excludeZones": ["Far"], "schedulerTaint": {"key": "s", "value": "ours"}});
        check(&offers, json!({}), &[]);
        check(&offers, tainted("s", "OURS", "NoSchedule"), &[]);
        check(&offers, tainted("s", "theirs", "PreferNoSchedule"), &[Code::OtherScheduler]);
        check(&offers, json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "far"}}}), &[Code::ExcludedZone]);
    }

    #[test]
    fn a_taint_is_tolerated_only_by_key_value_and_effect() {
        check(&json!({}), tainted("k", "v", "NoExecute"), &[Code::Taint]);
        check(&json!({}), tainted("k", "v", "PreferNoSchedule"), &[]);
        let offers = json!({"tolerations": [{"key": "k", "value": "v", "effect": "NoSchedule"}]});
        check(&offers, tainted("k", "v", "NoSchedule"), &[]);
        check(&offers, tainted("k", "w", "NoSchedule"), &[Code::Taint]);
        check(&offers, tainted("k", "v", "NoExecute"), &[Code::Taint]);
    }

    #[test]
    fn no_toleration_makes_up_for_a_closed_node() {
        let closed = json!({
            "metadata": {"deletionTimestamp": "2026-01-02T00:00:00Z"},
            "spec": {"unschedulable": true},
            "status": {"conditions": []},
        });
        let offers = json!({"tolerations": [{"operator": "Exists"}]});
        check(&offers, closed, &[Code::NotReady, Code::Cordoned, Code::Terminating]);
    }

    #[test]
    fn attributes_are_annotations_less_their_prefix_and_the_first_ipv4_address() {
        let offers = json!({"attributePrefixes": ["a.io/", "a.io/x-"], "requiredAttributes": ["rack", "hostIp"]});
        let addresses = ["fd00::1", "10.0.0.1", "10.0.0.2"].map(|ip| json!({"type": "InternalIP", "address": ip}));
        let annotations = json!({"a.io/x-rack": "7", "a.io/hostIp": "forged", "b.io/other": "1"});
        let whole = json!({"metadata": {"annotations": annotations}, "status": {"addresses": addresses}});
        let fleet = fleet([node("a", whole.clone())]);
        let attributes = Offers::deserialize(&offers).unwrap().attributes(fleet.hosts().next().unwrap().node);
        assert_eq!(json!(attributes), json!({"hostIp": "10.0.0.1", "rack": "7"}));
        check(&offers, whole, &[]);
        check(&offers, json!({"metadata": {"annotations": {"a.io/rack": ""}}}), &[Code::MissingAttribute; 2]);
    }
}
