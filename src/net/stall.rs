//! A time-out on waiting, which costs nothing while there is no wait.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

#[derive(Debug)]
pub struct Stall {
    limit: Duration,
    deadline: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Stall {
    pub fn after(limit: Duration) -> Self {
        Self { limit, deadline: None, timer: None }
    }

    /// No wait goes on past `deadline`, however short it has been.
    pub fn or_at(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }

    /// Passes `poll` on, or gives `None` once it has been pending for the whole limit.
    pub fn watch<T>(&mut self, cx: &mut Context<'_>, poll: Poll<T>) -> Poll<Option<T>> {
        let outcome = match poll {
            Poll::Ready(value) => Some(value),
            Poll::Pending => {
                let timer = self.timer.get_or_insert_with(|| {
                    let end = Instant::now() + self.limit;
                    Box::pin(sleep_until(self.deadline.map_or(end, |deadline| deadline.min(end))))
                });
                ready!(timer.as_mut().poll(cx));
                None
            }
        };
        self.timer = None;
        Poll::Ready(outcome)
    }

    /// The wait has ended in another way than through [`Stall::watch`].
    pub fn reset(&mut self) {
        self.timer = None;
    }

    /// As [`Stall::watch`], with `TimedOut` for a stall.
    pub fn watch_io<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: Poll<std::io::Result<T>>,
    ) -> Poll<std::io::Result<T>> {
        self.watch(cx, poll).map(|done| done.unwrap_or(Err(std::io::ErrorKind::TimedOut.into())))
    }
}
