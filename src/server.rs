//! The callers' side: accepting connections, and serving them on worker threads.
//!
//! hyper speaks the protocols. Everything else about a connection is decided by one state machine,
//! in `state`: when it is parked, sent away or closed. `handle` gives that machine its events and
//! its timer, and `http1` and `http2` do what it decides. A connection never leaves its worker's
//! thread, so none of this needs a lock.

mod accept;
mod connection;
mod frame_observer;
mod handle;
mod http1;
mod http2;
mod linger;
mod port;
mod registry;
mod service;
mod socket;
mod state;
mod times;
mod worker;
mod workers;

pub use accept::descriptors_for_connections;
pub use workers::Workers;
