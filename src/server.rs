//! The callers' side: accepting connections, and serving them on worker threads.

mod accept;
pub mod caller;
mod connection;
pub mod tunnel;
mod worker;

pub use accept::{bind, connections_that_fit};
pub use worker::Workers;
