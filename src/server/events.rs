//! The rare things that a caller's connection has to react to.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::socket::Link;
use crate::lifecycle::Phase;
use crate::proxy::Caller;

/// A connection that is to be closed has this long to send a request that may be on its way.
const LAST_CALL: Duration = Duration::from_millis(250);
/// A connection that sends nothing for this long during the drain is closed. Left open, it could
/// bring a request after the service has gone.
const DRAINING_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Event {
    /// The connection should close once its requests are answered: the service is gone, or a
    /// shutdown can wait no longer.
    SendAway,
    /// The caller has sent a FIN. It may have left, or only have finished sending.
    Closed,
    /// The caller has certainly left.
    Reset,
    /// An HTTP/2 connection has been silent for too long, even after its GOAWAY.
    Abandoned,
}

pub(super) struct Events(FuturesUnordered<BoxFuture<'static, Event>>);

impl Events {
    pub(super) fn new(caller: &Arc<Caller>, link: Arc<Link>, outages: watch::Receiver<()>) -> Self {
        let mut events = Self(FuturesUnordered::new());
        events.on(Event::SendAway, last_call(caller.clone()));
        events.on(Event::SendAway, outage(caller.clone(), outages));
        let other = link.clone();
        events.on(Event::Reset, async move { link.reset().await });
        events.on(Event::Closed, async move { other.closed().await });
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

async fn last_call(caller: Arc<Caller>) {
    let lifecycle = &caller.shared.lifecycle;
    lifecycle.reached(Phase::Draining).await;
    // Boxed, because every connection holds this future and few get this far.
    Box::pin(async {
        if timeout(DRAINING_GRACE, lifecycle.reached(Phase::Closing)).await.is_ok() {
            sleep(LAST_CALL).await;
        }
    })
    .await;
}

async fn outage(caller: Arc<Caller>, mut outages: watch::Receiver<()>) {
    let _ = outages.changed().await;
    // A caller that has only just connected is about to send, and is better told why it fails.
    if caller.requests_begun() == 0 {
        Box::pin(sleep(LAST_CALL)).await;
    }
}
