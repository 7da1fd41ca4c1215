//! The former names of renamed public types, kept so that code which uses them still compiles.

#[doc(hidden)]
pub use crate::AntiAffinityGroup as Repeller;
#[doc(hidden)]
pub use crate::CatalogKind as Section;
#[doc(hidden)]
pub use crate::EndTimes as Ending;
#[doc(hidden)]
pub use crate::EvictionAnnotations as Wishes;
#[doc(hidden)]
pub use crate::InternPool as Pool;
#[doc(hidden)]
pub use crate::LabelGroup as Cohort;
#[doc(hidden)]
pub use crate::LocalStorage as Scratch;
#[doc(hidden)]
pub use crate::PodCounts as Census;
#[doc(hidden)]
pub use crate::PodsPerNode as Whereabouts;

/// The former names in [`crate::wire`].
pub(crate) mod wire_names {
    #[doc(hidden)]
    pub use crate::wire::InlineString as Word;
    #[doc(hidden)]
    pub use crate::wire::VolumeSourceSummary as Present;
}
