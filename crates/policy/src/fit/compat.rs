//! The names that earlier releases exported from this module.

use nodekeep_fleet::{CatalogKind, Fleet};

use super::{Question, QuestionError, WhatIf, Workload};

impl Question<'_> {
    #[doc(hidden)]
    pub fn pose<'f>(
        self,
        fleet: &'f Fleet,
        unreadable: &'f [CatalogKind],
    ) -> Result<(WhatIf<'f>, Vec<Workload>), QuestionError> {
        self.prepare(fleet, unreadable)
    }
}
