//! Learns how long the service keeps an idle HTTP/1.1 connection open.
//!
//! A POST that is written just as the service closes is lost, and cannot safely be sent again. So
//! a connection is retired well before that moment. Most servers do not say when it is. To find
//! out, one retired connection at a time is left open as a trial, and never used again. It is closed
//! when its caller leaves, or the service's port closes, so that it keeps no service from stopping.
//!
//! Until the time is known, a connection is reused for 900 ms, and afterwards for 65 to 80% of the
//! time. A trial would block a server that takes one connection at a time. So if a new connection
//! has no answer for 250 ms, the trial is closed, and none is begun for 10 minutes.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::decision::protocol::header_list;
use crate::net::Socket;
use crate::net::stream::{is_quiet_now, poll_ended};

/// Below gunicorn's 2 s, the shortest default of the common servers.
const AT_FIRST: Duration = Duration::from_millis(900);
/// A longer keep-alive is taken to be this long, and a trial ends by then.
const LONGEST: Duration = Duration::from_hours(2);
/// A connection that is closed sooner than this was not closed for being idle.
const SHORTEST: Duration = Duration::from_millis(100);
/// A server that serves one connection at a time is blocked by a trial's open connection. So if a
/// new connection has no answer after this long, the trial is ended.
const SUSPICIOUS_WAIT: Duration = Duration::from_millis(250);
/// After that, no new trial begins for this long.
const WITHOUT_TRIAL: Duration = Duration::from_mins(10);

/// How long a connection is reused if the service closes it after `lifetime`. Some servers look
/// for idle connections only once a second, so the next may be closed that much sooner.
fn with_margin(lifetime: Duration) -> Duration {
    let lifetime = lifetime.min(LONGEST);
    let a_second_less = lifetime.saturating_sub(Duration::from_millis(1200));
    a_second_less.clamp(lifetime * 65 / 100, lifetime * 80 / 100)
}

/// How long a connection is reused if its response has `Keep-Alive: timeout=SECONDS`.
pub fn stated(headers: &HeaderMap) -> Option<Duration> {
    header_list(headers, &http::HeaderName::from_static("keep-alive")).find_map(|parameter| {
        let (name, value) = str::from_utf8(parameter).ok()?.split_once('=')?;
        if !name.trim().eq_ignore_ascii_case("timeout") {
            return None;
        }
        let seconds = value.trim().trim_matches('"').parse().ok()?;
        Some(with_margin(Duration::from_secs(seconds)))
    })
}

/// Dropping it closes the connection.
pub type Trial = AbortOnDropHandle<()>;

pub struct KeepAlive {
    reuse_millis: AtomicU64,
    trials: Mutex<Trials>,
}

#[derive(Default)]
struct Trials {
    task: Option<AbortHandle>,
    not_before: Option<Instant>,
}

impl Trials {
    fn is_open(&self) -> bool {
        self.task.as_ref().is_some_and(|task| !task.is_finished())
    }

    fn close(&mut self) {
        if let Some(task) = self.task.take() {
            task.abort();
        }
    }
}

impl Default for KeepAlive {
    fn default() -> Self {
        Self { reuse_millis: (AT_FIRST.as_millis() as u64).into(), trials: Mutex::default() }
    }
}

impl KeepAlive {
    /// How long an idle connection may be reused.
    pub fn reuse_for(&self) -> Duration {
        Duration::from_millis(self.reuse_millis.load(Relaxed))
    }

    fn set(&self, reuse_for: Duration) {
        self.reuse_millis.store(reuse_for.as_millis() as u64, Relaxed);
    }

    /// The service has been replaced.
    pub fn forget(&self) {
        self.end_trial();
        self.set(AT_FIRST);
    }

    /// The service has closed a connection that was still to be reused. If that had another cause
    /// than its idle time, the next trial corrects this.
    pub fn closed_after(&self, idle: Duration) {
        if idle >= SHORTEST {
            self.end_trial();
            self.set(with_margin(idle).min(self.reuse_for()));
        }
    }

    /// Leaves a retired connection open, unless there is a trial already. Then it closes it.
    pub fn begin_trial(self: &Arc<Self>, socket: Socket, idle_since: Instant) -> Option<Trial> {
        let mut trials = self.trials.lock();
        if trials.is_open() || trials.not_before.is_some_and(|time| Instant::now() < time) {
            return None;
        }
        let task = tokio::spawn(self.clone().watch(socket, idle_since));
        trials.task = Some(task.abort_handle());
        Some(AbortOnDropHandle::new(task))
    }

    pub fn end_trial(&self) {
        self.trials.lock().close();
    }

    /// Watches a trial's connection until the service closes it. A close may be noticed late, so
    /// what counts is the last time at which the connection was seen open.
    async fn watch(self: Arc<Self>, socket: Socket, idle_since: Instant) {
        let (stream, mut seen_open) = (&socket.stream, None);
        loop {
            let idle = idle_since.elapsed();
            if !is_quiet_now(stream) || idle > LONGEST {
                if let Some(idle) = seen_open {
                    self.set(with_margin(idle));
                }
                return;
            }
            seen_open = Some(idle);
            self.set(with_margin(idle).max(self.reuse_for()));
            let _ = timeout(idle / 32, poll_fn(|cx| poll_ended(stream, cx))).await;
        }
    }

    /// Poll it while a new connection waits for its first answer. If that takes long, it ends the
    /// trial, which may be what blocks the service. It never completes.
    pub async fn make_way(&self) {
        if self.trials.lock().is_open() {
            tokio::time::sleep(SUSPICIOUS_WAIT).await;
            let mut trials = self.trials.lock();
            trials.close();
            trials.not_before = Some(Instant::now() + WITHOUT_TRIAL);
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_looks_once_a_second_never_closes_within_the_margin() {
        for keeps in (2..700).map(Duration::from_secs) {
            let seen = keeps + Duration::from_secs(1);
            assert!(with_margin(seen) < keeps && with_margin(keeps) > keeps / 2, "{keeps:?}");
        }
    }

    #[test]
    fn only_a_stated_number_of_seconds_is_believed() {
        for (value, millis) in [
            ("timeout=5", Some(3800)),
            ("max=100, Timeout = \"20\"", Some(16_000)),
            ("timeout=0", Some(0)),
            ("timeout=18446744073709551615", Some(96 * 60_000)),
            ("max=5", None),
            ("timeout=-1", None),
            ("timeout", None),
        ] {
            let header = ("keep-alive".parse().unwrap(), value.parse().unwrap());
            let found = stated(&HeaderMap::from_iter([header]));
            assert_eq!(found, millis.map(Duration::from_millis), "{value}");
        }
    }
}
