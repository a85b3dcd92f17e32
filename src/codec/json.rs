//! The JSON codec. With a schema it reads ProtoJSON.

mod candidates;
mod columns;
mod inline;
mod list;
mod map;
mod scan;
mod skip;
mod tensors;
mod values;

pub use list::entry as list_entry;
pub use map::entry as map_entry;
pub(super) use scan::scan;
#[cfg(feature = "fuzzing")]
pub use skip::oracle::check as check_skip;

use super::Shape;
use super::edits::{Content, Edits, Fill, Member};
use super::findings::Found;

/// UTF-8's byte order mark, which may come before any JSON that sordino reads.
pub const BOM: &[u8] = b"\xEF\xBB\xBF";

/// There is at least one missing action.
pub(super) fn fill<'f>(fill: &Fill<'f>, edits: &mut Edits<'f>) {
    match &fill.codec.form.shape {
        Shape::Map | Shape::List => fill_entries(fill, edits),
        Shape::Inline(keys) => inline::fill(fill, keys, edits),
        Shape::Columns(_) => columns::fill(fill, edits),
        Shape::Tensors(keys, tensor) => tensors::fill(fill, keys, tensor, edits),
        Shape::None => {}
    }
}

/// The value of a field that `fill` creates. `part` is the index of a column.
pub(super) fn write(fill: &Fill<'_>, part: usize, out: &mut Vec<u8>) {
    if fill.codec.form.shape.has_columns() {
        return columns::write(fill, part, out);
    }
    let start = out.len();
    write_entries(fill, out);
    let [open, close] = if matches!(fill.codec.form.shape, Shape::List) { *b"[]" } else { *b"{}" };
    out[start] = open;
    out.push(close);
}

fn fill_entries<'f>(fill: &Fill<'f>, edits: &mut Edits<'f>) {
    let path = fill.target.path;
    let Found::Posteriors(_, site) = fill.findings.at_end(path) else {
        return edits.members.push(Member { path, content: Content::Filled(0) });
    };
    let mut insert = Vec::with_capacity(fill.size + 2);
    if site.range.is_empty() {
        write_entries(fill, &mut insert)
    } else {
        write(fill, 0, &mut insert)
    }
    edits.replace(site.clone(), insert);
}

/// Each has a comma before it.
fn write_entries(fill: &Fill<'_>, out: &mut Vec<u8>) {
    for (prior, name) in fill.priors() {
        out.push(b',');
        match (name, &fill.codec.form.shape) {
            (None, _) => out.extend_from_slice(prior.named.json.as_bytes()),
            (Some(name), Shape::List) => list::write_entry(fill.codec, name, prior, out),
            (Some(name), _) => map::write_entry(fill.codec, name, prior, out),
        }
    }
}
