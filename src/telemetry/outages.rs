//! Tracks the times at which the service refuses connections.
//!
//! sordino then closes its own port, so the refused clients appear in no request metric. The log
//! lines and the status that come from here are the only record.

use std::error::Error;
use std::time::{Duration, SystemTime};

use super::Event;
use super::log::Limiter;
use super::text::with_causes;
use crate::config::settings;

#[derive(Debug, Clone)]
pub struct Outage {
    pub began: SystemTime,
    /// Why the latest attempt to connect failed.
    pub error: String,
    /// The service has not accepted yet, which is usual while a pod starts.
    pub is_first: bool,
}

pub struct Outages {
    current: Option<Outage>,
    latest_length: Duration,
    /// How many there have been.
    count: u64,
    /// Absent until the log's first line has been written.
    logged: Option<Logged>,
    limiter: Limiter,
}

/// What the log has last said about the service.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Logged {
    is_down: bool,
    outages: u64,
}

impl Outages {
    pub fn new(log: &settings::Log) -> Self {
        let error = "no connection has been accepted yet".into();
        Self {
            current: Some(Outage { began: SystemTime::now(), error, is_first: true }),
            latest_length: Duration::ZERO,
            count: 0,
            logged: None,
            limiter: Limiter::new(log.burst, log.interval),
        }
    }

    pub fn current(&self) -> Option<&Outage> {
        self.current.as_ref()
    }

    pub fn connecting_failed(&mut self, error: &dyn Error) {
        let error = with_causes(error);
        match &mut self.current {
            Some(outage) => outage.error = error,
            None => {
                self.count += 1;
                self.current = Some(Outage { began: SystemTime::now(), error, is_first: false });
            }
        }
    }

    pub fn connected(&mut self) {
        if let Some(outage) = self.current.take() {
            self.latest_length = outage.began.elapsed().unwrap_or_default();
        }
    }

    /// A service that already accepts connections at this point gets no line.
    pub fn begin_logging(&mut self) {
        self.count = u64::from(self.current.is_some());
        self.logged = Some(Logged { is_down: false, outages: 0 });
    }

    /// Returns a line if the state has changed since the last one.
    ///
    /// The end of a logged outage always gets its line. Other lines are rate-limited, and a service
    /// that comes and goes faster than that shows in the count on the next line.
    pub fn next_line(&mut self) -> Option<Event> {
        let logged = self.logged?;
        let now = Logged { is_down: self.current.is_some(), outages: self.count };
        if logged == now {
            return None;
        }
        let has_ended = logged.is_down && !now.is_down;
        if !has_ended && !self.limiter.allows() {
            return None;
        }
        self.logged = Some(now);
        Some(match &self.current {
            Some(outage) => {
                Event::UpstreamDown { error: outage.error.clone(), outages: self.count }
            }
            None => Event::UpstreamUp { down_for: self.latest_length, outages: self.count },
        })
    }
}
