//! Oracles: checks that must hold for any input. Property tests and fuzz targets share them.

pub mod fields;
pub mod http1;
pub mod json_skip;
pub mod manifests;
pub mod metrics_page;
pub mod openapi;
pub mod protobuf;
pub mod redaction;
pub mod shapes;
pub mod traffic;
