//! The codec of protobuf's wire format.

mod encode;
mod scanner;
mod values;
mod writer;

pub use encode::{element, message};
pub use scanner::scan;
pub use writer::{fill, write};
