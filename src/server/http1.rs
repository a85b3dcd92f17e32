//! Serves an HTTP/1 caller.
//!
//! hyper keeps a connection's buffers at their largest size for as long as it has the connection.
//! So an idle connection is parked: it is taken out of hyper, and handed to a new instance when its
//! next request comes.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Sleep, sleep};
use tracing::debug;

use super::events::{Event, Events};
use super::gate::Gate;
use super::link::{Linger, Link, linger};
use super::service::service;
use super::socket::{CallerSocket, Reading};
use super::tunnel;
use crate::config::settings;
use crate::net::Need;
use crate::proxy::{Caller, Error};
use crate::telemetry::CallerFault;

/// How far hyper's buffers for one connection may grow, unless a head may be larger.
const BUFFER_BYTES: usize = 128 * 1024;
/// How often a connection that is in use is looked after. One timer serves all its requests.
const TICK: Duration = Duration::from_millis(200);
/// The same for one that is idle, and still has its buffers.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// How long it keeps them while there is memory to spare. Getting new ones slows the next request.
const PARK_AFTER: Duration = Duration::from_secs(7);
/// A caller that closed in the middle of a response is given up once that has stood still so long.
const GONE_AFTER: Duration = Duration::from_secs(2);

pub(super) async fn serve(
    mut socket: CallerSocket,
    caller: &Arc<Caller>,
    events: Events,
    settings: &settings::Server,
) {
    socket.reading = Reading::Http1 { head_bytes: 0, after: 0 };
    let mut watch = Watch::new(caller, socket.link.clone(), events, settings);
    let ended = loop {
        match Box::pin(serve_until_parked(&mut socket, &mut watch, settings)).await {
            Stop::Parked => {}
            Stop::Ended(ended) => break ended,
            Stop::Dropped => return,
        }
        watch.note_unread(&socket.unread);
        loop {
            tokio::select! {
                biased;
                () = socket.readable() => break,
                order = poll_fn(|cx| watch.poll_order(cx, true)) => {
                    if matches!(order, Order::Finish | Order::Drop) {
                        return;
                    }
                }
            }
        }
        watch.tick_soon();
    };
    caller.client.close_idle();
    Box::pin(finish(socket, caller, ended, settings)).await;
}

/// Why hyper no longer has the connection.
enum Stop {
    Parked,
    Ended(hyper::Result<()>),
    /// It is to be closed at once.
    Dropped,
}

async fn serve_until_parked(
    socket: &mut CallerSocket,
    watch: &mut Watch<'_>,
    settings: &settings::Server,
) -> Stop {
    let caller = watch.caller;
    let mut connection = Builder::new()
        .header_read_timeout(None)
        .half_close(true)
        .max_headers(settings.head.lines)
        .max_header_size(settings.head.bytes)
        .max_buf_size(settings.head.bytes.max(BUFFER_BYTES))
        .serve_connection(TokioIo::new(socket), service(caller));
    let stop = loop {
        let next = poll_fn(|cx| match connection.poll_without_shutdown(cx) {
            Poll::Ready(ended) => Poll::Ready(Err(ended)),
            Poll::Pending if !caller.shared.memory.allows(Need::Speed) && watch.may_park() => {
                Poll::Ready(Ok(Order::Park))
            }
            Poll::Pending => watch.poll_order(cx, false).map(Ok),
        });
        let order = match next.await {
            Ok(order) => order,
            Err(ended) => break Stop::Ended(ended),
        };
        match order {
            Order::Park if watch.may_park() => break Stop::Parked,
            Order::GoOn | Order::Park => {}
            Order::Finish => {
                caller.close_after_response();
                Pin::new(&mut connection).graceful_shutdown();
            }
            Order::Drop => return Stop::Dropped,
        }
    };
    let parts = connection.into_parts();
    let socket = parts.io.into_inner();
    // A copy lets go of hyper's buffer.
    socket.unread = Bytes::from([&parts.read_buf[..], &socket.unread[..]].concat());
    stop
}

async fn finish(
    mut socket: CallerSocket,
    caller: &Caller,
    ended: hyper::Result<()>,
    settings: &settings::Server,
) {
    let telemetry = &caller.shared.telemetry;
    let is_sending = ended.is_err() || caller.is_cut_short();
    match (ended, caller.take_tunnel()) {
        _ if matches!(socket.reading, Reading::Refused) && caller.is_idle() => {
            let error = Error::out_of_memory();
            error.report_alone(telemetry);
            let _ = socket.write_all(error.refusal.to_closing_http1().as_bytes()).await;
        }
        (Ok(()), Some(service)) => {
            return Box::pin(tunnel::run(socket, *service, settings.stream_timeout)).await;
        }
        (Ok(()), None) => {}
        // hyper has already answered these.
        (Err(error), _) if error.is_parse() => {
            telemetry.bad_head(match error.is_parse_too_large() {
                true => CallerFault::HeadTooLarge,
                false => CallerFault::BadRequest,
            });
        }
        (Err(error), _) => return debug!(%error, "a caller's connection has failed"),
    }
    socket.unread = Bytes::new();
    if !socket.is_at_end && socket.shutdown().await.is_ok() {
        let how = if is_sending { Linger::Patiently } else { Linger::Briefly };
        linger(socket.link.stream(), how).await;
    }
}

