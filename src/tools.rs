//! What the commands do that never runs in the sidecar.

pub mod demo;
mod fetch;
pub mod inject;
pub mod kubectl;
pub mod openapi;
pub mod proof;
pub mod recording;
pub mod replay;
pub mod status;
pub mod suggest;
pub mod traffic;
pub mod yaml;
