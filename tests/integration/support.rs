//! Starts the binary and its peers on free loopback ports.

mod collector;
mod frames;
mod http2;
mod process;
mod strict;
mod upstream;
mod wire;

use std::time::{Duration, Instant};

pub use collector::{Collector, Reply, attribute, hex};
pub use frames::{GoingAway, RawCaller};
pub use http2::{Called, Http2Client, Http2Server, RUNTIME, StreamBody, grpc_request, stream_body};
pub use process::{Ran, Sordino, accounted, cli, cli_with, config, events, file, merged};
pub use strict::{REFUSAL, answer, is_filled, strict};
pub use upstream::{OK, Upstream, unused_address};
pub use wire::{Message, Wire, gunzip, gzip, post, post_to};

/// How long a test waits for what should happen. It never decides a passing test.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub const PATH: &str = "/v1/decide";
pub const GET: &str = "GET / HTTP/1.1\r\nhost: test\r\n\r\n";
pub const FIXED: &str = r#"{"policy_variant":"fixed_v1"}"#;
pub const FILLED: &str = concat!(
    r#"{"policy_variant":"fixed_v1","posteriors":{"no_ad":{"alpha":1,"beta":1},"#,
    r#""pod_1":{"alpha":1,"beta":1},"pod_2":{"alpha":1,"beta":1},"pod_3":{"alpha":1,"beta":1}}}"#
);
/// A learned caller that has lost its state.
pub const LOST: &str = r#"{"policy_variant":"thompson_v1","segment_id":"de","request_id":"r-17"}"#;
pub const PARTIAL: &str = r#"{"policy_variant":"thompson_v1","posteriors":{"no_ad":{}}}"#;

/// A fixed variant's request of exactly `size` bytes.
pub fn padded(size: usize) -> String {
    format!(r#"{{"policy_variant":"fixed_v1","pad":"{}"}}"#, "x".repeat(size - 38))
}

pub fn refuses(address: std::net::SocketAddr) -> bool {
    let refusal = std::net::TcpStream::connect(address).err();
    refusal.is_some_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
}

/// Waits until `probe` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
