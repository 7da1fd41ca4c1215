//! Which nodes a policy looks after, and which of them should go.

mod adoption;
mod assessment;
mod drift;
mod emptiness;
mod pool;
mod survey;
#[cfg(test)]
mod tests;

pub use adoption::{Adoption, Claim, Pools};
pub use assessment::{Assessment, Clock, Situation};
pub use survey::Survey;
