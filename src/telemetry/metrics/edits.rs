//! What has become of one variant's edits.

use std::time::Instant;

use parking_lot::Mutex;

use super::Count;
use crate::config::settings;
use crate::telemetry::log::Limiter;

#[derive(Debug)]
pub struct Edits {
    /// Items whose edit stood.
    pub filled: Count,
    pub stripped: Count,
    /// Items whose named fields were edited, apart from those that were filled too.
    pub quieted_fields: Count,
    /// Items whose named fields were edited, and whose posteriors were left alone.
    pub edited_only_fields: Count,
    /// The same two, and `left_noisy`, for the named fields of items that were only observed.
    pub would_quiet_fields: Count,
    pub would_edit_only_fields: Count,
    pub would_leave_noisy: Count,
    /// Items that trip the guard after all, because their edit was withheld or taken back.
    pub left_noisy: Count,
    /// Originals that were sent after a refused edit.
    pub resent_accepted: Count,
    pub resent_refused: Count,
    pub lines: Mutex<Lines>,
}

#[derive(Debug)]
pub struct Lines {
    pub limiter: Limiter,
    /// The refusals since the last line that the edit may be to blame for.
    pub suppressed: u64,
    pub latest_refusal: Option<(Instant, u16)>,
}

impl Edits {
    pub fn new(log: &settings::Log) -> Self {
        let lines = Lines {
            limiter: Limiter::new(log.burst, log.interval),
            suppressed: 0,
            latest_refusal: None,
        };
        Self {
            filled: Count::default(),
            stripped: Count::default(),
            quieted_fields: Count::default(),
            edited_only_fields: Count::default(),
            would_quiet_fields: Count::default(),
            would_edit_only_fields: Count::default(),
            would_leave_noisy: Count::default(),
            left_noisy: Count::default(),
            resent_accepted: Count::default(),
            resent_refused: Count::default(),
            lines: lines.into(),
        }
    }

    /// The time and the status of the latest refusal that the edit may be to blame for.
    pub fn latest_refusal(&self) -> Option<(Instant, u16)> {
        self.lines.lock().latest_refusal
    }
}
