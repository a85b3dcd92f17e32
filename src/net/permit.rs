//! Shares of a limited amount.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A part of a limited amount, given back when dropped.
pub struct Share {
    used: Arc<AtomicUsize>,
    amount: usize,
}

impl Share {
    pub fn nothing_of(used: &Arc<AtomicUsize>) -> Self {
        Self { used: used.clone(), amount: 0 }
    }

    /// One, if that keeps the total within `limit`.
    pub fn one_of(used: &Arc<AtomicUsize>, limit: usize) -> Option<Self> {
        let mut share = Self::nothing_of(used);
        share.grow_to(1, limit).then_some(share)
    }

    /// Says whether the share is now at least `amount`.
    pub fn grow_to(&mut self, amount: usize, limit: usize) -> bool {
        let more = amount.saturating_sub(self.amount);
        let add = |used: usize| Some(used + more).filter(|&total| total <= limit);
        let granted = more == 0 || self.used.fetch_update(Relaxed, Relaxed, add).is_ok();
        if granted {
            self.amount += more;
        }
        granted
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.fetch_sub(self.amount, Relaxed);
    }
}
