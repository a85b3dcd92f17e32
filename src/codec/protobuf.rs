//! The codec of protobuf's wire format.

mod candidates;
mod columns;
mod encode;
mod entries;
mod inline;
mod scalar;
mod scan;
mod values;
mod wire;

pub use encode::{element, message};
pub use scalar::Scalar;
pub(super) use scan::scan;
pub(super) use wire::{WireField, put_bytes};

use super::Shape;
use super::edits::{Edits, Fill};

/// There is at least one missing action.
pub(super) fn fill<'f>(fill: &Fill<'f>, edits: &mut Edits<'f>) {
    match &fill.codec.form.shape {
        Shape::Map | Shape::List => entries::fill(fill, edits),
        Shape::Inline(_) => inline::fill(fill, edits),
        Shape::Columns(_) => columns::fill(fill, edits),
        // A route with a schema has no tensors.
        Shape::Tensors(..) | Shape::None => {}
    }
}

/// A field that `fill` creates, with its keys. `part` is the index of a column.
pub(super) fn write(fill: &Fill<'_>, part: usize, out: &mut Vec<u8>) {
    if fill.codec.form.shape.has_columns() {
        columns::write(fill, part, out)
    } else {
        entries::write(fill, out)
    }
}
