//! The names that earlier releases exported from this module.

use jiff::Timestamp;

use super::{DeleteBudget, DeleteKind, ExternalTasks, Finding, GcConfig, GcHistory, GcSnapshot};
#[doc(hidden)]
pub use super::{
    DeleteBudget as Spending, DeleteKind as Tab, ExternalTasks as Ledger, GcConfig as Collection, GcHistory as Memory,
    GcSnapshot as Scene,
};

impl GcSnapshot<'_> {
    #[doc(hidden)]
    pub fn survey(&self, history: Option<&mut GcHistory>) -> Vec<Finding> {
        self.find_garbage(history)
    }
}

impl ExternalTasks {
    #[doc(hidden)]
    pub fn hear(&mut self, reply: Result<&[u8], String>) {
        self.update(reply);
    }

    #[doc(hidden)]
    pub fn fault(&self) -> Option<&str> {
        self.error()
    }
}

impl GcHistory {
    #[doc(hidden)]
    pub fn doubt(&mut self, finding: &Finding) {
        self.restart_quarantine(finding);
    }

    #[doc(hidden)]
    pub fn doubt_all(&mut self) {
        self.restart_all_quarantines();
    }
}

impl DeleteBudget {
    #[doc(hidden)]
    pub fn and_one(&self, kind: DeleteKind, now: Timestamp) -> Self {
        self.with_delete(kind, now)
    }

    #[doc(hidden)]
    pub fn ration(&self, config: &GcConfig, findings: &mut [Finding], now: Timestamp) {
        self.block_excess(config, findings, now);
    }
}
