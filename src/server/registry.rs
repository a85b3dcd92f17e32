//! One worker's open connections. It tells them what concerns all of them, and finds the one that
//! has been idle longest.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::handle::Handle;
use super::state::Event;
use crate::lifecycle::Phase;
use crate::net::Account;

/// Looking at every connection takes time, so it is done no more often than this.
const BETWEEN_SEARCHES: Duration = Duration::from_millis(10);

pub struct Registry {
    connections: RefCell<Slab<Entry>>,
    phase: Cell<Phase>,
    service_is_up: Cell<bool>,
    /// The keys of the connections that were idle at the latest search, the longest last. Any that
    /// has become idle since has been so for less time, so one search serves until these are used.
    idle: RefCell<Vec<(Instant, usize)>>,
    searched: Cell<Option<Instant>>,
}

struct Entry {
    handle: Rc<Handle>,
    account: Arc<Account>,
    /// Dropping it tells the acceptor that the connection has made room.
    awaited: Option<oneshot::Sender<()>>,
}

impl Entry {
    /// A connection whose account is charged still has data to send.
    fn idle_since(&self) -> Option<Instant> {
        if self.account.held() > 0 { None } else { self.handle.state().idle_since() }
    }
}

/// Dropping it takes the connection out of the registry.
pub struct Registration {
    registry: Rc<Registry>,
    key: usize,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.connections.borrow_mut().remove(self.key);
    }
}

impl Registry {
    pub fn new() -> Rc<Self> {
        Rc::new(Self {
            connections: RefCell::default(),
            phase: Cell::new(Phase::Serving),
            service_is_up: Cell::new(true),
            idle: RefCell::default(),
            searched: Cell::new(None),
        })
    }

    /// The new connection is told what the others already know.
    pub fn register(self: Rc<Self>, handle: Rc<Handle>, account: Arc<Account>) -> Registration {
        if self.phase.get() >= Phase::Draining {
            handle.tell(Event::Draining { is_new: true });
        }
        if self.phase.get() == Phase::Closing {
            handle.tell(Event::ShuttingDown);
        }
        if !self.service_is_up.get() {
            handle.tell(Event::ServicePortClosed);
        }
        let key = self.connections.borrow_mut().insert(Entry { handle, account, awaited: None });
        Registration { registry: self, key }
    }

    pub fn set_phase(&self, phase: Phase) {
        if self.phase.replace(phase) == phase {
            return;
        }
        match phase {
            Phase::Serving => {}
            Phase::Draining => self.tell_all(Event::Draining { is_new: false }),
            Phase::Closing => self.tell_all(Event::ShuttingDown),
        }
    }

    pub fn set_service_is_up(&self, is_up: bool) {
        if self.service_is_up.replace(is_up) != is_up {
            self.tell_all(if is_up { Event::ServicePortOpened } else { Event::ServicePortClosed });
        }
    }

    fn tell_all(&self, event: Event) {
        for (_, entry) in self.connections.borrow().iter() {
            entry.handle.tell(event);
        }
    }

    /// Since when the connection that has been idle longest has been. While that is not known, it
    /// gives the present.
    pub fn longest_idle_since(&self) -> Option<Instant> {
        let connections = self.connections.borrow();
        let mut idle = self.idle.borrow_mut();
        while let Some(&(since, key)) = idle.last() {
            if connections.get(key).and_then(Entry::idle_since) == Some(since) {
                return Some(since);
            }
            idle.pop();
        }
        let now = Instant::now();
        if self.searched.get().is_some_and(|searched| now < searched + BETWEEN_SEARCHES) {
            return Some(now);
        }
        self.searched.set(Some(now));
        for (key, entry) in connections.iter() {
            if let Some(since) = entry.idle_since() {
                idle.push((since, key));
            }
        }
        idle.sort_unstable_by_key(|&(since, _)| Reverse(since));
        Some(idle.last()?.0)
    }

    /// Closes the connection that [`Registry::longest_idle_since`] has found, unless that has had a
    /// request meanwhile. `closed` is dropped when it is gone.
    pub fn close_longest_idle(&self, closed: oneshot::Sender<()>) -> bool {
        let Some((since, key)) = self.idle.borrow_mut().pop() else { return false };
        let mut connections = self.connections.borrow_mut();
        let Some(entry) = connections.get_mut(key) else { return false };
        if entry.idle_since() != Some(since) {
            return false;
        }
        entry.awaited = Some(closed);
        entry.handle.tell(Event::MakeRoom);
        true
    }
}
