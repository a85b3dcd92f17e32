//! The limit on memory.
//!
//! What a connection holds is spread over hyper's, h2's and sordino's own buffers, and a caller
//! can inflate several of them. So the heap is measured, not estimated, and as it fills, sordino
//! gives up first what matters least. Socket buffers that are known to be full count too.

mod account;

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::sleep;

pub use account::{Account, Charge};

/// A head or a body up to this size is small, and is served for as long as any request is.
pub const SMALL_BYTES: usize = 16 << 10;
/// A connection that holds no more than this is never evicted. It is about one connection's share
/// of the default limit.
const FAIR_SHARE: usize = 64 << 10;
/// Looking at every account takes time, so it is done no more often than this.
const BETWEEN_EVICTIONS: Duration = Duration::from_millis(10);

/// Gives the bytes that are allocated and not yet freed.
pub type Heap = fn() -> usize;

/// How much of the limit is in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    Low,
    /// sordino gives up large reads, and the buffers of idle connections.
    Short,
    /// Large bodies are forwarded uninspected, large heads are refused, and an HTTP/2 connection is
    /// read only as fast as its streams take the data.
    High,
    /// The connections that hold most are reset.
    Critical,
    /// New requests and connections are refused.
    Full,
}

impl Pressure {
    /// The share of the limit at which it begins.
    const fn eighths(self) -> usize {
        match self {
            Self::Low => 0,
            Self::Short => 2,
            Self::High => 4,
            Self::Critical => 6,
            Self::Full => 7,
        }
    }
}

#[derive(Debug)]
pub struct Memory {
    heap: Heap,
    limit: AtomicUsize,
    /// The total of all accounts.
    charged: AtomicUsize,
    /// The part of that which is in the kernel.
    in_kernel: AtomicUsize,
    accounts: Mutex<Slab<Weak<Account>>>,
    needs_eviction: Notify,
}

impl Memory {
    pub fn new(heap: Heap, limit: usize) -> Self {
        Self {
            heap,
            limit: limit.into(),
            charged: AtomicUsize::new(0),
            in_kernel: AtomicUsize::new(0),
            accounts: Mutex::default(),
            needs_eviction: Notify::new(),
        }
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    pub fn in_use(&self) -> usize {
        (self.heap)() + self.in_kernel.load(Relaxed)
    }

    fn start_of(&self, pressure: Pressure) -> usize {
        self.limit.load(Relaxed) / 8 * pressure.eighths()
    }

    #[inline]
    pub fn pressure(&self) -> Pressure {
        let in_use = self.in_use();
        if in_use < self.start_of(Pressure::Short) {
            Pressure::Low
        } else if in_use < self.start_of(Pressure::High) {
            Pressure::Short
        } else if in_use < self.start_of(Pressure::Critical) {
            Pressure::High
        } else if in_use < self.start_of(Pressure::Full) {
            Pressure::Critical
        } else {
            Pressure::Full
        }
    }

    /// Whether the pressure would be below `level` without the data that waits for slow peers.
    /// That data can be taken back, so it should cost other callers nothing.
    pub fn has_room_below(&self, level: Pressure) -> bool {
        let in_use = self.in_use();
        in_use < self.start_of(Pressure::Full)
            && in_use.saturating_sub(self.charged.load(Relaxed)) < self.start_of(level)
    }

    pub fn is_past_its_limit(&self) -> bool {
        self.in_use() >= self.limit.load(Relaxed)
    }

    /// Call it wherever memory is about to grow. It wakes [`Memory::reclaim`] if that has work.
    pub fn evict_if_critical(&self) {
        if self.pressure() >= Pressure::Critical {
            self.needs_eviction.notify_one();
        }
    }

    /// While the pressure is critical, evicts the connections that hold most. It never ends.
    pub async fn reclaim(&self) {
        loop {
            while self.pressure() < Pressure::Critical {
                self.needs_eviction.notified().await;
            }
            self.evict_the_largest();
            sleep(BETWEEN_EVICTIONS).await;
        }
    }

    fn evict_the_largest(&self) {
        let Some(excess) = self.in_use().checked_sub(self.start_of(Pressure::Critical)) else {
            return;
        };
        let accounts: Vec<Arc<Account>> =
            self.accounts.lock().iter().filter_map(|(_, account)| account.upgrade()).collect();
        let mut holders: Vec<(usize, Arc<Account>)> =
            accounts.into_iter().map(|account| (account.held(), account)).collect();
        holders.retain(|(held, _)| *held > FAIR_SHARE);
        holders.sort_unstable_by_key(|(held, _)| Reverse(*held));
        let mut freed = 0;
        for (held, account) in holders {
            account.evict();
            freed += held;
            if freed > excess {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn data_that_waits_for_one_caller_denies_the_others_nothing() {
        let memory = Arc::new(Memory::new(|| MIB, 8 * MIB));
        let charge = Account::new(memory.clone()).charge_kernel(4 * MIB);
        assert_eq!(memory.pressure(), Pressure::High);
        assert!(memory.has_room_below(Pressure::Short));
        drop(charge);
        assert_eq!((memory.pressure(), memory.in_use()), (Pressure::Low, MIB));
        assert!(memory.accounts.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn only_as_many_of_the_largest_holders_are_evicted_as_it_takes() {
        let memory = Arc::new(Memory::new(|| 0, 16 * MIB));
        let reclaiming = memory.clone();
        tokio::spawn(async move { reclaiming.reclaim().await });
        let accounts = [(); 3].map(|()| Account::new(memory.clone()));
        let evicted = || accounts.each_ref().map(|account| account.evicted().now_or_never());

        let _charges = [accounts[0].charge_kernel(4 * MIB), accounts[1].charge_kernel(7 * MIB)];
        sleep(BETWEEN_EVICTIONS).await;
        assert_eq!(evicted(), [None; 3]);
        let _last = accounts[2].charge_kernel(2 * MIB);
        sleep(BETWEEN_EVICTIONS).await;
        assert_eq!(evicted(), [None, Some(7 * MIB), None]);
    }
}
