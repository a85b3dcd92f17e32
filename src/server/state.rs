//! The state machine of a caller's connection. It does no I/O and reads no clock.
//!
//! Events and the traffic of requests only record facts. From those facts, each rule works out
//! what it wants done and when. [`State::next_action`] gives the earliest action that is due, and
//! [`State::deadline`] says when to ask again. So an action is never based on a fact that has
//! changed since, and two rules cannot disturb each other.
//!
//! In HTTP/1, a FIN may come from a caller that has left, or from one that has only finished
//! sending. To tell them apart, the first byte of the response, the `H` of `HTTP`, is written
//! early. A caller that has left answers it with a reset. A FIN that comes more than 100 ms behind
//! the request is also passed on to an HTTP/1.1 service, which then decides as it would on a direct
//! connection.

#[cfg(test)]
mod tests;

use tokio::time::Instant;
use tracing::debug;

use super::times::{self, Timeouts};
use crate::proxy::Closing;
use crate::upstream::{Notice, Version};

/// The rare things that happen to a connection. The traffic of requests has methods of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// The first bytes have shown the protocol.
    Speaks(Version),
    /// The connection has been taken out of hyper, which may have had the start of a head.
    Parked {
        has_unread: bool,
    },
    Unparked,
    /// A 101 has been sent, and bytes are copied from now on.
    Upgraded,
    /// hyper is done with the connection, and it is about to be closed.
    Ended,
    /// The caller has sent a FIN. It may have left, or only have finished sending.
    CallerClosed {
        has_unread: bool,
    },
    CallerReset,
    /// The byte of [`Action::Probe`] has been written.
    Probed,
    /// The service has said something about this caller's connections to it.
    Service(Notice),
    ServicePortClosed,
    ServicePortOpened,
    /// A shutdown has begun. `is_new` says that the connection was opened after that.
    Draining {
        is_new: bool,
    },
    /// sordino's port has been closed for the shutdown.
    ShuttingDown,
    /// A new connection needs this one's place.
    MakeRoom,
    /// Memory is short, and this connection holds most.
    HoldsTooMuch,
    /// sordino itself has been paused, so the caller's silence meanwhile means nothing.
    Resumed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Take the HTTP/1 connection out of hyper, to free its buffers.
    Park,
    /// Follow the request to the service with a FIN, as the caller has followed its own.
    PassOnClose,
    /// Write the first byte of the HTTP/1 response now. A FIN does not tell a caller that has left
    /// from one that has half-closed, but only the first answers data with a reset.
    Probe,
    /// Take no new request, and close once the open ones are answered.
    SendAway(Reason),
    /// Close now, and drop whatever the requests hold.
    Close(Reason),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Idle,
    SlowHead,
    /// A tunnel, or an HTTP/2 connection that has been sent away, has stood still for too long.
    Silent,
    Frozen,
    CallerLeft,
    ServiceGoingAway,
    ServiceStopped,
    Shutdown,
    ConnectionLimit,
    Memory,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The protocol is not known yet.
    New,
    Http1,
    Parked,
    Http2,
    Tunnel,
    Closed,
}

/// What follows from an HTTP/1 caller's FIN.
#[derive(Debug)]
struct Fin {
    at: Instant,
    /// The caller sent its whole request, waited, and only then closed.
    is_late: bool,
    is_passed_on: bool,
    has_tried_probe: bool,
    is_probed: bool,
}

#[derive(Debug, Clone, Copy)]
struct Drain {
    since: Instant,
    began_before_the_connection: bool,
    port_closed: Option<Instant>,
}

/// What a rule wants done, and when.
#[derive(Debug, Clone, Copy)]
struct Plan {
    at: Instant,
    action: Action,
}

#[derive(Debug)]
pub struct State {
    timeouts: Timeouts,
    opened: Instant,
    stage: Stage,

    requests: usize,
    /// The latest request has its response's head.
    is_answering: bool,
    /// hyper may hold bytes that it has not written.
    has_unflushed: bool,
    /// Set from the first byte of an HTTP/1 head until it has become a request.
    head_began: Option<Instant>,
    /// hyper has been given that head anew, with small buffers.
    has_parked_with_head: bool,
    last_read: Instant,
    /// When a request or a response last moved. HTTP/2's pings and window updates do not count.
    last_progress: Instant,
    fin: Option<Fin>,

    service_port_is_closed: bool,
    /// This caller's own open connections to the service.
    http1_to_service: usize,
    http2_to_service: usize,
    /// The service has sent `Connection: close` or a GOAWAY.
    is_dismissed: bool,
    has_had_goaway: bool,
    /// When the service asked whether the caller is alive, if that has sent nothing since.
    unanswered_ping: Option<Instant>,

