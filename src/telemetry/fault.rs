//! Failures that an operator has to know of. Each is counted exactly and logged at a limited rate.

use std::time::SystemTime;

use parking_lot::Mutex;
use strum::{EnumCount, IntoStaticStr, VariantArray};

use super::log::Tally;
use crate::config::settings;

/// The variant's name is the `reason` in logs and metrics.
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    /// No connection to the service could be made.
    Connect,
    /// The service did not answer in time.
    Timeout,
    /// The service closed or reset the connection without answering.
    Closed,
    /// The service's answer was not HTTP, or was past a limit.
    Protocol,
    /// The service's response broke off after its head.
    Body,
    Export,
    /// The collector took the spans, and said something about them.
    ExportWarning,
    Accept,
    ConnectionLimit,
    RequestLimit,
    MemoryLimit,
    DescriptorLimit,
    /// A connection was reset, because memory was short and it held most.
    Backlog,
    /// h2 reset a caller's stream.
    Malformed,
    Panic,
    /// A caller was refused, because the service would have taken it for one inside.
    Outsider,
    /// A caller that is not trusted sent forwarding headers.
    UntrustedHeaders,
}

impl Fault {
    pub const UPSTREAM: [Self; 5] =
        [Self::Connect, Self::Timeout, Self::Closed, Self::Protocol, Self::Body];
    pub const OVERLOAD: [Self; 3] = [Self::RequestLimit, Self::MemoryLimit, Self::DescriptorLimit];

    /// The `event` of its log line.
    pub fn event(self) -> &'static str {
        match self {
            Self::Export => "export_error",
            Self::ExportWarning => "export_warning",
            Self::Accept => "accept_error",
            Self::ConnectionLimit => "connection_limit",
            Self::RequestLimit | Self::MemoryLimit | Self::DescriptorLimit => "overloaded",
            Self::Backlog => "connection_reset",
            Self::Malformed => "stream_reset",
            Self::Panic => "panic",
            Self::Outsider => "outsider_refused",
            Self::UntrustedHeaders => "forwarding_headers_dropped",
            _ => "upstream_error",
        }
    }
}

pub struct Faults {
    tallies: [Tally; Fault::COUNT],
    /// The time and the text of the latest one of each kind that was logged.
    latest: Mutex<[Option<(SystemTime, String)>; Fault::COUNT]>,
}

impl Faults {
    pub fn new(log: &settings::Log) -> Self {
        Self { tallies: std::array::from_fn(|_| Tally::new(log)), latest: Mutex::default() }
    }

    pub fn of(&self, fault: Fault) -> &Tally {
        &self.tallies[fault as usize]
    }

    pub fn total(&self, kinds: &[Fault]) -> u64 {
        kinds.iter().map(|&fault| self.of(fault).total.get()).sum()
    }

    pub fn set_latest(&self, fault: Fault, error: String) {
        self.latest.lock()[fault as usize] = Some((SystemTime::now(), error));
    }

    /// The time and text of the latest logged fault among `kinds`.
    pub fn latest(&self, kinds: &[Fault]) -> Option<(SystemTime, String)> {
        let latest = self.latest.lock();
        kinds.iter().filter_map(|&fault| latest[fault as usize].clone()).max()
    }
}
