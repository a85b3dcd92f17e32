//! The callers' side: accepting connections, and serving them on worker threads.

mod accept;
mod callers;
mod connection;
mod events;
mod gate;
mod http1;
mod http2;
mod link;
mod port;
mod service;
mod socket;
mod tunnel;
mod wiretap;
mod worker;

pub use accept::descriptors_for_connections;
pub use worker::Workers;
