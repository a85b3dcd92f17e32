//! Everything that is counted, the caps on its labels, and the page that shows it.

mod commonest;
mod count;
mod counters;
mod decisions;
mod edits;
mod exposition;
mod histogram;
mod labels;
mod missing;
mod missing_fields;
mod suspects;
mod unlabelled;
mod variant;
mod variants;

pub use commonest::{Commonest, Counted};
pub use count::Count;
pub use counters::{CallerFault, Closed, Waits};
pub use counters::{Counters, RouteCounters};
pub use decisions::UnlistedActions;
pub use exposition::Format;
pub use histogram::Buckets;
pub use labels::NONE;
pub use labels::OTHER;
pub use suspects::{Candidates, Suspects};
pub use variant::{Effects, VariantCounts};
pub use variants::Variants;
