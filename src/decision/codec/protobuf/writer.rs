//! Writes each shape's priors into a protobuf message.

use prost::encoding::encode_key;

use crate::decision::codec::fill::{Fill, NewFields};
use crate::decision::codec::findings::Found;
use crate::decision::codec::shape::Shape;
use crate::decision::codec::splices::Splicer;
use crate::decision::codec::wire::put_bytes;

/// Fills what the body has a place for, and lists the fields that it has to gain.
pub fn fill<'f>(fill: &Fill<'f>, splicer: &mut Splicer<'_>, new_fields: &mut NewFields<'f>) {
    match &fill.spec.form.shape {
        Shape::Map | Shape::List => match fill.findings.at_end(fill.target.path) {
            Found::Posteriors(_, behind_the_last) => {
                let mut entries = Vec::with_capacity(fill.size + 32);
                write_entries(fill, &mut entries);
                splicer.replace(behind_the_last.clone(), entries);
            }
            _ => new_fields.push(fill.new_field(fill.target.path, 0)),
        },
        Shape::Inline(_) => {
            let Found::Inline(items) = fill.findings.at_end(fill.target.path) else { return };
            for stateless in &items.stateless {
                let parts = &fill.spec.priors.of(stateless.action).parts;
                let fields = parts.iter().flat_map(|part| &part.protobuf).copied().collect();
                splicer.replace(stateless.item.tail.clone(), fields);
            }
        }
        Shape::Columns(_) => {
            for (index, path) in fill.spec.keys.columns.iter().enumerate() {
                new_fields.push(fill.new_field(path, index));
            }
        }
        // A route with a schema has no tensors.
        Shape::Tensors(..) | Shape::None => {}
    }
}

/// Writes a new field with its keys: all the entries, or one column.
pub fn write(fill: &Fill<'_>, column: usize, out: &mut Vec<u8>) {
    if fill.spec.form.shape.has_columns() {
        write_column(fill, column, out)
    } else {
        write_entries(fill, out)
    }
}

fn write_entries(fill: &Fill<'_>, out: &mut Vec<u8>) {
    let path = fill.target.path;
    let field = fill.findings.tree()[path[path.len() - 1]].wire.expect("the route has a schema");
    let (key, _) = fill.spec.form.naming.wire.as_ref().expect("the route has a schema");
    let mut tag = Vec::new();
    if !fill.target.lacking.is_empty() {
        encode_key(key.number, key.wire_type, &mut tag);
    }
    for (prior, name) in fill.priors() {
        match name {
            None => put_bytes(field, &[&prior.named.protobuf], out),
            // A name that the candidate leaves out is left out here too.
            Some([]) => put_bytes(field, &[&prior.parts[0].protobuf], out),
            Some(name) => put_bytes(field, &[&tag, name, &prior.parts[0].protobuf], out),
        }
    }
}

/// Every parser takes packed numbers, whatever the schema says.
fn write_column(fill: &Fill<'_>, index: usize, out: &mut Vec<u8>) {
    let field = fill.spec.form.shape.keys()[index].wire.expect("the route has a schema");
    let numbers: Vec<_> =
        fill.priors().map(|(prior, _)| &prior.parts[index].protobuf[..]).collect();
    put_bytes(field, &numbers, out);
}
