//! Reads the status documents of pods, and merges them into one story.

mod fleet;
mod sources;

pub use fleet::{Fleet, Merged};
pub use sources::{Document, Effects, Ended, PodStatus, of_pod, of_source};
