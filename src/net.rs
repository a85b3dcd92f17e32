//! What both sides of the proxy need: sockets, time-outs, permits and the memory limit.

mod listen;
mod memory;
mod permit;
mod socket;
mod stall;
mod throttle;
mod turn;

pub use listen::{ACCEPT_BACKOFF, BACKLOG, bind};
pub use memory::{Heap, Memory, Need, SMALL_BYTES};
pub use permit::{Permit, Permits};
pub use socket::Socket;
pub use stall::Stall;
pub use throttle::{Backlog, Throttle, poll_read_within};
pub use turn::{begin_turn, wait_to_write};

/// What one HTTP/2 stream may have in flight towards sordino.
pub const STREAM_WINDOW: u32 = 256 << 10;
/// The streams that one HTTP/2 caller may have open.
pub const MAX_STREAMS: u32 = 256;
/// Room for every stream's window, so that a paused stream holds up no other on its connection.
pub const CONNECTION_WINDOW: u32 = STREAM_WINDOW * (MAX_STREAMS + 1);
/// What one HTTP/2 stream may have waiting for the socket.
pub const STREAM_SEND_BYTES: usize = 64 << 10;
