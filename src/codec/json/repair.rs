//! Writes `fill`'s entries as JSON text.

use serde_json::{Map, Value};

use crate::codec::findings::{Findings, Found, Target};
use crate::codec::{Entry, Shape, Splice};
use crate::policy::Name;

/// The text of one action's entry. For a list, the prior is an object.
pub fn entry(shape: &Shape, action: &Name, prior: &Value) -> String {
    if !shape.is_list {
        return format!("{}:{prior}", Value::from(action.to_string()));
    }
    let mut entry = Map::from_iter([(shape.action.key.clone(), serde_json::json!(action))]);
    entry.extend(prior.as_object().cloned().unwrap_or_default());
    Value::Object(entry).to_string()
}

/// There is at least one entry.
pub(in crate::codec) fn fill<'e>(
    findings: &Findings<'_>,
    target: &Target<'_>,
    shape: &Shape,
    entries: impl Iterator<Item = &'e Entry> + Clone,
) -> Splice {
    let length: usize = entries.clone().map(|entry| entry.json.len() + 1).sum();
    let mut insert = Vec::with_capacity(length + 32);
    // What comes before the entries, and what that leaves open.
    let (remove, is_new_value, unclosed) = match target {
        Target::Existing(_, site) => (site.range.clone(), !site.range.is_empty(), 0),
        Target::New { parent, path } => {
            let (remove, mut unclosed) = match &findings.found[*parent] {
                Found::Object { tail, empty } => {
                    insert.extend((!empty).then_some(b','));
                    (tail.range.clone(), 0)
                }
                Found::Null(null) => {
                    insert.push(b'{');
                    (null.clone(), 1)
                }
                _ => unreachable!("posteriors under any other parent are malformed, not absent"),
            };
            for (depth, &node) in path.iter().enumerate() {
                if depth > 0 {
                    insert.push(b'{');
                    unclosed += 1;
                }
                insert.extend_from_slice(findings.tree[node].label.as_bytes());
            }
            (remove, true, unclosed)
        }
    };
    let [open, close] = if shape.is_list { *b"[]" } else { *b"{}" };
    for (index, entry) in entries.enumerate() {
        insert.push(if index == 0 && is_new_value { open } else { b',' });
        insert.extend_from_slice(entry.json.as_bytes());
    }
    insert.extend(is_new_value.then_some(close));
    insert.resize(insert.len() + unclosed, b'}');
    Splice { remove, insert }
}
