//! The rare things that a caller's connection has to react to.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};

use super::callers::Entry;
use super::link::Link;
use crate::lifecycle::Phase;
use crate::proxy::{Caller, Shared};

/// A connection that is to be closed has this long to send a request that may be on its way.
const LAST_CALL: Duration = Duration::from_millis(250);
/// A connection that sends nothing for this long during the drain is closed. Left open, it could
/// bring a request after the service has gone.
const DRAINING_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Event {
    /// The connection should close once its requests are answered: the service is gone or has
    /// asked for that, or a shutdown can wait no longer.
    SendAway,
    /// The same, and at once if it is idle: a new connection needs its place.
    MakeRoom,
    /// The caller has sent a FIN. It may have left, or only have finished sending.
    Closed,
    /// The connection is to be dropped: the caller has certainly left, has been silent for too
    /// long, or holds too much memory.
    Drop,
}

pub(super) struct Events(FuturesUnordered<BoxFuture<'static, Event>>);

impl Events {
    pub(super) fn new(caller: &Arc<Caller>, link: Arc<Link>, entry: Arc<Entry>) -> Self {
        let mut events = Self(FuturesUnordered::new());
        events.on(Event::SendAway, last_call_or_outage(caller.clone()));
        events.on(Event::Drop, end(caller.clone(), link.clone(), entry.clone()));
        events.on(Event::MakeRoom, async move { entry.told_to_make_room().await });
        events.on(Event::Closed, async move { link.closed().await });
        events
    }

    pub(super) fn on(&mut self, event: Event, wait: impl Future<Output = ()> + Send + 'static) {
        self.0.push(wait.map(move |()| event).boxed());
    }

    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        ready!(self.0.poll_next_unpin(cx)).map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) async fn next(&mut self) -> Event {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }
}

async fn last_call_or_outage(caller: Arc<Caller>) {
    let Shared { lifecycle, liveness, .. } = &*caller.shared;
    let last_call = async {
        lifecycle.reached(Phase::Draining).await;
        // Boxed, because every connection holds this future and few get this far.
        Box::pin(async {
            if timeout(DRAINING_GRACE, lifecycle.reached(Phase::Closing)).await.is_ok() {
                sleep(LAST_CALL).await;
            }
        })
        .await;
    };
    tokio::select! {
        () = last_call => {}
        () = liveness.down() => {}
    }
}

/// Until then, it looks after the caller's idle connections to the service.
async fn end(caller: Arc<Caller>, link: Arc<Link>, entry: Arc<Entry>) {
    tokio::select! {
        () = link.reset() => {}
        () = entry.told_to_reset() => caller.reset_on_close(),
        () = caller.client.tend_http1() => {}
    }
}
