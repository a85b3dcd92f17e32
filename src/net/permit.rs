//! Counts how much of a limited amount is in use.
//!
//! Unlike a semaphore's, the limit comes with each request for a permit: a reload may change it,
//! and some users get less of it than others.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Debug, Clone, Default)]
pub struct Permits(Arc<AtomicUsize>);

impl Permits {
    pub fn in_use(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// A permit for nothing yet.
    pub fn empty(&self) -> Permit {
        Permit { permits: self.clone(), amount: 0 }
    }

    /// Gives nothing if the total would pass `limit`.
    pub fn acquire(&self, amount: usize, limit: usize) -> Option<Permit> {
        let mut permit = self.empty();
        permit.grow_to(amount, limit).then_some(permit)
    }
}

/// Its amount is given back when it is dropped.
#[derive(Debug)]
pub struct Permit {
    permits: Permits,
    amount: usize,
}

impl Permit {
    /// Says whether the permit now covers `amount`.
    pub fn grow_to(&mut self, amount: usize, limit: usize) -> bool {
        let more = amount.saturating_sub(self.amount);
        let add = |used: usize| Some(used + more).filter(|&total| total <= limit);
        let granted = more == 0 || self.permits.0.fetch_update(Relaxed, Relaxed, add).is_ok();
        if granted {
            self.amount += more;
        }
        granted
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.permits.0.fetch_sub(self.amount, Relaxed);
    }
}
