//! A time-out on waiting, which costs nothing while there is no wait.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

#[derive(Debug)]
pub struct Stall {
    limit: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Stall {
    pub fn after(limit: Duration) -> Self {
        Self { limit, timer: None }
    }

    /// Passes `poll` on, or gives `None` once it has been pending for the whole limit.
    pub fn watch<T>(&mut self, cx: &mut Context<'_>, poll: Poll<T>) -> Poll<Option<T>> {
        if let Poll::Ready(value) = poll {
            self.timer = None;
            return Poll::Ready(Some(value));
        }
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(self.limit))).as_mut().poll(cx));
        Poll::Ready(None)
    }
}
