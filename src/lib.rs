//! A sidecar proxy that stops a decision service's needless warnings, and reports real anomalies.
//!
//! sordino is used as a program: the README and `docs/` describe it. The hidden modules are
//! public for the benchmarks and the fuzzers alone. Modules are listed from the top layer down, and
//! import only downwards.

pub mod cli;

mod tools;

mod app;

mod admin;

mod server;

mod proxy;

mod guard;

mod upstream;

mod record;

mod health;

mod telemetry;

mod safeguard;

#[doc(hidden)]
pub mod config;

#[doc(hidden)]
pub mod route;

mod protocol;

mod codec;

#[doc(hidden)]
pub mod policy;

mod lifecycle;

mod net;

mod statistics;

mod numbers;

/// What the fuzz targets call.
#[cfg(feature = "fuzzing")]
pub mod fuzz {
    pub use crate::codec::check_answer as answer;
    pub use crate::codec::json::check_skip as json_skip;
    pub use crate::net::frames::check as http2_frames;
    pub use crate::protocol::envelopes::check as envelopes;
    pub use crate::protocol::grpc::parse_timeout as grpc_timeout;
    pub use crate::record::redact::oracle::check as redact;
    pub use crate::route::oracle::check as protobuf;
    pub use crate::route::oracle::fields::{
        check_json as json_fields, check_protobuf as protobuf_fields,
    };
    pub use crate::route::oracle::shapes::{
        check_json as json_shapes, check_protobuf as protobuf_shapes,
    };
    pub use crate::telemetry::check_trace_headers as trace_headers;
    pub use crate::tools::inject::oracle::check as manifests;
    pub use crate::tools::openapi::oracle::check as openapi;
    pub use crate::tools::traffic::oracle::check as traffic;
    pub use crate::upstream::http1::oracle::check as http1;
}
