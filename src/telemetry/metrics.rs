//! Everything that is counted, the caps on its labels, and the page that shows it.

mod commonest;
mod count;
mod counters;
mod edits;
mod exposition;
mod histogram;
mod labels;
mod missing;
mod suspects;
mod variants;

pub use commonest::Commonest;
pub(super) use count::Count;
pub use counters::{CallerFault, Closed};
pub(super) use counters::{Counters, RouteCounters};
pub(super) use edits::Edits;
pub use exposition::Format;
pub use histogram::Buckets;
pub(super) use labels::{NONE, OTHER};
pub use suspects::Named;
pub(super) use variants::Variants;
pub use variants::{Effects, VariantCounts};