    drain: Option<Drain>,
    /// It was idle when it was chosen to make room, and has had no request since.
    may_close_for_room: bool,
    must_make_room: bool,
    must_close: Option<Reason>,
    sent_away: Option<Instant>,
    closing: Option<Closing>,
}

impl State {
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self {
            timeouts,
            opened: now,
            stage: Stage::New,
            requests: 0,
            is_answering: false,
            has_unflushed: false,
            head_began: None,
            has_parked_with_head: false,
            last_read: now,
            last_progress: now,
            fin: None,
            service_port_is_closed: false,
            http1_to_service: 0,
            http2_to_service: 0,
            is_dismissed: false,
            has_had_goaway: false,
            unanswered_ping: None,
            drain: None,
            may_close_for_room: false,
            must_make_room: false,
            must_close: None,
            sent_away: None,
            closing: None,
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Speaks(Version::Http1) | Event::Unparked => self.stage = Stage::Http1,
            Event::Speaks(Version::Http2) => {
                self.stage = Stage::Http2;
                self.head_began = None;
            }
            Event::Parked { has_unread } => {
                self.stage = Stage::Parked;
                // The start of a head that came along with the previous request shows only now.
                let began = self.head_began.unwrap_or(self.last_progress);
                self.head_began = if has_unread { Some(began) } else { None };
                self.has_parked_with_head = has_unread;
            }
            Event::Upgraded => {
                self.stage = Stage::Tunnel;
                self.head_began = None;
                self.last_progress = now;
            }
            Event::Ended => self.stage = Stage::Closed,
            Event::CallerClosed { has_unread } => {
                let has_waited = now > self.last_read + times::HALF_CLOSE_WITHIN;
                let is_late = self.requests > 0 && has_waited && !has_unread;
                self.fin = Some(Fin {
                    at: now,
                    is_late,
                    is_passed_on: false,
                    has_tried_probe: false,
                    is_probed: false,
                });
            }
            // A tunnel still passes on what came before the reset, and then ends by itself.
            Event::CallerReset if self.stage == Stage::Tunnel => {}
            Event::CallerReset => self.must_close = Some(Reason::CallerLeft),
            Event::Probed => {
                if let Some(fin) = &mut self.fin {
                    fin.is_probed = true;
                }
            }
            Event::Service(notice) => self.handle_notice(notice, now),
            Event::ServicePortClosed => self.service_port_is_closed = true,
            Event::ServicePortOpened => self.service_port_is_closed = false,
            Event::Draining { is_new } => {
                self.drain.get_or_insert(Drain {
                    since: now,
                    began_before_the_connection: is_new,
                    port_closed: None,
                });
            }
            Event::ShuttingDown => {
                let drain =
                    Drain { since: now, began_before_the_connection: false, port_closed: None };
                self.drain.get_or_insert(drain).port_closed.get_or_insert(now);
            }
            Event::MakeRoom => {
                self.must_make_room = true;
                self.may_close_for_room = self.is_idle();
            }
            Event::HoldsTooMuch => {
                self.must_close = Some(Reason::Memory);
                self.closing = Some(Closing::WithReset);
            }
            Event::Resumed => {
                if self.unanswered_ping.is_some() {
                    self.unanswered_ping = Some(now);
                }
            }
        }
    }

    fn handle_notice(&mut self, notice: Notice, now: Instant) {
        match notice {
            Notice::Opened(Version::Http1) => self.http1_to_service += 1,
            Notice::Opened(Version::Http2) => self.http2_to_service += 1,
            Notice::Closed(Version::Http1) => self.http1_to_service -= 1,
            Notice::Closed(Version::Http2) => self.http2_to_service -= 1,
            Notice::Closing(version) => {
                self.is_dismissed = true;
                self.has_had_goaway |= version == Version::Http2;
            }
            Notice::Ping => {
                if now > self.last_read + times::MEASURING_PING {
                    self.unanswered_ping.get_or_insert(now);
                }
            }
        }
    }

    /// Bytes have come from the caller. `is_progress` says that they are part of a request.
    pub fn read(&mut self, is_progress: bool, now: Instant) {
        self.last_read = now;
        self.unanswered_ping = None;
        if is_progress {
            self.last_progress = now;
        }
        if self.requests == 0 && matches!(self.stage, Stage::New | Stage::Http1) {
            self.head_began.get_or_insert(now);
            self.may_close_for_room = false;
        }
    }

    /// Gives the number of the connection's other requests in flight.
    pub fn begin_request(&mut self) -> usize {
        self.head_began = None;
        self.has_parked_with_head = false;
        self.is_answering = false;
        self.may_close_for_room = false;
        self.requests += 1;
        self.requests - 1
    }

    pub fn begin_response(&mut self) {
        self.is_answering = true;
    }

    /// hyper has taken the last of a response, or the request has been dropped.
    pub fn end_request(&mut self, now: Instant) {
        self.requests -= 1;
        self.has_unflushed = true;
        self.last_progress = now;
    }

    pub fn begin_write(&mut self) {
        self.has_unflushed = true;
    }

    /// Part of a response has been written.
    pub fn wrote(&mut self, now: Instant) {
        self.last_progress = now;
    }

    pub fn flushed(&mut self) {
        self.has_unflushed = false;
    }

    /// The HTTP/1 connection ends behind the current response.
    pub fn close_after_response(&mut self, how: Closing) {
        if self.stage != Stage::Http2 {
            self.closing = self.closing.max(Some(how));
        }
    }

    /// Gives an action that is due, and takes it as done. Ask until there is none.
    pub fn next_action(&mut self, now: Instant) -> Option<Action> {
        let plan = self.earliest_plan()?;
        if plan.at > now {
            return None;
        }
        debug!(action = ?plan.action, stage = ?self.stage, requests = self.requests, "decided about a caller's connection");
        match (plan.action, &mut self.fin) {
            (Action::Park, _) => self.stage = Stage::Parked,
            (Action::PassOnClose, Some(fin)) => fin.is_passed_on = true,
            (Action::Probe, Some(fin)) => fin.has_tried_probe = true,
            (Action::PassOnClose | Action::Probe, None) => {}
            (Action::SendAway(_), _) => self.sent_away = Some(now),
            (Action::Close(_), _) => self.stage = Stage::Closed,
        }
        Some(plan.action)
    }

    /// When to call [`State::next_action`] again, unless an event comes first.
    ///
    /// A timer should not have to be set anew for each request. So this is never later than the
    /// soonest action that traffic from now on could cause, except while
    /// [`State::traffic_is_urgent`].
    pub fn deadline(&self, now: Instant) -> Instant {
        let shortest_wait = match self.stage {
            Stage::Http1 => times::PARK_AFTER.min(self.timeouts.caller).min(self.timeouts.idle),
            // A pause of sordino's own shows only in a timer that fires late.
            Stage::Http2 if self.unanswered_ping.is_some() => {
                times::PARK_AFTER.min(self.timeouts.idle)
            }
            Stage::Tunnel => self.timeouts.stream,
            Stage::New | Stage::Parked | Stage::Http2 | Stage::Closed => self.timeouts.idle,
        };
        match self.earliest_plan() {
            Some(plan) => plan.at.min(now + shortest_wait),
            None => now + shortest_wait,
        }
    }

    /// Whether traffic has to be followed by [`State::next_action`], as an event is.
    pub fn traffic_is_urgent(&self) -> bool {
        self.stage == Stage::New || (self.stage == Stage::Http1 && self.fin.is_some())
    }

    /// Of plans for the same time, the one that is listed first wins.
    fn earliest_plan(&self) -> Option<Plan> {
        if self.stage == Stage::Closed {
            return None;
        }
        let plans = [
            self.close_at_once(),
            self.follow_the_fin(),
            self.send_away_at_once(),
            self.send_away_for_the_drain(),
            self.end_silence(),
            self.end_if_frozen(),
            self.park(),
        ];
        plans.into_iter().flatten().min_by_key(|plan| plan.at)
    }

    fn at_once(&self, action: Action) -> Option<Plan> {
        Some(Plan { at: self.opened, action })
    }

    fn close_at_once(&self) -> Option<Plan> {
        if let Some(reason) = self.must_close {
            return self.at_once(Action::Close(reason));
        }
        let needs_goaway = self.stage == Stage::Http2 && self.sent_away.is_none();
        if self.may_close_for_room && !needs_goaway {
            return self.at_once(Action::Close(Reason::ConnectionLimit));
        }
        None
    }

    /// In HTTP/2 and in a tunnel, the FIN is read in its turn like any other byte.
    fn follow_the_fin(&self) -> Option<Plan> {
        let fin = self.fin.as_ref()?;
        if self.stage != Stage::Http1 {
            return None;
        }
        if fin.is_late && !fin.is_passed_on {
            return self.at_once(Action::PassOnClose);
        }
        let awaits_response = self.requests > 0 && !self.is_answering && !self.has_unflushed;
        if awaits_response && !fin.has_tried_probe {
            return self.at_once(Action::Probe);
        }
        // In the middle of a response there is no byte to probe with.
        if fin.is_late && !fin.is_probed {
            let at = fin.at.max(self.last_progress) + times::GONE_AFTER;
            return Some(Plan { at, action: Action::Close(Reason::CallerLeft) });
        }
        None
    }

    fn send_away_at_once(&self) -> Option<Plan> {
        // An HTTP/2 caller's streams need more connections to an HTTP/1 service than it has.
        let usable = match self.stage {
            Stage::Http2 => self.http2_to_service,
            _ => self.http1_to_service + self.http2_to_service,
        };
        if self.must_make_room {
            self.send_away(self.opened, Reason::ConnectionLimit)
        } else if self.service_port_is_closed && usable == 0 {
            self.send_away(self.opened, Reason::ServiceStopped)
        } else if self.has_had_goaway && self.stage == Stage::Http2 {
            self.send_away(self.opened, Reason::ServiceGoingAway)
        } else {
            None
        }
    }

    fn send_away_for_the_drain(&self) -> Option<Plan> {
        let drain = self.drain?;
        let mut at = match self.stage {
            Stage::Http2 if drain.began_before_the_connection => drain.since + times::SHORTEST_LIFE,
            Stage::Http2 => drain.since,
            _ => drain.since + times::DRAIN_GRACE,
        };
        if let Some(port_closed) = drain.port_closed {
            at = at.min(port_closed + times::LAST_CALL);
        }
        self.send_away(at, Reason::Shutdown)
    }

    /// A connection that hyper does not have has no request to finish. A tunnel's end is up to
    /// its two sides.
    fn send_away(&self, at: Instant, reason: Reason) -> Option<Plan> {
        let action = match self.stage {
            Stage::New | Stage::Parked => Action::Close(reason),
            Stage::Http1 | Stage::Http2 if self.sent_away.is_none() => Action::SendAway(reason),
            _ => return None,
        };
        Some(Plan { at, action })
    }

    fn end_silence(&self) -> Option<Plan> {
        let Timeouts { idle, caller, stream } = self.timeouts;
        let close = |at, reason| Some(Plan { at, action: Action::Close(reason) });
        if self.stage == Stage::Tunnel {
            return close(self.last_progress + stream, Reason::Silent);
        }
        if self.stage == Stage::Http2 {
            let Some(sent_away) = self.sent_away else {
                return self.send_away(self.last_progress + idle, Reason::Idle);
            };
            // Open streams go on. Only a caller that ignores the GOAWAY is dropped in the end.
            let limit = if self.requests > 0 { idle + stream } else { idle };
            return close(self.last_progress.max(sent_away) + limit, Reason::Silent);
        }
        if let Some(began) = self.head_began {
            // The end of the previous response may still be on its way.
            let since = if self.has_unflushed { self.last_progress } else { began };
            return close(since + caller, Reason::SlowHead);
        }
        // A request has time-outs of its own, and so has a write that waits.
        if self.requests > 0 {
            return None;
        }
        let limit = if self.has_unflushed { idle + caller } else { idle };
        close(self.last_progress + limit, Reason::Idle)
    }

    fn end_if_frozen(&self) -> Option<Plan> {
        if self.stage != Stage::Http2 {
            return None;
        }
        let at = self.unanswered_ping? + times::FROZEN_AFTER;
        Some(Plan { at, action: Action::Close(Reason::Frozen) })
    }

    /// Parking shows whether hyper holds the start of a head, so it comes within a head's time.
    fn park(&self) -> Option<Plan> {
        if !self.may_park() {
            return None;
        }
        let at = self.head_began.unwrap_or(self.last_progress)
            + times::PARK_AFTER.min(self.timeouts.caller);
        Some(Plan { at, action: Action::Park })
    }

    /// hyper takes the start of a head back at once, so each head is parked only once.
    pub fn may_park(&self) -> bool {
        self.stage == Stage::Http1 && self.is_idle() && !self.has_parked_with_head
    }

    /// Whether it is between two requests, with everything written, and can take another.
    pub fn is_idle(&self) -> bool {
        let is_ending =
            self.closing.is_some() || matches!(self.stage, Stage::Tunnel | Stage::Closed);
        self.requests == 0 && !self.has_unflushed && !is_ending
    }

    /// Since when it has been idle, if it is and has not been asked to make room yet. A head that
    /// trickles in does not count as use.
    pub fn idle_since(&self) -> Option<Instant> {
        if self.is_idle() && !self.must_make_room {
            Some(self.head_began.unwrap_or(self.last_progress))
        } else {
            None
        }
    }

    pub fn has_requests(&self) -> bool {
        self.requests > 0
    }

    pub fn has_unflushed(&self) -> bool {
        self.has_unflushed
    }

    pub fn is_reading_a_head(&self) -> bool {
        self.head_began.is_some()
    }

    /// Whether the next HTTP/1 response should be the last.
    pub fn wants_to_close(&self) -> bool {
        self.closing.is_some()
            || self.is_dismissed
            || self.drain.is_some()
            || self.sent_away.is_some()
    }

    pub fn closing(&self) -> Option<Closing> {
        self.closing
    }
}
