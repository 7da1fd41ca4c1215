//! Matches tolerations against taints.

use crate::{Node, Taint, TaintEffect, Text, wire};

/// The tolerations of a pod, or of a scheduler.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Tolerations(Box<[Toleration]>);

impl Tolerations {
    /// Converts a list of tolerations. Invalid ones, which match no taint, are left out.
    pub fn new(list: &[wire::Toleration]) -> Self {
        Self(list.iter().filter_map(Toleration::new).collect())
    }

    /// Whether any of the tolerations matches `taint`.
    pub fn cover(&self, taint: &Taint) -> bool {
        self.0.iter().any(|toleration| toleration.covers(taint))
    }

    /// Whether a pod with these tolerations is never evicted for `taint`. As in Kubernetes, the first match decides.
    pub fn cover_forever(&self, taint: &Taint) -> bool {
        self.0.iter().find(|toleration| toleration.covers(taint)).is_some_and(|toleration| !toleration.expires)
    }

    /// Returns the `NoSchedule` and `NoExecute` taints of `node` that no toleration matches.
    pub fn uncovered<'a>(&self, node: &'a Node) -> impl Iterator<Item = &'a Taint> {
        node.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule && !self.cover(taint))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Toleration {
    /// The taint key to match. `None` matches every key.
    key: Option<Text>,
    value: ToleratedValue,
    /// The taint effect to match. `None` matches every effect.
    effect: Option<TaintEffect>,
    /// Whether the toleration has `tolerationSeconds`.
    expires: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum ToleratedValue {
    Any,
    Equal(Text),
    Above(i64),
    Below(i64),
}

impl Toleration {
    /// Returns `None` if the operator is unknown, or if the bound of `Gt` or `Lt` is not an integer.
    fn new(toleration: &wire::Toleration) -> Option<Self> {
        let value = match toleration.operator.as_str() {
            "Exists" => ToleratedValue::Any,
            "Equal" | "" => ToleratedValue::Equal(Text::from(&toleration.value)),
            "Gt" => ToleratedValue::Above(toleration.value.parse().ok()?),
            "Lt" => ToleratedValue::Below(toleration.value.parse().ok()?),
            _ => return None,
        };
        let effect = if toleration.effect.is_empty() { None } else { Some(TaintEffect::from_wire(&toleration.effect)) };
        let expires = toleration.toleration_seconds.is_some();
        Some(Self { key: Text::non_empty(&toleration.key), value, effect, expires })
    }

    fn covers(&self, taint: &Taint) -> bool {
        let value_matches = || match &self.value {
            ToleratedValue::Any => true,
            ToleratedValue::Equal(value) => *value == taint.value,
            ToleratedValue::Above(bound) => taint.value.parse().is_ok_and(|number: i64| number > *bound),
            ToleratedValue::Below(bound) => taint.value.parse().is_ok_and(|number: i64| number < *bound),
        };
        self.key.as_ref().is_none_or(|key| *key == taint.key)
            && self.effect.is_none_or(|effect| effect == taint.effect)
            && value_matches()
    }
}
