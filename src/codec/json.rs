//! The JSON codec. With a schema it reads ProtoJSON.

mod repair;
mod scan;
mod skip;
mod values;

pub use repair::entry;
pub(super) use repair::fill;
pub(super) use scan::scan;
#[cfg(feature = "fuzzing")]
pub use skip::oracle::check as check_skip;

/// UTF-8's byte order mark, which may come before any JSON that sordino reads.
pub const BOM: &[u8] = b"\xEF\xBB\xBF";
