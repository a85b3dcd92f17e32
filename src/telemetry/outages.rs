//! The times at which the service refuses connections. Refused callers are never counted, so only
//! this tells of them.

use std::error::Error;
use std::time::{Duration, SystemTime};

use super::log::Limiter;
use super::text::with_causes;
use super::{Event, Telemetry};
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
    /// What the log last said: whether the service was down, and the count. Absent until the log's
    /// first line is written.
    logged: Option<(bool, u64)>,
    limiter: Limiter,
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

    /// The line that is due. The end of a logged outage always is. A service that comes and goes
    /// faster than the limit shows in the count of the next line.
    fn due(&mut self) -> Option<Event> {
        let (logged, now) = (self.logged.as_mut()?, (self.current.is_some(), self.count));
        if *logged == now || !(logged.0 && !now.0 || self.limiter.allows()) {
            return None;
        }
        *logged = now;
        Some(match &self.current {
            Some(Outage { error, .. }) => {
                Event::UpstreamDown { error: error.clone(), outages: now.1 }
            }
            None => Event::UpstreamUp { down_for: self.latest_length, outages: now.1 },
        })
    }
}

impl Telemetry {
    /// Call it for each failed attempt to connect, while the service is down.
    pub fn upstream_down(&self, error: &dyn Error) {
        let mut outages = self.outages.lock();
        outages.count += u64::from(outages.current.is_none());
        let began = SystemTime::now();
        outages
            .current
            .get_or_insert(Outage { began, error: String::new(), is_first: false })
            .error = with_causes(error);
        drop(outages);
        self.log_outages();
    }

    pub fn upstream_up(&self) {
        let mut outages = self.outages.lock();
        if let Some(outage) = outages.current.take() {
            outages.latest_length = outage.began.elapsed().unwrap_or_default();
        }
        drop(outages);
        self.log_outages();
    }

    /// Call it after the log's first line. A service that is there by then needs no line.
    pub fn begin_logging_outages(&self) {
        let mut outages = self.outages.lock();
        outages.count = outages.current.is_some().into();
        outages.logged = Some((false, 0));
        drop(outages);
        self.log_outages();
    }

    pub fn log_outages(&self) {
        // The lock keeps the lines in order.
        self.outages.lock().due().into_iter().for_each(|event| self.emit(event));
    }

    pub fn outage(&self) -> Option<Outage> {
        self.outages.lock().current.clone()
    }
}
