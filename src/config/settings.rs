//! The validated settings of each part of the program. No part reads the file itself.

use std::net::IpAddr;
use std::time::Duration;

use http::Uri;
use ipnet::IpNet;

use super::file::{self, File, LogFormat, LogLevel, Mode, UpstreamProtocol};
use super::problem::Problems;
use super::{Listen, Target};

/// What `limits.max_connections` and the memory for them are by default.
const USUAL_CONNECTIONS: usize = 4096;
const USUAL_CONNECTIONS_BYTES: usize = 144 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HeadLimits {
    pub bytes: usize,
    pub lines: usize,
}

impl HeadLimits {
    fn of(limits: &file::Limits) -> Self {
        Self { bytes: limits.max_header_bytes.0, lines: limits.max_headers }
    }

    /// As HTTP/2's settings take it. Every size that the config allows fits.
    pub fn bytes_u32(self) -> u32 {
        u32::try_from(self.bytes).unwrap_or(u32::MAX)
    }
}

/// The callers' side.
#[derive(Debug, Clone, Copy)]
pub struct Server {
    pub listen: Listen,
    pub workers: usize,
    pub max_connections: usize,
    pub max_streams: u32,
    pub max_memory_bytes: usize,
    pub head: HeadLimits,
    pub idle_timeout: Duration,
    pub caller_timeout: Duration,
    pub stream_timeout: Duration,
}

impl Server {
    pub fn of(file: &File, problems: &mut Problems) -> Option<Self> {
        let limits = &file.limits;
        // A config that raises the other limits gets the memory for them.
        let connections = limits.max_connections.max(USUAL_CONNECTIONS);
        let enough = USUAL_CONNECTIONS_BYTES / USUAL_CONNECTIONS * connections
            + (limits.max_buffered_bytes.0 / 2 * 3).max(48 << 20);
        let max_memory_bytes = match limits.max_memory_bytes {
            Some(size) => size.0,
            None => enough,
        };
        if max_memory_bytes < 8 << 20 {
            problems.add(&["limits", "max_memory_bytes"], "must be at least 8MiB");
        }
        Some(Self {
            listen: problems.take(&["listen"], file.listen.parse())?,
            workers: file.workers,
            max_connections: limits.max_connections,
            max_streams: limits.max_streams,
            max_memory_bytes,
            head: HeadLimits::of(limits),
            idle_timeout: limits.idle_timeout.0,
            caller_timeout: limits.caller_timeout.0,
            stream_timeout: limits.stream_timeout.0,
        })
    }
}

/// The request path.
#[derive(Debug)]
pub struct Proxy {
    /// This pod's mode. With `enforce_share`, it may be `observe` although the file's is not.
    pub mode: Mode,
    pub safeguard: file::Safeguard,
    pub max_requests: usize,
    pub max_body_bytes: usize,
    pub max_buffered_bytes: usize,
    pub caller_timeout: Duration,
    pub stream_timeout: Duration,
    pub upstream_timeout: Duration,
    /// The peers whose forwarding headers are believed. Absent while `forwarded.trusted` is unset.
    pub trusted: Option<Vec<IpNet>>,
    pub outsiders: file::Outsiders,
}

impl Proxy {
    pub fn of(file: &File, pod: &str, problems: &mut Problems) -> Self {
        let limits = &file.limits;
        if limits.max_buffered_bytes.0 < limits.max_body_bytes.0 {
            let advice = "must be at least limits.max_body_bytes";
            problems.add(&["limits", "max_buffered_bytes"], advice);
        }
        let trusted = file.forwarded.trusted.as_ref();
        Self {
            mode: if rank(pod) < file.enforce_share { file.mode } else { Mode::Observe },
            safeguard: file.safeguard,
            max_requests: (limits.max_requests)
                .unwrap_or(2 * limits.max_connections.max(USUAL_CONNECTIONS)),
            max_body_bytes: limits.max_body_bytes.0,
            max_buffered_bytes: limits.max_buffered_bytes.0,
            caller_timeout: limits.caller_timeout.0,
            stream_timeout: limits.stream_timeout.0,
            upstream_timeout: file.upstream_timeout().0,
            outsiders: file.outsiders,
            trusted: trusted.map(|list| networks(list, &["forwarded", "trusted"], problems)),
        }
    }
}