/// What is to be done with the connection.
enum Order {
    GoOn,
    Park,
    /// Close it once its request, if it has one, is answered.
    Finish,
    /// Close it now, and with it whatever its request holds.
    Drop,
}

/// Looks after what hyper does not: time-outs, the caller's leaving, and being sent away.
struct Watch<'c> {
    caller: &'c Arc<Caller>,
    link: Arc<Link>,
    events: Events,
    timer: Pin<Box<Sleep>>,
    /// Guards the events and the timer.
    gate: Gate,
    idle_timeout: Duration,
    head_timeout: Duration,
    /// The latest tick that found the connection in use, and the requests begun by then.
    last_used: (Instant, usize),
    /// When the start of a head was read, and how many requests had begun before it.
    partial_head: Option<(Instant, usize)>,
    closed: Option<Closed>,
}

/// What is known once the caller has sent its FIN.
struct Closed {
    late: bool,
    /// A byte has been written that a caller that has left will answer with a reset.
    probed: bool,
    last_moved: Instant,
}

impl<'c> Watch<'c> {
    fn new(
        caller: &'c Arc<Caller>,
        link: Arc<Link>,
        events: Events,
        settings: &settings::Server,
    ) -> Self {
        Self {
            caller,
            link,
            events,
            timer: Box::pin(sleep(TICK)),
            gate: Gate::new(),
            idle_timeout: settings.idle_timeout,
            head_timeout: settings.caller_timeout,
            last_used: (Instant::now(), 0),
            partial_head: None,
            closed: None,
        }
    }

    fn tick_soon(&mut self) {
        let soon = Instant::now() + TICK;
        if self.timer.deadline() > soon {
            self.timer.as_mut().reset(soon);
        }
    }

    /// `unread` is what hyper still had when the connection was parked.
    fn note_unread(&mut self, unread: &[u8]) {
        let began = Instant::from_std(self.link.last_read());
        self.partial_head = (!unread.is_empty()).then(|| (began, self.caller.requests_begun()));
    }

    fn head_began(&self) -> Option<Instant> {
        let (began, requests) = self.partial_head?;
        (requests == self.caller.requests_begun()).then_some(began)
    }

    /// hyper takes the start of a head back at once, so parking again would never end.
    fn may_park(&self) -> bool {
        self.caller.is_idle() && self.head_began().is_none()
    }

    fn poll_order(&mut self, cx: &mut Context<'_>, parked: bool) -> Poll<Order> {
        let event = ready!(self.gate.poll(cx, |cx| match self.events.poll_next(cx) {
            Poll::Ready(event) => Poll::Ready(Some(event)),
            Poll::Pending => self.timer.as_mut().poll(cx).map(|()| None),
        }));
        Poll::Ready(match event {
            Some(event) => self.react(event),
            None => self.tick(parked),
        })
    }

    fn react(&mut self, event: Event) -> Order {
        debug!(?event, "something has happened to a caller's connection");
        match event {
            Event::MakeRoom if self.caller.is_idle() => Order::Drop,
            Event::SendAway | Event::MakeRoom => Order::Finish,
            Event::Drop => Order::Drop,
            Event::Closed => {
                self.tick_soon();
                let late = self.caller.has_requests() && self.link.closed_late();
                if late {
                    self.caller.client.pass_on_close();
                }
                self.closed = Some(Closed { late, probed: false, last_moved: Instant::now() });
                self.follow_close()
            }
        }
    }

    fn follow_close(&mut self) -> Order {
        let Some(closed) = &mut self.closed else { return Order::GoOn };
        if !closed.probed && self.caller.awaits_response() {
            closed.probed = self.link.write_ahead();
        }
        if self.link.has_moved() {
            closed.last_moved = Instant::now();
        }
        // In the middle of a response there is no byte to probe with.
        match closed.late && !closed.probed && closed.last_moved.elapsed() > GONE_AFTER {
            true => Order::Drop,
            false => Order::GoOn,
        }
    }

    fn tick(&mut self, parked: bool) -> Order {
        let (now, begun) = (Instant::now(), self.caller.requests_begun());
        let is_busy = self.caller.has_requests() || self.caller.has_unflushed_bytes();
        if is_busy || begun != self.last_used.1 {
            self.last_used = (now, begun);
        }
        let (idle_since, has_upstream) = (self.last_used.0, self.caller.client.sweep_http2());
        let idle_end = idle_since + self.idle_timeout;
        let head_end = self.head_began().map(|began| began + self.head_timeout);
        let idle_end = head_end.map_or(idle_end, |head_end| head_end.min(idle_end));
        // A head that has begun is noticed only by parking.
        let park_at = idle_since + PARK_AFTER.min(self.head_timeout / 8).max(IDLE_TICK);
        let is_quiet = idle_since < now && !has_upstream;
        self.timer.as_mut().reset(match is_quiet {
            true if parked => idle_end,
            true if self.closed.is_none() => (now + IDLE_TICK).min(idle_end),
            _ => now + TICK,
        });
        match self.follow_close() {
            Order::GoOn if now >= idle_end => Order::Drop,
            Order::GoOn if now >= park_at => Order::Park,
            order => order,
        }
    }
}
