//! The JSON codec. With a schema it reads ProtoJSON.

mod scanner;
pub mod skip;
mod values;
mod writer;

pub use scanner::{BOM, scan};
pub use writer::{fill, list_entry, map_entry, remove_members, write};