fn networks(list: &[String], key: &[&str], problems: &mut Problems) -> Vec<IpNet> {
    let network = |text: &String| {
        let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let advice = "is not an address or a network such as 10.0.0.0/8 or fd00::/8";
        parsed.map_err(|_| problems.add_another(key, format!("`{text}` {advice}"))).ok()
    };
    list.iter().filter_map(network).collect()
}

/// Maps a pod's name to a number from 0 up to 1, to compare with `enforce_share`. The mapping must
/// never change, or an upgrade would move enforcement to other pods.
fn rank(pod: &str) -> f64 {
    let digest = ring::digest::digest(&ring::digest::SHA256, pod.as_bytes());
    let first = digest.as_ref().first_chunk().expect("a digest has 32 bytes");
    f64::from(u32::from_be_bytes(*first)) / 2_f64.powi(32)
}

/// The service's side. A connection is reused only under the settings that it was opened with.
#[derive(Debug, Clone, PartialEq)]
pub struct Upstream {
    /// As the config has it, for messages.
    pub url: String,
    pub target: Target,
    pub protocol: UpstreamProtocol,
    pub connect_timeout: Duration,
    /// How long the service may not read.
    pub write_timeout: Duration,
    /// Absent if it is learned from the service.
    pub idle_timeout: Option<Duration>,
    /// Where a service on loopback is dialled from. Absent if that depends on the caller.
    pub source: Option<IpAddr>,
    pub share_connections: bool,
    pub head: HeadLimits,
}

impl Upstream {
    pub fn of(file: &File, problems: &mut Problems) -> Option<Self> {
        let upstream = &file.upstream;
        let source = problems.take(&["upstream", "source"], source(&upstream.source));
        Some(Self {
            url: upstream.url.clone(),
            target: problems.take(&["upstream", "url"], upstream.url.parse())?,
            protocol: upstream.protocol,
            connect_timeout: upstream.connect_timeout.0,
            write_timeout: file.upstream_timeout().0,
            idle_timeout: upstream.idle_timeout.0.map(|delay| delay.0),
            source: source?,
            share_connections: upstream.share_connections,
            head: HeadLimits::of(&file.limits),
        })
    }

    /// The same settings for the server at another URL, and the URL's path if it has one.
    pub fn at(&self, url: &str) -> Result<(Self, Option<String>), String> {
        let mut path = None;
        let target = match url.parse::<Uri>() {
            Ok(uri) if !url.starts_with("unix:") => {
                if uri.path() != "/" {
                    path = uri.path_and_query().map(ToString::to_string);
                }
                Target::of_url(&uri)?
            }
            _ => url.parse()?,
        };
        Ok((Self { url: url.into(), target, ..self.clone() }, path))
    }
}

fn source(text: &str) -> Result<Option<IpAddr>, String> {
    match text.parse::<IpAddr>() {
        Ok(address) if !address.is_unspecified() && !address.is_multicast() => {
            Ok(Some(address.to_canonical()))
        }
        _ if text == "auto" => Ok(None),
        _ => Err(format!("`{text}` is not `auto` or an address of this host, such as 127.0.0.6")),
    }
}

#[derive(Debug)]
pub struct Admin {
    pub listen: Listen,
    pub stall_timeout: Duration,
    /// Who may read the status page, beside localhost.
    pub status_from: Vec<IpNet>,
}

impl Admin {
    pub fn of(admin: &file::Admin, problems: &mut Problems) -> Option<Self> {
        let status_from = networks(&admin.status_from, &["admin", "status_from"], problems);
        let listen = problems.take(&["admin", "listen"], admin.listen.parse())?;
        Some(Self { listen, stall_timeout: admin.stall_timeout.0, status_from })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Shutdown {
    pub delay: Duration,
    pub timeout: Duration,
}

impl From<&file::Shutdown> for Shutdown {
    fn from(shutdown: &file::Shutdown) -> Self {
        Self { delay: shutdown.delay.0, timeout: shutdown.timeout.0 }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Log {
    pub level: LogLevel,
    pub format: LogFormat,
    pub burst: u32,
    pub interval: Duration,
    pub summary_interval: Duration,
}

impl From<&file::Log> for Log {
    fn from(log: &file::Log) -> Self {
        let file::Log { level, format, burst, interval, summary_interval } = *log;
        Self { level, format, burst, interval: interval.0, summary_interval: summary_interval.0 }
    }
}

/// The caps on labels need no more checking than their shape has had.
pub use file::Metrics;
