//! What the commands do that never runs in the sidecar.

pub mod demo;
pub mod inject;
pub mod proof;
pub mod replay;
pub mod suggest;
pub mod traffic;
