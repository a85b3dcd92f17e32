//! The open connections, from which one is chosen when there is no room for all.
//!
//! Each connection pays for itself: when memory is short the one that holds most is reset, and at
//! the limit on connections the one that has been idle longest is closed.

use std::cmp::Reverse;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::proxy::{Caller, Shared};
use crate::telemetry::Fault;

/// A connection that holds no more than this is never reset. It is about one connection's share of
/// the default limit.
const FAIR_SHARE: usize = 64 << 10;
/// Looking at every connection takes time, so it is done no more often than this.
const BETWEEN_SEARCHES: Duration = Duration::from_millis(10);
/// An idle connection closes at once, unless a request has come first or its worker is stalled.
const CLOSING_TIME: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Callers(Mutex<Slab<Arc<Entry>>>);

#[derive(Default)]
pub(super) struct Entry {
    caller: Weak<Caller>,
    /// It has been told to make room for a connection, and it has been told to give up its memory.
    is_chosen: AtomicBool,
    is_reset: AtomicBool,
    make_room: Notify,
    reset: Notify,
    ended: Notify,
}

/// Drop it last of all that a connection holds.
pub(super) struct Registration {
    callers: Arc<Callers>,
    key: usize,
    pub(super) entry: Arc<Entry>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.callers.0.lock().remove(self.key);
        self.entry.ended.notify_one();
    }
}

impl Entry {
    pub(super) async fn told_to_make_room(&self) {
        self.make_room.notified().await;
    }

    pub(super) async fn told_to_reset(&self) {
        self.reset.notified().await;
    }

    fn idle_since(&self) -> Option<Instant> {
        self.caller.upgrade()?.idle_since().filter(|_| !self.is_chosen.load(Relaxed))
    }
}

impl Callers {
    pub(super) fn register(self: &Arc<Self>, caller: &Arc<Caller>) -> Registration {
        let entry = Arc::new(Entry { caller: Arc::downgrade(caller), ..Entry::default() });
        Registration { callers: self.clone(), key: self.0.lock().insert(entry.clone()), entry }
    }

    /// The connections for which `rank` gives something, the lowest last.
    fn ranked<R: Ord + Copy>(&self, rank: impl Fn(&Entry) -> Option<R>) -> Vec<(R, Arc<Entry>)> {
        let entries: Vec<_> = self.0.lock().iter().map(|(_, entry)| entry.clone()).collect();
        let mut ranked: Vec<_> =
            entries.into_iter().filter_map(|entry| Some((rank(&entry)?, entry))).collect();
        ranked.sort_unstable_by_key(|(rank, _)| Reverse(*rank));
        ranked
    }

    /// Whenever memory is short, resets the connections that hold most. It never ends.
    pub(super) async fn reclaim_memory(&self, shared: &Shared) {
        loop {
            let mut excess = shared.memory.shortage().await;
            let mut holders = self.ranked(|entry| {
                let caller = entry.caller.upgrade()?;
                let held = caller.client.account().held();
                (held > FAIR_SHARE).then_some((Reverse(held), caller.address()))
            });
            while let Some(((Reverse(held), address), entry)) = holders.pop_if(|_| excess > 0) {
                excess = excess.saturating_sub(held);
                if !entry.is_reset.swap(true, Relaxed) {
                    entry.reset.notify_one();
                    let cause = format!(
                        "memory is short, and a connection from {address} held most: {} KiB",
                        held >> 10
                    );
                    shared.telemetry.fault(Fault::Backlog, &io::Error::other(cause));
                }
            }
            drop(holders);
            sleep(BETWEEN_SEARCHES).await;
        }
    }
}

/// The connections that were idle at the latest search. Any that has become idle since has been so
/// for less time, so one search serves until these are used up.
#[derive(Default)]
pub(super) struct IdleCallers {
    /// The one that has been idle longest is last.
    found: Vec<(Instant, Arc<Entry>)>,
    searched: Option<Instant>,
}

impl IdleCallers {
    /// Since when the connection that has been idle longest has been. While that is not known, it
    /// gives the present.
    pub(super) fn longest(&mut self, callers: &Callers) -> Option<Instant> {
        while self.found.pop_if(|(since, entry)| entry.idle_since() != Some(*since)).is_some() {}
        if self.found.is_empty() {
            if self.searched.is_some_and(|searched| searched.elapsed() < BETWEEN_SEARCHES) {
                return Some(Instant::now());
            }
            (self.found, self.searched) = (callers.ranked(Entry::idle_since), Some(Instant::now()));
        }
        self.found.last().map(|(since, _)| *since)
    }

    /// Returns once that connection has closed.
    pub(super) async fn close_longest(&mut self) {
        let Some((_, entry)) = self.found.pop() else { return };
        entry.is_chosen.store(true, Relaxed);
        entry.make_room.notify_one();
        let _ = timeout(CLOSING_TIME, entry.ended.notified()).await;
    }
}
