//! One request and its response, from the request's head until both bodies have ended.

use std::sync::{Arc, OnceLock};

use http::{HeaderMap, Version, request};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Caller, Shared};
use crate::config::Config;
use crate::net::Permit;
use crate::protocol::Protocol;
use crate::telemetry::{CallerFault, Observation, Telemetry};

pub(super) struct Exchange {
    pub(super) caller: Arc<Caller>,
    pub(super) config: Arc<Config>,
    pub(super) version: Version,
    /// Unset for plain HTTP. The instant is when the caller stops waiting, if it has said.
    rpc: OnceLock<(Protocol, Option<Instant>)>,
    /// Absent if the request is past the limit on requests in flight.
    pub(super) permit: Option<Permit>,
    pub(super) observation: Mutex<Observation>,
    /// Unset while the caller's body is still being read.
    pub(super) upload: OnceLock<Upload>,
}

/// How the caller's body ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Upload {
    Whole,
    Failed(CallerFault),
    /// Nobody wanted the rest.
    Abandoned,
}

impl Exchange {
    pub(super) fn begin(caller: &Arc<Caller>, head: &request::Parts) -> Arc<Self> {
        let Shared { config, telemetry, requests, .. } = &*caller.shared;
        let config = config.load_full();
        // Further streams get only half, so that a few callers cannot shut out all the others.
        let limit = config.proxy.max_requests;
        let limit = if caller.begin_request() { limit } else { limit.div_ceil(2) };
        Arc::new(Self {
            caller: caller.clone(),
            version: head.version,
            rpc: OnceLock::new(),
            permit: requests.acquire(1, limit),
            observation: Observation::begin(telemetry, &config, head).into(),
            upload: OnceLock::new(),
            config,
        })
    }

    pub(super) fn speaks(&self, protocol: Protocol, headers: &HeaderMap) {
        let deadline =
            protocol.timeout(headers).and_then(|limit| Instant::now().checked_add(limit));
        let _ = self.rpc.set((protocol, deadline));
    }

    pub(super) fn protocol(&self) -> Protocol {
        self.rpc.get().map_or(Protocol::Http, |(protocol, _)| *protocol)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.rpc.get()?.1
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.caller.shared
    }

    pub(super) fn telemetry(&self) -> &Telemetry {
        &self.shared().telemetry
    }
}

/// This also runs when the caller has gone away.
impl Drop for Exchange {
    fn drop(&mut self) {
        let Self { caller, config, observation, .. } = self;
        observation.get_mut().end(&caller.shared.telemetry, config, caller.address);
        caller.end_request();
    }
}
