//! The data path. A request goes one way, once: read → scan → classify → record → edit → forward.

mod decision;
pub mod failure;
pub mod forward;
pub mod headers;
pub mod request_body;
mod response_body;

use std::sync::Arc;

use arc_swap::ArcSwap;

pub use failure::Failure;
pub use request_body::RequestBody;

use crate::config::Config;
use crate::lifecycle::Health;
use crate::telemetry::Telemetry;

/// What all workers share.
pub struct Shared {
    /// A request keeps the config that it started with.
    pub config: Arc<ArcSwap<Config>>,
    pub telemetry: Arc<Telemetry>,
    pub health: Arc<Health>,
}
