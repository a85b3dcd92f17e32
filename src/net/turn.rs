//! Gathers the writes of a worker's turn, which is all that it does between two waits for I/O.
//!
//! Waking the process at the other end is a large part of what a write costs. If the writes of a turn
//! follow one another closely, that process is still awake for most of them.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;

thread_local! {
    static HAS_WRITTEN: Cell<bool> = const { Cell::new(false) };
}

/// Call it on a worker's thread when that has waited for I/O.
pub fn begin_turn() {
    HAS_WRITTEN.set(false);
}

/// The first write of a turn goes at once, so a request that comes alone loses no time. Any other
/// first lets the tasks that are ready get as far as their own writes.
///
/// tokio's `yield_now` would also poll for I/O, which is a system call.
pub fn wait_to_write() -> impl Future<Output = ()> + Unpin {
    let mut has_yielded = false;
    poll_fn(move |cx| {
        if has_yielded || !HAS_WRITTEN.replace(true) {
            return Poll::Ready(());
        }
        has_yielded = true;
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_a_turns_later_writes_wait_and_only_once() {
        for _ in 0..2 {
            begin_turn();
            assert!(wait_to_write().now_or_never().is_some());
            let mut second = wait_to_write();
            assert!((&mut second).now_or_never().is_none() && second.now_or_never().is_some());
        }
    }
}
