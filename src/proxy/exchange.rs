//! One request and its response, from the request's head until both bodies have ended.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Version, request};
use tokio::time::Instant;

use super::judged::Judged;
use super::{Caller, Shared};
use crate::config::Config;
use crate::decision::protocol::Protocol;
use crate::net::{Account, Charge, Permit};
use crate::telemetry::{CallerFault, Observation, Telemetry};

/// More than this fraction of `limits.max_requests` is many streams: by default, 64.
const MANY_STREAMS_DIVISOR: usize = 128;

pub struct Exchange {
    pub caller: Rc<Caller>,
    pub config: Arc<Config>,
    pub version: Version,
    /// Unset for plain HTTP. The instant is when the caller stops waiting, if it has said.
    rpc: OnceCell<(Protocol, Option<Instant>)>,
    /// Absent if the request is past the limit on requests in flight.
    pub permit: Option<Permit>,
    /// For a large head of an HTTP/2 stream, of which one connection can have thousands.
    _head: Option<Box<Charge>>,
    pub observation: RefCell<Observation>,
    /// Set once a decision request has been judged.
    pub judged: OnceCell<Judged>,
    /// Unset while the caller's body is still being read.
    pub upload: OnceCell<Upload>,
}

/// How the caller's body ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Upload {
    Whole,
    Failed(CallerFault),
    /// Nobody wanted the rest.
    Abandoned,
}

impl Exchange {
    pub fn begin(caller: &Rc<Caller>, head: &request::Parts) -> Rc<Self> {
        let Shared { config, telemetry, requests, .. } = &*caller.shared;
        let config = config.load_full();
        // A connection with many streams gets only half, so that a few cannot shut out the others.
        let limit = config.proxy.max_requests;
        let has_many = caller.connection().begin_request() > limit / MANY_STREAMS_DIVISOR;
        let limit = if has_many { limit.div_ceil(2) } else { limit };
        let mut charge = None;
        if head.version == Version::HTTP_2 {
            let size = head_bytes(head);
            if size >= Account::LEAST_CHARGE {
                charge = Some(Box::new(caller.client.account().charge_heap(size)));
            }
        }
        Rc::new(Self {
            _head: charge,
            caller: caller.clone(),
            version: head.version,
            rpc: OnceCell::new(),
            permit: requests.acquire(1, limit),
            observation: Observation::begin(telemetry, &config, head).into(),
            judged: OnceCell::new(),
            upload: OnceCell::new(),
            config,
        })
    }

    pub fn speaks(&self, protocol: Protocol, headers: &HeaderMap) {
        let deadline =
            protocol.timeout(headers).and_then(|limit| Instant::now().checked_add(limit));
        let _ = self.rpc.set((protocol, deadline));
        if protocol == Protocol::Grpc {
            self.observation.borrow_mut().speaks_grpc();
        }
    }

    pub fn protocol(&self) -> Protocol {
        match self.rpc.get() {
            Some(&(protocol, _)) => protocol,
            None => Protocol::Http,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.rpc.get()?.1
    }

    /// The service has the same deadline, and its timer may fire just before sordino's does.
    pub fn is_at_its_deadline(&self) -> bool {
        const TIMER_RESOLUTION: Duration = Duration::from_millis(2);
        self.deadline().is_some_and(|deadline| Instant::now() + TIMER_RESOLUTION >= deadline)
    }

    pub fn shared(&self) -> &Shared {
        &self.caller.shared
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.shared().telemetry
    }
}

/// This also runs when the caller has gone away.
impl Drop for Exchange {
    fn drop(&mut self) {
        if self.observation.get_mut().summary().outcome.is_none()
            && let Some(judged) = self.judged.get()
        {
            judged.finish(
                self.observation.get_mut(),
                None,
                &self.config,
                &self.caller.shared.telemetry,
            );
        }
        let Self { caller, config, observation, .. } = self;
        observation.get_mut().end(&caller.shared.telemetry, config, caller.address());
        caller.connection().end_request();
    }
}

/// About what a head takes in memory.
pub fn head_bytes(head: &request::Parts) -> usize {
    const HEADER_OVERHEAD: usize = 128;
    let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
    let headers = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    target + headers.sum::<usize>() + head.headers.len() * HEADER_OVERHEAD
}
