//! Writes the edits of a JSON body: each shape's priors, and the removal of members.

use prost_reflect::{FieldDescriptor, Kind};
use serde_json::{Map, Value, json};

use crate::decision::codec::fill::{Fill, NewFields};
use crate::decision::codec::findings::Found;
use crate::decision::codec::naming::Naming;
use crate::decision::codec::shape::{Form, Prior, Shape, StateKey, Tensor};
use crate::decision::codec::splices::{Site, Splicer};
use crate::decision::policy::Name;

/// Removes members, each with one comma. A site begins at the end of the previous member, or behind
/// the opening bracket. Gives the ends of the containers that lose all their members.
pub fn remove_members(
    body: &[u8],
    members: impl Iterator<Item = Site>,
    splicer: &mut Splicer<'_>,
) -> Vec<usize> {
    let next_token = |from: usize| body.len() - body[from..].trim_ascii_start().len();
    let is_comma = |position: usize| body.get(position) == Some(&b',');
    let mut emptied = Vec::new();
    // The end of the latest removed member, if no member before it is kept.
    let mut end_of_leading = None;
    for Site { range, .. } in members {
        let mut start = next_token(range.start);
        if is_comma(start) {
            if end_of_leading != Some(range.start) {
                splicer.replace(start..range.end, Vec::new());
                continue;
            }
            start = next_token(start + 1);
        }
        // A member with nothing kept before it takes the comma behind it.
        end_of_leading = Some(range.end);
        let after = next_token(range.end);
        if is_comma(after) {
            splicer.replace(start..after + 1, Vec::new());
        } else {
            splicer.replace(start..range.end, Vec::new());
            emptied.push(range.end);
        }
    }
    emptied
}

/// Fills what the body has a place for, and lists the fields that it has to gain.
pub fn fill<'f>(fill: &Fill<'f>, splicer: &mut Splicer<'_>, new_fields: &mut NewFields<'f>) {
    match &fill.spec.form.shape {
        Shape::Map | Shape::List => fill_entries(fill, splicer, new_fields),
        Shape::Inline(keys) => fill_inline(fill, keys, splicer),
        Shape::Columns(_) => fill_columns(fill, splicer, new_fields),
        Shape::Tensors(keys, tensor) => fill_tensors(fill, keys, tensor, splicer),
        Shape::None => {}
    }
}

/// Writes the value of a new field: all the entries, or one column.
pub fn write(fill: &Fill<'_>, column: usize, out: &mut Vec<u8>) {
    let shape = &fill.spec.form.shape;
    let start = out.len();
    if shape.has_columns() {
        for (prior, _) in fill.priors() {
            out.push(b',');
            out.extend_from_slice(prior.parts[column].json.as_bytes());
        }
    } else {
        write_entries(fill, out);
    }
    // The bracket takes the place of the first comma. At least one action is missing.
    let [open, close] = if matches!(shape, Shape::Map) { *b"{}" } else { *b"[]" };
    out[start] = open;
    out.push(close);
}

fn whole_value(fill: &Fill<'_>, column: usize) -> Vec<u8> {
    let mut value = Vec::with_capacity(fill.size + 2);
    write(fill, column, &mut value);
    value
}

fn fill_entries<'f>(fill: &Fill<'f>, splicer: &mut Splicer<'_>, new_fields: &mut NewFields<'f>) {
    match fill.findings.at_end(fill.target.path) {
        Found::Posteriors(_, behind_the_last) if behind_the_last.range.is_empty() => {
            let mut entries = Vec::with_capacity(fill.size);
            write_entries(fill, &mut entries);
            splicer.replace(behind_the_last.clone(), entries);
        }
        Found::Posteriors(_, empty) => splicer.replace(empty.clone(), whole_value(fill, 0)),
        _ => new_fields.push(fill.new_field(fill.target.path, 0)),
    }
}

/// Each has a comma before it.
fn write_entries(fill: &Fill<'_>, out: &mut Vec<u8>) {
    let form = &fill.spec.form;
    for (prior, name) in fill.priors() {
        out.push(b',');
        match (name, &form.shape) {
            (None, _) => out.extend_from_slice(prior.named.json.as_bytes()),
            (Some(name), Shape::List) => write_list_entry(form, name, prior, out),
            (Some(name), _) => write_map_entry(form, name, prior, out),
        }
    }
}

/// `name` is a candidate's, as the caller wrote it.
fn write_map_entry(form: &Form, name: &[u8], prior: &Prior, out: &mut Vec<u8>) {
    let naming = form.candidates.as_ref().expect("only a candidate brings its name");
    if name.starts_with(b"\"") && !naming.names.is_numeric() {
        out.extend_from_slice(name);
    } else {
        // A key is a string, and ProtoJSON takes only plain digits for an integer there.
        let text = serde_json::from_slice(name).unwrap_or_else(|_| String::from_utf8_lossy(name));
        let given = match &*text {
            "" => None,
            "-0" => Some("0"),
            text => Some(text),
        };
        let key = Value::from(naming.meant(given).unwrap_or_default());
        out.extend_from_slice(key.to_string().as_bytes());
    }
    out.extend_from_slice(prior.parts[0].json.as_bytes());
}

