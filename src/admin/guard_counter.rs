//! The service's own count of its guard's warnings, which `replay` and the status page both read.

mod counter;
mod selector;

pub use counter::Counter;
pub use selector::Selector;
