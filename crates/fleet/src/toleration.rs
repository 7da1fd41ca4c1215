//! Which taints something puts up with.

use crate::{Node, Taint, TaintEffect, Text, wire};

/// The tolerations of a pod, or of a scheduler.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Tolerations(Box<[Toleration]>);

impl Tolerations {
    /// Leaves out those that could tolerate nothing.
    pub fn new(list: &[wire::Toleration]) -> Self {
        Self(list.iter().filter_map(Toleration::new).collect())
    }

    /// Whether one of them covers `taint`.
    pub fn cover(&self, taint: &Taint) -> bool {
        self.0.iter().any(|toleration| toleration.covers(taint))
    }

    /// The taints of `node` that still keep a pod away.
    pub fn uncovered<'a>(&self, node: &'a Node) -> impl Iterator<Item = &'a Taint> {
        node.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule && !self.cover(taint))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Toleration {
    /// `None` stands for any, here and in `effect`.
    key: Option<Text>,
    value: ToleratedValue,
    effect: Option<TaintEffect>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum ToleratedValue {
    Any,
    Equal(Text),
    Above(i64),
    Below(i64),
}

impl Toleration {
    /// `None` if it could tolerate nothing.
    fn new(toleration: &wire::Toleration) -> Option<Self> {
        let value = match toleration.operator.as_str() {
            "Exists" => ToleratedValue::Any,
            "Equal" | "" => ToleratedValue::Equal(Text::from(&toleration.value)),
            "Gt" => ToleratedValue::Above(toleration.value.parse().ok()?),
            "Lt" => ToleratedValue::Below(toleration.value.parse().ok()?),
            _ => return None,
        };
        let effect = (!toleration.effect.is_empty()).then(|| TaintEffect::from_wire(&toleration.effect));
        Some(Self { key: Text::non_empty(&toleration.key), value, effect })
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