/// `name` is a candidate's, as the caller wrote it. One that is left out is left out here too.
fn write_list_entry(form: &Form, name: &[u8], prior: &Prior, out: &mut Vec<u8>) {
    let behind_the_brace = &prior.parts[0].json.as_bytes()[1..];
    out.push(b'{');
    if !name.is_empty() {
        out.extend_from_slice(form.naming.label.as_bytes());
        out.extend_from_slice(name);
        if behind_the_brace != b"}" {
            out.push(b',');
        }
    }
    out.extend_from_slice(behind_the_brace);
}

fn fill_inline(fill: &Fill<'_>, keys: &[StateKey], splicer: &mut Splicer<'_>) {
    let Found::Inline(items) = fill.findings.at_end(fill.target.path) else { return };
    for stateless in &items.stateless {
        let values = &fill.spec.priors.of(stateless.action).parts;
        let mut members = Vec::new();
        for (index, (key, value)) in keys.iter().zip(values).enumerate() {
            if let Some(key) = stateless.nulls.iter().find(|key| key.index == index) {
                splicer.replace(key.null.clone(), value.json.clone().into());
                continue;
            }
            members.reserve(fill.size / fill.missing.len() + 32);
            if !stateless.item.is_empty || !members.is_empty() {
                members.push(b',');
            }
            for text in [&key.label, ":", &value.json] {
                members.extend_from_slice(text.as_bytes());
            }
        }
        if !members.is_empty() {
            splicer.replace(stateless.item.tail.clone(), members);
        }
    }
}

fn fill_columns<'f>(fill: &Fill<'f>, splicer: &mut Splicer<'_>, new_fields: &mut NewFields<'f>) {
    for (index, path) in fill.spec.keys.columns.iter().enumerate() {
        match fill.findings.at_end(path) {
            Found::Column(empty) => splicer.replace(empty.value.clone(), whole_value(fill, index)),
            _ => new_fields.push(fill.new_field(path, index)),
        }
    }
}

/// An empty tensor keeps all but its data and its shape.
fn fill_tensors(fill: &Fill<'_>, keys: &[StateKey], tensor: &Tensor, splicer: &mut Splicer<'_>) {
    let paths = &fill.spec.keys.columns;
    let Found::Object(inputs) = fill.findings.found(paths[0][1]) else { return };
    let sizes = tensor.shape_for(fill.rows, fill.missing.len() / fill.rows);
    let shape = Value::from(sizes).to_string();
    let datatype = &tensor.datatype;
    let mut tensors = Vec::new();
    for (index, (key, path)) in keys.iter().zip(paths).enumerate() {
        if let Found::Column(empty) = fill.findings.at_end(path) {
            splicer.replace(empty.value.clone(), whole_value(fill, index));
            if let Some(dimensions) = &empty.dimensions {
                splicer.replace(dimensions.clone(), shape.clone().into());
            }
            continue;
        }
        if !inputs.is_empty || !tensors.is_empty() {
            tensors.push(b',');
        }
        let head =
            format!(r#"{{"name":{},"shape":{shape},"datatype":"{datatype}","data":"#, key.label);
        tensors.extend_from_slice(head.as_bytes());
        write(fill, index, &mut tensors);
        tensors.push(b'}');
    }
    if !tensors.is_empty() {
        splicer.replace(inputs.tail.clone(), tensors);
    }
}

/// The text of an action's entry in a map, or without an action, of what follows the key.
pub fn map_entry(action: Option<&Name>, prior: &Value) -> String {
    match action {
        Some(action) => format!("{}:{prior}", Value::from(action.to_string())),
        None => format!(":{prior}"),
    }
}

/// The text of an action's entry in a list, or of one that names none. The prior is an object.
pub fn list_entry(naming: &Naming, action: Option<&Name>, prior: &Value) -> String {
    use Kind::{Fixed64, Int64, Sfixed64, Sint64, Uint64};
    let mut entry = Map::new();
    if let Some(action) = action {
        // ProtoJSON writes 64-bit integers as strings.
        let name = match naming.action.field.as_ref().map(FieldDescriptor::kind) {
            Some(Kind::String | Int64 | Uint64 | Sint64 | Fixed64 | Sfixed64) => {
                action.to_string().into()
            }
            _ => json!(action),
        };
        entry.insert(naming.action.key.clone(), name);
    }
    entry.extend(prior.as_object().cloned().unwrap_or_default());
    Value::Object(entry).to_string()
}
