//! Reads the status documents of pods, and merges their problems.

mod fleet;
mod sources;

pub use fleet::{Fleet, Merged};
pub use sources::{Document, Effects, Ended, PodStatus, of_pod, of_source};
