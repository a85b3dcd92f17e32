//! Shares a connection's state machine among all that have news for it, and gives it the clock.

use std::cell::{Cell, Ref, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use tokio::time::{Instant, Sleep, sleep};

use super::state::{Action, Event, State};
use super::times::{OWN_PAUSE, Timeouts};
use crate::proxy::{CallerConnection, Closing};

pub struct Handle {
    state: RefCell<State>,
    /// Something has happened since the state was last asked for its actions.
    has_news: Cell<bool>,
    /// The task that waits for those actions.
    waker: Cell<Option<Waker>>,
}

impl Handle {
    pub fn new(timeouts: Timeouts) -> Rc<Self> {
        let state = RefCell::new(State::new(timeouts, Instant::now()));
        Rc::new(Self { state, has_news: Cell::new(true), waker: Cell::new(None) })
    }

    pub fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    pub fn tell(&self, event: Event) {
        self.state.borrow_mut().handle(event, Instant::now());
        self.wake();
    }

    /// Records the traffic of a request, which usually wakes nobody.
    #[inline]
    pub fn record<T>(&self, traffic: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.borrow_mut();
        let result = traffic(&mut state);
        if state.traffic_is_urgent() {
            self.wake();
        }
        result
    }

    fn wake(&self) {
        self.has_news.set(true);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl CallerConnection for Handle {
    fn begin_request(&self) -> usize {
        self.record(State::begin_request)
    }

    fn begin_response(&self) {
        self.record(State::begin_response);
    }

    fn end_request(&self) {
        self.record(|state| state.end_request(Instant::now()));
    }

    fn wants_to_close(&self) -> bool {
        self.state().wants_to_close()
    }

    fn close_after_response(&self, how: Closing) {
        self.record(|state| state.close_after_response(how));
    }
}

/// What the state machine decides, as it becomes due. One task has to poll it throughout.
pub struct Actions {
    handle: Rc<Handle>,
    timer: Pin<Box<Sleep>>,
}

impl Actions {
    pub fn new(handle: Rc<Handle>, timeouts: Timeouts) -> Self {
        Self { handle, timer: Box::pin(sleep(timeouts.idle)) }
    }

    /// Waits until the connection is to be closed. While hyper does not have the connection, there
    /// is no other action.
    pub async fn closed(&mut self) {
        while !matches!(poll_fn(|cx| self.poll_next(cx)).await, Action::Close(_)) {}
    }

    /// The task wakes several times for each request, and there is almost never any news.
    #[inline]
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Action> {
        if self.handle.has_news.get() || self.timer.is_elapsed() {
            self.decide(cx)
        } else {
            Poll::Pending
        }
    }

    #[cold]
    fn decide(&mut self, cx: &mut Context<'_>) -> Poll<Action> {
        let mut state = self.handle.state.borrow_mut();
        let now = Instant::now();
        if now > self.timer.deadline() + OWN_PAUSE {
            state.handle(Event::Resumed, now);
        }
        if let Some(action) = state.next_action(now) {
            self.handle.has_news.set(true);
            return Poll::Ready(action);
        }
        let deadline = state.deadline(now);
        if self.timer.is_elapsed() || deadline < self.timer.deadline() {
            self.timer.as_mut().reset(deadline);
        }
        self.handle.has_news.set(false);
        self.handle.waker.set(Some(cx.waker().clone()));
        // A task that has used up its turn would otherwise not register with the timer.
        if Pin::new(&mut tokio::task::unconstrained(&mut self.timer)).poll(cx).is_ready() {
            self.handle.wake();
        }
        Poll::Pending
    }
}
