//! These run the state machine with its real timer on a paused clock, so hours take no time.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, advance, timeout_at};

use super::Action::{Close, Park, PassOnClose, Probe, SendAway};
use super::{Action, Event, Reason, State};
use crate::config::{Config, Overrides};
use crate::proxy::{CallerConnection, Closing};
use crate::server::handle::{Actions, Handle};
use crate::server::times::Timeouts;
use crate::upstream::Version::{Http1, Http2};
use crate::upstream::{Notice, Version};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const AT_ONCE: Duration = Duration::ZERO;

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn default_timeouts() -> Timeouts {
    let config = Config::parse(b"upstream: {url: 'http://127.0.0.1:8000'}", &Overrides::default());
    Timeouts::of(&config.unwrap().server)
}

/// Plays the parts of the socket and of hyper.
struct Connection {
    handle: Rc<Handle>,
    actions: Actions,
}

impl Connection {
    fn new(timeouts: Timeouts) -> Self {
        let handle = Handle::new(timeouts);
        Self { actions: Actions::new(handle.clone(), timeouts), handle }
    }

    /// It has had one request, which is answered.
    fn idle(version: Version) -> Self {
        let connection = Self::waiting(version);
        connection.answer();
        connection
    }

    /// Its first request waits for the service.
    fn waiting(version: Version) -> Self {
        let connection = Self::new(default_timeouts());
        connection.read();
        connection.tell(Event::Speaks(version));
        connection.handle.begin_request();
        connection
    }

    async fn parked() -> Self {
        let mut connection = Self::idle(Http1);
        assert_eq!(connection.next().await.0, Park);
        connection.tell(Event::Parked { has_unread: false });
        connection
    }

    fn tunnel() -> Self {
        let connection = Self::idle(Http1);
        connection.tell(Event::Upgraded);
        connection
    }

    fn tell(&self, event: Event) {
        self.handle.tell(event);
    }

    fn read(&self) {
        self.handle.record(|state| state.read(true, Instant::now()));
    }

    fn write(&self) {
        self.handle.record(State::begin_write);
        self.handle.record(|state| state.wrote(Instant::now()));
        self.handle.record(State::flushed);
    }

    fn answer(&self) {
        self.handle.begin_response();
        self.handle.end_request();
        self.write();
    }

    async fn action_within(&mut self, limit: Duration) -> Option<Action> {
        timeout_at(Instant::now() + limit, poll_fn(|cx| self.actions.poll_next(cx))).await.ok()
    }

    /// The next action, and how long it has taken.
    async fn next(&mut self) -> (Action, Duration) {
        let start = Instant::now();
        (self.action_within(DAY).await.expect("no action within a day"), start.elapsed())
    }

