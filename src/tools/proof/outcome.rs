//! The result of one variant's comparison.

use serde::Serialize;
use strum::Display;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Safe,
    Changed,
    /// Treated bodies still make the guard warn.
    Noisy,
    #[default]
    Inconclusive,
}
