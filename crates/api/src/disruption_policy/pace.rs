//! How fast a policy's nodes may go.

use std::{borrow::Cow, fmt};

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{DueReason, Duration, Gate, schema::Time};

/// How fast nodes may go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Pace {
    /// How many nodes may be going or unavailable at once.
    /// The lowest budget that applies counts; with none, any number.
    #[schemars(length(max = 50))]
    pub budgets: Vec<Budget>,
    /// If there are any, no node starts and no pod is evicted outside them. A drain that reaches the end backs out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub windows: Vec<Window>,
    /// Times in which no node starts. A drain that meets one backs out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub freezes: Vec<Freeze>,
    /// How many nodes may start in a stretch of time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// A node label, such as `topology.kubernetes.io/zone`. Only nodes with one value of it go at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub one_domain_at_a_time: Option<String>,
    /// Emptiness leaves this many Ready, schedulable nodes.
    #[schemars(with = "i32", range(min = 0))]
    pub min_nodes: usize,
    /// A Job that must succeed before each start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
}

impl Default for Pace {
    fn default() -> Self {
        let nodes = NodeCount::Percent(10);
        Self {
            budgets: vec![Budget { nodes, reasons: None, schedule: None, duration: None, time_zone: None }],
            windows: Vec::new(),
            freezes: Vec::new(),
            rate: None,
            one_domain_at_a_time: None,
            min_nodes: 0,
            gate: None,
        }
    }
}

/// A limit on the nodes that are going or unavailable at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.schedule) == has(self.duration)",
    "message": "a schedule needs a duration, and a duration a schedule, \
                such as schedule: '0 9 * * mon-fri', duration: 8h",
}, {
    "rule": "!has(self.timeZone) || has(self.schedule)",
    "message": "a timeZone needs a schedule",
}, {
    "rule": "!has(self.duration) || self.duration.matches('[1-9]')",
    "message": "write a duration above zero",
}, {
    "rule": "!has(self.reasons) || size(self.reasons) > 0",
    "message": "empty reasons would limit nothing: name some, or leave reasons out to limit all",
}]))]
pub struct Budget {
    /// A number, or a share of the policy's nodes such as `10%`, rounded up.
    pub nodes: NodeCount,
    /// It limits only the nodes that are due for these reasons. By default it limits all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 3))]
    pub reasons: Option<Vec<DueReason>>,
    /// It applies only for `duration` after each time of this cron schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub schedule: Option<String>,
    /// For how long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration: Option<Duration>,
    /// The schedule's time zone, such as `Europe/Berlin`. By default UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
}

/// A recurring stretch of time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.duration.matches('[1-9]')",
    "message": "write a duration above zero",
}]))]
pub struct Window {
    /// When it opens, as a cron schedule such as `0 9 * * mon-fri`.
    #[schemars(length(min = 1, max = 256))]
    pub schedule: String,
    /// How long it stays open.
    pub duration: Duration,
    /// The schedule's time zone, such as `Europe/Berlin`. By default UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
}

/// One stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.from < self.until && self.until < timestamp('9000-01-01T00:00:00Z')",
    "message": "until must be after from, and before the year 9000",
}]))]
pub struct Freeze {
    /// When it begins.
    #[schemars(with = "Time")]
    pub from: Timestamp,
    /// When it ends.
    #[schemars(with = "Time")]
    pub until: Timestamp,
}

/// A limit on starts, which also counts those that backed out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.per.matches('[1-9]')",
    "message": "per must be above zero",
}]))]
pub struct Rate {
    /// At most this many.
    #[schemars(with = "i32", range(min = 1, max = Rate::MAX_NODES))]
    pub nodes: usize,
    /// In any stretch of this length.
    pub per: Duration,
}

impl Rate {
    /// As many starts as a policy's status remembers.
    pub const MAX_NODES: usize = 1000;
}

/// A number of nodes, or a share of them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "NumberOrText", into = "NumberOrText")]
pub enum NodeCount {
    /// So many.
    Exactly(u32),
    /// So many in a hundred.
    Percent(u32),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "write a whole number, or a share such as 10%")]
enum NumberOrText {
    Number(u32),
    Text(String),
}

impl NodeCount {
    /// How many of `total` nodes that is, rounded up.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Exactly(count) => count as usize,
            Self::Percent(share) => (share as usize * total).div_ceil(100),
        }
    }
}

impl fmt::Display for NodeCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(count) => write!(f, "{count}"),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}

impl TryFrom<NumberOrText> for NodeCount {
    type Error = &'static str;

    fn try_from(given: NumberOrText) -> Result<Self, Self::Error> {
        let count = match given {
            NumberOrText::Number(count) => Some(Self::Exactly(count)),
            NumberOrText::Text(text) => match text.strip_suffix('%') {
                Some(share) => share.parse().ok().filter(|share| *share <= 100).map(Self::Percent),
                None => text.parse().ok().map(Self::Exactly),
            },
        };
        count.ok_or("write a whole number, or a share from 0% to 100%")
    }
}

impl From<NodeCount> for NumberOrText {
    fn from(count: NodeCount) -> Self {
        Self::Text(count.to_string())
    }
}

impl JsonSchema for NodeCount {
    fn schema_name() -> Cow<'static, str> {
        "NodeCount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // Not CEL, which would put the cost of any rule on a field of no fixed type over its budget.
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": "^((100|[0-9]{1,2})%|[0-9]{1,9})$",
            "minimum": 0,
            "maximum": 999_999_999,
        })
    }
}