    async fn stays_for(&mut self, time: Duration) {
        assert_eq!(self.action_within(time).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn an_hours_silence_ends_a_connection_in_each_state_that_has_no_request() {
    let mut new = Connection::new(default_timeouts());
    assert_eq!(new.next().await, (Close(Reason::Idle), HOUR));

    let mut http1 = Connection::idle(Http1);
    assert_eq!(http1.next().await, (Park, 7 * SECOND));
    assert_eq!(http1.next().await, (Close(Reason::Idle), HOUR - 7 * SECOND));

    let mut http2 = Connection::idle(Http2);
    assert_eq!(http2.next().await, (SendAway(Reason::Idle), HOUR));
    assert_eq!(http2.next().await, (Close(Reason::Silent), HOUR));

    assert_eq!(Connection::tunnel().next().await, (Close(Reason::Silent), HOUR));
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_takes_hours_keeps_its_http1_connection_and_its_idle_time_starts_then() {
    let mut connection = Connection::waiting(Http1);
    connection.stays_for(3 * HOUR).await;
    connection.answer();
    assert_eq!(connection.next().await, (Park, 7 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn pings_do_not_keep_an_idle_http2_connection() {
    let mut connection = Connection::idle(Http2);
    for _ in 0..359 {
        connection.stays_for(10 * SECOND).await;
        connection.handle.record(|state| state.read(false, Instant::now()));
    }
    assert_eq!(connection.next().await, (SendAway(Reason::Idle), 10 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_sparse_stream_outlives_a_goaway_for_as_long_as_it_moves() {
    let mut connection = Connection::waiting(Http2);
    connection.stays_for(59 * MINUTE).await;
    connection.tell(Event::Service(Notice::Closing(Http2)));
    assert_eq!(connection.next().await, (SendAway(Reason::ServiceGoingAway), AT_ONCE));
    for _ in 0..24 {
        connection.write();
        connection.stays_for(59 * MINUTE).await;
    }
    connection.write();
    assert_eq!(connection.next().await, (Close(Reason::Silent), 2 * HOUR));
}

#[tokio::test(start_paused = true)]
async fn a_head_has_a_minute_from_its_first_byte_however_it_trickles() {
    let mut new = Connection::new(default_timeouts());
    for _ in 0..5 {
        new.read();
        new.stays_for(11 * SECOND).await;
    }
    assert_eq!(new.next().await, (Close(Reason::SlowHead), 5 * SECOND));

    let mut reused = Connection::parked().await;
    reused.tell(Event::Unparked);
    reused.read();
    assert_eq!(reused.next().await, (Park, 7 * SECOND));
    reused.tell(Event::Parked { has_unread: true });
    reused.tell(Event::Unparked);
    reused.stays_for(50 * SECOND).await;
    reused.read();
    assert_eq!(reused.next().await, (Close(Reason::SlowHead), 3 * SECOND));

    let mut pipelined = Connection::idle(Http1);
    assert_eq!(pipelined.next().await.0, Park);
    pipelined.tell(Event::Parked { has_unread: true });
    pipelined.tell(Event::Unparked);
    assert_eq!(pipelined.next().await, (Close(Reason::SlowHead), 53 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_drain_gives_http1_five_seconds_and_http2_a_goaway_at_once_and_leaves_a_tunnel() {
    async fn drained(mut connection: Connection) -> (Action, Duration) {
        connection.tell(Event::Draining { is_new: false });
        assert!(connection.handle.wants_to_close());
        connection.next().await
    }
    let (closed, sent_away) = (Close(Reason::Shutdown), SendAway(Reason::Shutdown));
    assert_eq!(drained(Connection::new(default_timeouts())).await, (closed, 5 * SECOND));
    assert_eq!(drained(Connection::parked().await).await, (closed, 5 * SECOND));
    assert_eq!(drained(Connection::idle(Http1)).await, (sent_away, 5 * SECOND));
    assert_eq!(drained(Connection::waiting(Http1)).await, (sent_away, 5 * SECOND));
    assert_eq!(drained(Connection::idle(Http2)).await, (sent_away, AT_ONCE));
    assert_eq!(drained(Connection::waiting(Http2)).await, (sent_away, AT_ONCE));
    assert_eq!(drained(Connection::tunnel()).await, (Close(Reason::Silent), HOUR));

    let mut newcomer = Connection::idle(Http2);
    newcomer.tell(Event::Draining { is_new: true });
    assert_eq!(newcomer.next().await, (sent_away, SECOND));
}

#[tokio::test(start_paused = true)]
async fn the_ports_close_shortens_the_drain_to_a_last_call_and_cuts_no_request() {
    let mut connection = Connection::waiting(Http1);
    connection.tell(Event::Draining { is_new: false });
    connection.stays_for(SECOND).await;
    connection.tell(Event::ShuttingDown);
    assert_eq!(connection.next().await, (SendAway(Reason::Shutdown), millis(250)));
    connection.stays_for(HOUR).await;
}

#[tokio::test(start_paused = true)]
async fn when_the_service_stops_a_caller_stays_until_its_last_usable_connection_closes() {
    let sent_away = (SendAway(Reason::ServiceStopped), AT_ONCE);
    for (caller, service) in [(Http1, Http1), (Http1, Http2), (Http2, Http2)] {
        let mut connection = Connection::waiting(caller);
        connection.tell(Event::Service(Notice::Opened(service)));
        connection.tell(Event::ServicePortClosed);
        connection.stays_for(MINUTE).await;
        connection.tell(Event::Service(Notice::Closed(service)));
        assert_eq!(connection.next().await, sent_away);
    }
    let mut many_streams = Connection::waiting(Http2);
    many_streams.tell(Event::Service(Notice::Opened(Http1)));
    many_streams.tell(Event::ServicePortClosed);
    assert_eq!(many_streams.next().await, sent_away);
}

#[tokio::test(start_paused = true)]
async fn a_half_close_is_probed_and_only_a_late_one_is_passed_on() {
    let mut early = Connection::waiting(Http1);
    early.tell(Event::CallerClosed { has_unread: false });
    assert_eq!(early.next().await, (Probe, AT_ONCE));
    early.tell(Event::Probed);
    early.stays_for(HOUR).await;

    let mut late = Connection::waiting(Http1);
    late.stays_for(millis(101)).await;
    late.tell(Event::CallerClosed { has_unread: false });
    assert_eq!([late.next().await, late.next().await], [(PassOnClose, AT_ONCE), (Probe, AT_ONCE)]);
    late.tell(Event::Probed);
    late.stays_for(HOUR).await;
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_closes_within_a_response_is_given_up_when_that_stands_still() {
    let mut connection = Connection::waiting(Http1);
    connection.handle.begin_response();
    connection.stays_for(SECOND).await;
    connection.tell(Event::CallerClosed { has_unread: false });
    assert_eq!(connection.next().await.0, PassOnClose);
    for _ in 0..10 {
        connection.stays_for(SECOND).await;
        connection.write();
    }
    assert_eq!(connection.next().await, (Close(Reason::CallerLeft), 2 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_caller_is_frozen_20_seconds_after_the_services_ping_not_counting_sordinos_own_pause() {
    let ping = Event::Service(Notice::Ping);
    let mut connection = Connection::waiting(Http2);
    connection.tell(ping);
    connection.stays_for(MINUTE).await;

    connection.tell(ping);
    connection.stays_for(19 * SECOND).await;
    connection.handle.record(|state| state.read(false, Instant::now()));
    connection.stays_for(MINUTE).await;

    connection.tell(ping);
    connection.stays_for(SECOND).await;
    advance(MINUTE).await;
    assert_eq!(connection.next().await, (Close(Reason::Frozen), 20 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn making_room_closes_an_idle_connection_and_spares_a_request_that_has_come_meanwhile() {
    let (closed, sent_away) = (Close(Reason::ConnectionLimit), SendAway(Reason::ConnectionLimit));
    let mut http1 = Connection::idle(Http1);
    http1.tell(Event::MakeRoom);
    assert_eq!(http1.next().await, (closed, AT_ONCE));

    let mut http2 = Connection::idle(Http2);
    http2.tell(Event::MakeRoom);
    assert_eq!([http2.next().await, http2.next().await], [(sent_away, AT_ONCE), (closed, AT_ONCE)]);

    for version in [Http1, Http2] {
        let mut busy = Connection::idle(version);
        busy.tell(Event::MakeRoom);
        busy.handle.begin_request();
        assert_eq!(busy.next().await, (sent_away, AT_ONCE));
        busy.answer();
        busy.stays_for(SECOND).await;
    }
}

/// A connection whose history is random. It keeps its own account of what has happened, by which
/// the state machine's actions are judged.
struct Trial {
    connection: Connection,
    random: Rng,
    timeouts: Timeouts,
    version: Option<Version>,
    requests: usize,
    is_parked: bool,
    is_tunnel: bool,
    is_closed: bool,
    to_service: Vec<Version>,
    last_moved: Instant,
    last_heard: Instant,
    head_began: Option<Instant>,
    has_closed: bool,
    must_end: bool,
    history: Vec<String>,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut time = || [4 * SECOND, MINUTE, HOUR][random.usize(..3)];
        let timeouts = Timeouts { idle: time(), caller: time(), stream: time() };
        Self {
            connection: Connection::new(timeouts),
            random,
            timeouts,
            version: None,
            requests: 0,
            is_parked: false,
            is_tunnel: false,
            is_closed: false,
            to_service: Vec::new(),
            last_moved: Instant::now(),
            last_heard: Instant::now(),
            head_began: None,
            has_closed: false,
            must_end: false,
            history: vec![format!("seed {seed}, {timeouts:?}")],
        }
    }

    fn tell(&mut self, event: Event) {
        self.history.push(format!("{event:?}"));
        self.connection.tell(event);
    }

    fn any_version(&mut self) -> Version {
        if self.random.bool() { Http1 } else { Http2 }
    }

    fn caller_sends(&mut self) {
        if self.has_closed {
            return;
        }
        if std::mem::take(&mut self.is_parked) {
            self.tell(Event::Unparked);
        }
        self.history.push("read".into());
        self.connection.read();
        (self.last_moved, self.last_heard) = (Instant::now(), Instant::now());
        if self.version.is_none() {
            let version = self.any_version();
            self.version = Some(version);
            self.tell(Event::Speaks(version));
        }
        if self.is_tunnel || (self.version == Some(Http1) && self.requests > 0) {
            return;
        }
        if self.random.u8(..4) > 0 {
            self.history.push("request".into());
            self.connection.handle.begin_request();
            self.requests += 1;
            self.head_began = None;
        } else if self.version == Some(Http1) {
            self.head_began.get_or_insert(Instant::now());
        }
    }

    fn service_sends(&mut self, is_last: bool) {
        if self.requests == 0 && !self.is_tunnel {
            return;
        }
        self.history.push(format!("write, last: {is_last}"));
        self.last_moved = Instant::now();
        if is_last && self.requests > 0 {
            self.requests -= 1;
            self.connection.answer();
        } else {
            self.connection.handle.begin_response();
            self.connection.write();
        }
    }

    fn something_happens(&mut self) {
        match self.random.u8(..40) {
            0..10 => self.caller_sends(),
            10..18 => self.service_sends(false),
            18..24 => self.service_sends(true),
            24..27 => {
                let version = self.any_version();
                self.to_service.push(version);
                self.tell(Event::Service(Notice::Opened(version)));
            }
            27..29 => {
                if let Some(version) = self.to_service.pop() {
                    self.tell(Event::Service(Notice::Closed(version)));
                }
            }
            29 => {
                let version = self.any_version();
                self.tell(Event::Service(Notice::Closing(version)));
            }
            30 => self.tell(Event::Service(Notice::Ping)),
            31 => self.tell(Event::ServicePortClosed),
            32 => self.tell(Event::ServicePortOpened),
            33 => self.tell(Event::Draining { is_new: self.version.is_none() }),
            34 => self.tell(Event::ShuttingDown),
            35 => self.tell(Event::MakeRoom),
            36 if !self.has_closed => {
                self.has_closed = true;
                self.tell(Event::CallerClosed { has_unread: false });
            }
            37 if self.version == Some(Http1) && self.requests == 1 => {
                self.connection.handle.close_after_response(Closing::Normally);
                self.service_sends(true);
                self.is_tunnel = true;
                self.tell(Event::Upgraded);
            }
            38 if self.random.u8(..8) == 0 => {
                self.must_end = true;
                self.tell(Event::HoldsTooMuch);
            }
            _ => {}
        }
    }

    /// Lets time pass, and checks each action.
    async fn wait(&mut self, time: Duration) {
        self.history.push(format!("wait {time:?}"));
        let end = Instant::now() + time;
        while !self.is_closed
            && let Some(action) = self.connection.action_within(end - Instant::now()).await
        {
            self.history
                .push(format!("{action:?} after {:?} of silence", self.last_moved.elapsed()));
            assert!(self.is_justified(action), "{:#?}", self.history);
            match action {
                Park if self.head_began.is_some() => {
                    self.tell(Event::Parked { has_unread: true });
                    self.tell(Event::Unparked);
                }
                Park => {
                    self.is_parked = true;
                    self.tell(Event::Parked { has_unread: false });
                }
                Close(_) => self.is_closed = true,
                _ => {}
            }
        }
        assert!(self.is_closed || !self.is_overdue(), "{:#?}", self.history);
    }

    fn is_justified(&self, action: Action) -> bool {
        let silence = self.last_moved.elapsed();
        let has_traffic = self.requests > 0 || self.is_tunnel;
        match action {
            SendAway(_) | PassOnClose | Probe => !self.is_tunnel,
            Park => !has_traffic,
            Close(Reason::Memory) => self.must_end,
            Close(Reason::Frozen) => self.last_heard.elapsed() >= 20 * SECOND,
            Close(Reason::CallerLeft) => self.has_closed && silence >= 2 * SECOND,
            Close(Reason::SlowHead) => {
                self.head_began.is_some_and(|began| began.elapsed() >= self.timeouts.caller)
            }
            Close(Reason::Idle | Reason::Silent) if has_traffic => silence >= self.timeouts.stream,
            Close(Reason::Idle | Reason::Silent) => silence >= self.timeouts.idle,
            Close(_) => !has_traffic,
        }
    }

    /// Whether it should have been closed by now. An HTTP/1 request ends by its own time-outs.
    fn is_overdue(&self) -> bool {
        let Timeouts { idle, caller, stream } = self.timeouts;
        let silence = self.last_moved.elapsed();
        if self.must_end {
            true
        } else if self.is_tunnel {
            silence > stream
        } else if let Some(began) = self.head_began {
            began.elapsed() > caller
        } else if self.version == Some(Http2) {
            silence > 2 * idle + if self.requests > 0 { stream } else { AT_ONCE }
        } else {
            self.requests == 0 && silence > idle
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_order_of_events_cuts_a_connection_that_moves_or_keeps_one_that_is_dead() {
    let pauses = [AT_ONCE, millis(50), millis(300), SECOND, 3 * SECOND, 30 * SECOND, 10 * MINUTE];
    let mut events = 0;
    for seed in 0..3000 {
        let mut trial = Trial::new(seed);
        let longest_pause = trial.random.usize(..pauses.len());
        for _ in 0..trial.random.usize(1..100) {
            if trial.is_closed {
                break;
            }
            events += 1;
            trial.something_happens();
            let pause = pauses[trial.random.usize(..=longest_pause)];
            trial.wait(pause).await;
        }
        if trial.version == Some(Http1) && !trial.is_closed {
            trial.service_sends(true);
        }
        trial.wait(4 * HOUR).await;
        assert!(trial.is_closed, "{:#?}", trial.history);
    }
    assert!(events > 50_000, "the trials end too early to show much: {events}");
}
