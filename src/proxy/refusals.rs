//! Keeps a caller whose own requests are refused, as for bad credentials, from doubling its load.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use http::StatusCode;

/// After this many refused originals in a row, a connection gets only one resend in so many.
const FUTILE_RESENDS: u32 = 10;

/// Of one caller's connection.
#[derive(Debug, Default)]
pub(super) struct Refusals {
    originals_in_a_row: AtomicU32,
    edits_since: AtomicU32,
}

impl Refusals {
    /// An accepted edit counts too. An ingress's connection has many callers behind it, and a few
    /// bad ones must not cost the others their resends.
    pub(super) fn answered(&self, status: StatusCode) {
        if status.as_u16() < 400 {
            self.originals_in_a_row.store(0, Relaxed);
            self.edits_since.store(0, Relaxed);
        }
    }

    pub(super) fn original_refused(&self) {
        self.originals_in_a_row.fetch_add(1, Relaxed);
    }

    pub(super) fn allow_a_resend(&self) -> bool {
        self.originals_in_a_row.load(Relaxed) < FUTILE_RESENDS
            || self.edits_since.fetch_add(1, Relaxed) % FUTILE_RESENDS == FUTILE_RESENDS - 1
    }
}
