//! Samples of live requests, for `sordino record`: how they are copied, redacted and written.
//!
//! Nothing here runs, and nothing is kept, unless someone is recording.

mod common_paths;
mod format;
pub mod redact;
mod tap;

pub use common_paths::CommonPaths;
pub use format::{Message, Names, Order, Record, Summary};
pub use tap::{Copying, Recorder, Sample, Tap};
