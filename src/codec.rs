//! Reads facts out of a body, and turns the policy's plan into splices of that body.
//!
//! A codec makes one pass over the bytes and builds no tree. Every byte outside a splice is passed
//! on as it came.

pub mod json;

use std::ops::Range;

use compact_str::CompactString;
use smallvec::SmallVec;

/// One place where a field may be.
#[derive(Debug, Clone, PartialEq)]
pub enum Location {
    /// The keys that lead to it.
    Body(Vec<String>),
    /// Outside the body. The index is for an [`Envelope`].
    Envelope(usize),
}

/// The places of each field. The first that is present wins.
#[derive(Debug)]
pub struct Locations {
    pub variant: Vec<Location>,
    /// At least one. No other path leads through, to or into one of these.
    pub posteriors: Vec<Vec<String>>,
    pub segment: Vec<Location>,
    pub request_id: Vec<Location>,
}

/// Gives the value of a field that the request carries outside its body.
pub type Envelope<'e> = &'e dyn Fn(usize) -> Option<CompactString>;

/// Replaces a range of a body's bytes.
#[derive(Debug)]
pub struct Splice {
    pub remove: Range<usize>,
    pub insert: Vec<u8>,
}

/// In ascending order, and disjoint.
pub type Splices = SmallVec<[Splice; 1]>;
