//! What both sides of the proxy need: sockets, time-outs, permits and the memory limit.

pub mod frames;
mod memory;
mod outflow;
mod permit;
mod port;
mod socket;
mod stall;
pub mod stream;
mod throttle;
mod timer;
mod tuning;
mod turn;

pub use memory::{Account, Charge, Heap, Memory, Pressure, SMALL_BYTES};
pub use outflow::Outflow;
pub use permit::{Permit, Permits};
pub use port::{ACCEPT_BACKOFF, BACKLOG, Port};
pub use socket::Socket;
pub use stall::Stall;
pub use throttle::{Backlog, Throttle, poll_read_within};
pub use timer::KernelTimer;
pub use tuning::{Buffers, probe_when_idle, reset_on_close};
pub use turn::{begin_turn, wait_to_write};

/// What one HTTP/2 stream may have in flight from a caller, and from the service, which is near.
pub const CALLER_STREAM_WINDOW: u32 = 256 << 10;
pub const SERVICE_STREAM_WINDOW: u32 = 64 << 10;
/// More than memory has room for, so that paused streams never hold up another on their connection.
/// h2 derives its allowance of small frames from this too, so ordinary clients never use that up.
pub const CONNECTION_WINDOW: u32 = 1 << 30;
/// What one HTTP/2 stream may have waiting for the socket before it is given more.
pub const STREAM_SEND_BYTES: usize = 32 << 10;
