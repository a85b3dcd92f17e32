//! Spares a task from polling what has not been woken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// A connection's task wakes several times for each request, and what it watches beside hyper
/// almost never has news. Behind a gate, looking at all of that costs one load.
///
/// It must always be polled by the same task, and with the same things behind it.
pub(super) struct Gate {
    signal: Arc<Signal>,
    waker: Waker,
}

struct Signal {
    woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        self.task.wake();
    }
}

impl Gate {
    pub(super) fn new() -> Self {
        let signal = Arc::new(Signal { woken: AtomicBool::new(true), task: AtomicWaker::new() });
        Self { waker: signal.clone().into(), signal }
    }

    /// Calls `poll` unless it was pending the last time and has not been woken since.
    #[inline]
    pub(super) fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        if !self.signal.woken.load(SeqCst) {
            return Poll::Pending;
        }
        self.signal.woken.store(false, SeqCst);
        self.signal.task.register(cx.waker());
        let polled = poll(&mut Context::from_waker(&self.waker));
        if polled.is_ready() {
            self.signal.woken.store(true, SeqCst);
        }
        polled
    }
}
