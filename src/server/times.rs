//! Every time that governs a caller's connection.

use std::time::Duration;

use crate::config::settings;

/// The times that the config sets.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// `limits.idle_timeout`: how long a connection may have no request.
    pub idle: Duration,
    /// `limits.caller_timeout`: how long a head may take, and how long a write may wait.
    pub caller: Duration,
    /// `limits.stream_timeout`: how long a stream or a tunnel may be silent.
    pub stream: Duration,
}

impl Timeouts {
    pub fn of(settings: &settings::Server) -> Self {
        Self {
            idle: settings.idle_timeout,
            caller: settings.caller_timeout,
            stream: settings.stream_timeout,
        }
    }
}

/// An idle HTTP/1 connection keeps its buffers this long, since getting new ones slows its next
/// request.
pub const PARK_AFTER: Duration = Duration::from_secs(7);
/// A connection that has been idle for less than this is in use, and makes no room for another.
pub const LEAST_IDLE: Duration = Duration::from_millis(100);

/// A FIN that follows a request's last byte within this time is a half-close. The caller still
/// waits for its answer.
pub const HALF_CLOSE_WITHIN: Duration = Duration::from_millis(100);
/// A caller that has closed in the middle of a response is given up once that has stood still for
/// this long.
pub const GONE_AFTER: Duration = Duration::from_secs(2);

/// During a drain, an HTTP/1 connection has this long to bring a request, whose response then
/// closes it. Left open, it could bring one after the service has gone.
pub const DRAIN_GRACE: Duration = Duration::from_secs(5);
/// An HTTP/2 connection that is opened during a drain lives this long before its GOAWAY, so that
/// its caller does not reconnect in a loop.
pub const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// Once the port has closed for a shutdown, a request that is on its way has this long to arrive.
pub const LAST_CALL: Duration = Duration::from_millis(250);

/// An HTTP/2 caller that has been silent this long is pinged. Unlike servers, clients never mind.
pub const PING_AFTER: Duration = Duration::from_secs(10);
/// It counts as frozen if it is still silent this long after a ping of the service's. That is how
/// long gRPC's servers wait by default.
pub const FROZEN_AFTER: Duration = Duration::from_secs(20);
/// gRPC's servers also ping right behind a caller's data, to measure the connection. A ping within
/// this time of the caller's last bytes does not ask whether it is alive.
pub const MEASURING_PING: Duration = Duration::from_secs(1);
/// A timer that fires this late shows that sordino itself was paused.
pub const OWN_PAUSE: Duration = Duration::from_secs(1);

/// A closing connection is read until it has been quiet for this long.
pub const LINGER_QUIET: Duration = Duration::from_millis(250);
/// The same for a caller that is in the middle of a request. It is nginx's time.
pub const LINGER_QUIET_WHILE_SENDING: Duration = Duration::from_secs(5);
/// The longest that a closing connection is read.
pub const LINGER_AT_MOST: Duration = Duration::from_secs(30);
