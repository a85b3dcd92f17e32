//! Sockets, time-outs and permits.

mod permit;
pub mod socket;
pub mod stall;

pub use permit::Share;
