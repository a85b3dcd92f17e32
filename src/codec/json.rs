//! The JSON codec. With a schema it reads ProtoJSON.

mod repair;
mod scan;

pub use repair::entry;
pub(super) use repair::fill;
pub(super) use scan::scan;
