//! A sidecar proxy that stops a decision service's needless warnings, and reports real anomalies.
//!
//! sordino is used as a program: the README and `docs/` describe it. The hidden modules are
//! public for the benchmarks and the fuzzers alone. Modules are listed from the top layer down, and
//! import only downwards.

#[cfg(any(test, feature = "fuzzing"))]
mod testing;

pub mod cli;

mod tools;

mod app;

mod admin;

mod server;

mod proxy;

mod upstream;

mod record;

mod health;

mod telemetry;

mod safeguard;

#[doc(hidden)]
pub mod config;

#[doc(hidden)]
pub mod decision;

mod lifecycle;

mod net;

mod statistics;

mod numbers;

/// What the fuzz targets call.
#[cfg(feature = "fuzzing")]
pub mod fuzz {
    pub use crate::decision::codec::check_answer as answer;
    pub use crate::decision::protocol::envelopes::check as envelopes;
    pub use crate::decision::protocol::grpc::parse_timeout as grpc_timeout;
    pub use crate::net::frames::check as http2_frames;
    pub use crate::telemetry::check_trace_headers as trace_headers;
    pub use crate::testing::fields::{
        check_json as json_fields, check_protobuf as protobuf_fields,
    };
    pub use crate::testing::http1::check as http1;
    pub use crate::testing::json_skip::check as json_skip;
    pub use crate::testing::manifests::check as manifests;
    pub use crate::testing::metrics_page::check as metrics_page;
    pub use crate::testing::openapi::check as openapi;
    pub use crate::testing::protobuf::check as protobuf;
    pub use crate::testing::redaction::check as redact;
    pub use crate::testing::shapes::{
        check_json as json_shapes, check_protobuf as protobuf_shapes,
    };
    pub use crate::testing::traffic::check as traffic;
}
