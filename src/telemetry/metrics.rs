//! Everything that is counted, the caps on its labels, and the page that shows it.

mod commonest;
mod counters;
mod decisions;
mod edits;
mod exposition;
mod histogram;
mod missing;
mod missing_fields;
mod suspects;
mod unlabelled;
mod variant;
mod variants;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use commonest::{Commonest, Counted};
pub use counters::{CallerFault, Closed, Counters, RouteCounters, Waits};
pub use decisions::UnlistedActions;
pub use exposition::{Format, Scrape};
pub use histogram::Buckets;
pub use suspects::{Candidates, Suspects};
pub use variant::{Effects, VariantCounts};
pub use variants::Variants;

/// The label of a value that is absent.
pub const NONE: &str = "_none";
/// The label of a value that is past a cap.
pub const OTHER: &str = "_other";

const MAX_LABEL_BYTES: usize = 128;

/// Whether a caller's text may become a label value.
fn fits_a_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && !text.contains(char::is_control)
}

/// A count that any thread may add to.
#[derive(Debug, Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn increment(&self) {
        self.add(1);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn take(&self) -> u64 {
        self.0.swap(0, Relaxed)
    }
}
