//! The codec of protobuf's wire format.
//!
//! A fill puts its entries behind the last one, and creates the parents that are lacking. Three
//! cases are `malformed`, and so are never edited:
//!
//! - Another member of a `oneof` on the way to the posteriors is set, and a fill would replace it.
//! - A parent that a fill would create has a proto2 `required` field, and so would not be valid.
//! - An action has a number that its closed enum lacks. Parsers disagree on what that means.

mod encode;
mod scanner;
mod values;
mod writer;

pub use encode::{element, message};
pub use scanner::scan;
pub use writer::{fill, write};
