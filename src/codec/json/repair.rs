//! Turns a plan into splices of JSON text.

use std::ops::Range;

use serde_json::{Map, Value};

use super::Shape;
use super::scan::{Found, Scan};
use crate::codec::Splice;
use crate::policy::Name;

/// The text of one action's entry. For a list, the prior is an object.
pub(super) fn entry(shape: &Shape, action: &Name, prior: &Value) -> String {
    match shape {
        Shape::Map => format!("{}:{prior}", Value::from(action.to_string())),
        Shape::List { action_key, .. } => {
            let mut entry = Map::from_iter([(action_key.clone(), serde_json::json!(action))]);
            entry.extend(prior.as_object().cloned().unwrap_or_default());
            Value::Object(entry).to_string()
        }
    }
}

/// Removes every copy of the posteriors member.
pub(super) fn strip(scan: &Scan<'_>) -> impl Iterator<Item = Splice> {
    scan.copies.iter().map(|copy| Splice { remove: copy.clone(), insert: Vec::new() })
}

/// The entries that `fill` adds to one request.
pub(super) struct Filling<'f> {
    pub(super) shape: &'f Shape,
    /// The text of each action's entry, by the action's index.
    pub(super) entries: &'f [String],
    pub(super) missing: &'f [usize],
}

impl Filling<'_> {
    /// Room for the entries, and for a usual path to them.
    fn buffer(&self) -> Vec<u8> {
        let lengths = self.missing.iter().map(|&action| self.entries[action].len() + 1);
        Vec::with_capacity(lengths.sum::<usize>() + 32)
    }

    /// Writes each entry with a comma before it.
    fn write_entries(&self, text: &mut Vec<u8>) {
        for &action in self.missing {
            text.push(b',');
            text.extend_from_slice(self.entries[action].as_bytes());
        }
    }

    /// Writes a whole map or list. Its opening bracket takes the place of the first comma.
    fn write_value(&self, text: &mut Vec<u8>) {
        let [open, close] = if matches!(self.shape, Shape::Map) { *b"{}" } else { *b"[]" };
        let start = text.len();
        self.write_entries(text);
        text[start] = open;
        text.push(close);
    }
}

/// Replaces an empty value at `place`, or adds to the entries that end there.
pub(super) fn complete(place: Range<usize>, filling: &Filling<'_>) -> Splice {
    let mut insert = filling.buffer();
    match place.is_empty() {
        true => filling.write_entries(&mut insert),
        false => filling.write_value(&mut insert),
    }
    Splice { remove: place, insert }
}

/// Creates the posteriors member, and the parents that it lacks, in the deepest one that exists.
pub(super) fn create(scan: &Scan<'_>, filling: &Filling<'_>) -> Splice {
    let path = &scan.fields.fill_path;
    let existing = path.iter().take_while(|&&node| !matches!(scan.found[node], Found::Nothing));
    let (parents, new) = path.split_at(existing.count());

    let mut insert = filling.buffer();
    let (remove, mut unclosed) = match parents.last().map(|&node| &scan.found[node]) {
        Some(&Found::Object { tail, empty }) => {
            if !empty {
                insert.push(b',');
            }
            (tail..tail, 0)
        }
        Some(Found::Null(null)) => {
            insert.push(b'{');
            (null.clone(), 1)
        }
        _ => unreachable!("posteriors under any other parent are malformed, not absent"),
    };
    for (depth, &node) in new.iter().enumerate() {
        if depth > 0 {
            insert.push(b'{');
            unclosed += 1;
        }
        insert.extend_from_slice(scan.fields.nodes[node].label.as_bytes());
    }
    filling.write_value(&mut insert);
    insert.resize(insert.len() + unclosed, b'}');
    Splice { remove, insert }
}
