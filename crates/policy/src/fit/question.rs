//! A fit request from a user, made through the API or the plugin.

use nodekeep_fleet::{CatalogKind, Fleet, QuantityError, Selector, Text};

use super::{Companions, Manifest, WhatIf, Workload, admission::Admission, outage};

/// A request to check whether some pods fit, optionally with some nodes left out of the cluster.
#[derive(Clone, Default)]
pub struct Question<'a> {
    /// The workloads to place, in order. If there are none, the pods of the nodes that are left out are placed.
    pub manifests: Vec<Manifest>,
    /// Overrides each workload's replica count. A DaemonSet still gets one pod for each node.
    pub replicas: Option<u32>,
    /// The selector of the nodes to leave out.
    pub without: Option<&'a Selector>,
    /// The other objects of the manifests.
    pub companions: Companions,
}

/// Why a question cannot be answered.
#[derive(Debug, thiserror::Error)]
pub enum QuestionError {
    /// The selector matches no node. This is an error, because a misspelt zone would otherwise look safe to lose.
    #[error("the selector of the nodes to leave out matches no node")]
    NothingLeftOut,
    /// The selector of an outage matches no node.
    #[error("the selector of the outage matches no node: compare it with `kubectl get nodes --show-labels`")]
    NothingInOutage,
    /// No node has the label whose values are each to have an outage.
    #[error("no node has the label {0}: choose one from `kubectl get nodes --show-labels`")]
    NoSuchLabel(Text),
    /// A pod on a node that is left out cannot be decoded, so its requirements are unknown.
    #[error("pod {0} would have to move, and cannot be read")]
    UnreadablePod(String),
    /// A workload's resources cannot be read.
    #[error(transparent)]
    Quantity(#[from] QuantityError),
}

impl Question<'_> {
    /// Builds the view and the workloads to place in it. `unreadable` lists the kinds that could not be read.
    pub fn prepare<'f>(
        self,
        fleet: &'f Fleet,
        unreadable: &'f [CatalogKind],
    ) -> Result<(WhatIf<'f>, Vec<Workload>), QuestionError> {
        let mut view =
            WhatIf::new(fleet, unreadable, |node| self.without.is_some_and(|selector| selector.matches(&node.labels)));
        if self.without.is_some() && view.node_counts().1 == 0 {
            return Err(QuestionError::NothingLeftOut);
        }
        view.not_counted = self.companions.not_counted;
        // A manifest in which nothing could be counted is still a question about that manifest.
        if self.manifests.is_empty() && view.not_counted.is_empty() {
            if let Some(pod) = view.unreadable_displaced() {
                return Err(QuestionError::UnreadablePod(pod));
            }
            let displaced = view.displaced();
            return Ok((view, displaced));
        }
        let admission = Admission::new(&fleet.catalog, &self.companions.catalog);
        let mut manifests = self.manifests;
        for manifest in &mut manifests {
            manifest.replicas = admission.replicas(manifest, self.replicas);
        }
        let workloads = admission.admit_all(manifests, &mut view)?;
        view.note_immediate_binding(&workloads);
        if view.left_out.iter().flat_map(|host| host.pods()).any(|pod| pod.would_move()) {
            view.not_counted.push(outage::unmoved_pods());
        }
        Ok((view, workloads))
    }
}
