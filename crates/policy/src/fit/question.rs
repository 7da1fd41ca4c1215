//! What a user asks, through the API or the plugin.

use nodekeep_fleet::{Fleet, QuantityError, Section, Selector};

use super::{Manifest, Replicas, WhatIf, Workload};

/// Whether some pods fit, perhaps without some nodes.
pub struct Question<'a> {
    /// The workloads to place, in order. With none, the pods on the nodes left out.
    pub manifests: Vec<Manifest>,
    /// How many pods of each, in place of its own number. A DaemonSet still has one for each node.
    pub replicas: Option<u32>,
    /// The nodes to leave out.
    pub without: Option<&'a Selector>,
}

/// Why a question cannot be answered.
#[derive(Debug, thiserror::Error)]
pub enum QuestionError {
    /// A misspelt zone would otherwise be safe to lose.
    #[error("the selector of the nodes to leave out matches no node")]
    NothingLeftOut,
    /// It is not known what has to be placed.
    #[error("pod {0} would have to move, and cannot be read")]
    UnreadablePod(String),
    /// A workload's resources cannot be read.
    #[error(transparent)]
    Quantity(#[from] QuantityError),
}

impl Question<'_> {
    /// The view to place on, and what to place there. `unreadable` names the kinds that the Fleet's catalog lacks.
    pub fn prepare<'f>(
        self,
        fleet: &'f Fleet,
        unreadable: &'f [Section],
    ) -> Result<(WhatIf<'f>, Vec<Workload>), QuestionError> {
        let view =
            WhatIf::new(fleet, unreadable, |node| self.without.is_some_and(|selector| selector.matches(&node.labels)));
        if self.without.is_some() && view.node_counts().1 == 0 {
            return Err(QuestionError::NothingLeftOut);
        }
        let admit = |mut manifest: Manifest| {
            if let (Replicas::Count(own), Some(asked)) = (&mut manifest.replicas, self.replicas) {
                *own = asked;
            }
            Workload::admit(manifest, &view)
        };
        let workloads = match view.unreadable_displaced() {
            _ if !self.manifests.is_empty() => self.manifests.into_iter().map(admit).collect::<Result<_, _>>()?,
            Some(pod) => return Err(QuestionError::UnreadablePod(pod)),
            None => view.displaced(),
        };
        Ok((view, workloads))
    }
}
