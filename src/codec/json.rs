//! The JSON codec. With a schema it reads ProtoJSON.

mod scanner;
mod skip;
mod values;
mod writer;

pub use scanner::{BOM, scan};
#[cfg(feature = "fuzzing")]
pub use skip::oracle::check as check_skip;
pub use writer::{fill, list_entry, map_entry, remove_members, write};
