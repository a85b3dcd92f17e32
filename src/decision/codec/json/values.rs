//! Reads the values inside one entry, as the scan passes over it.

use jiter::{Jiter, JiterError, Peek};

use crate::decision::codec::values::{Readings, Values, time};
use crate::decision::policy::Reading;

/// Reads the next value as that of `node`. Recursion is as deep as the config's longest key.
pub fn read(
    json: &mut Jiter<'_>,
    values: &Values,
    node: usize,
    readings: &mut Readings,
) -> Result<(), JiterError> {
    let peek = json.peek()?;
    let described = &values.nodes[node];
    // A repeated key replaces the earlier value whole.
    values.forget(node, readings);
    match peek {
        Peek::Null => json.known_null()?,
        Peek::Object if !described.children.is_empty() => {
            let mut member = json.known_object()?.map(|key| values.child(node, key));
            while let Some(child) = member {
                read_or_skip(json, values, child, readings)?;
                member = json.next_key()?.map(|key| values.child(node, key));
            }
        }
        Peek::Array if !described.children.is_empty() && described.wire.is_none() => {
            let (mut index, mut next) = (0_usize, json.known_array()?);
            while next.is_some() {
                let child = values.child(node, itoa::Buffer::new().format(index));
                read_or_skip(json, values, child, readings)?;
                index += 1;
                next = json.array_step()?;
            }
        }
        _ => {
            values.spoil(node, readings);
            let reading = scalar(json, peek)?;
            readings[node] = match &described.leaf {
                Some(leaf) => leaf.reading(reading),
                None => reading,
            };
        }
    }
    Ok(())
}

pub fn read_or_skip(
    json: &mut Jiter<'_>,
    values: &Values,
    node: Option<usize>,
    readings: &mut Readings,
) -> Result<(), JiterError> {
    match node {
        Some(node) => read(json, values, node, readings),
        None => json.next_skip(),
    }
}

pub fn scalar(json: &mut Jiter<'_>, peek: Peek) -> Result<Reading, JiterError> {
    if peek == Peek::String {
        let text = json.known_str()?;
        return Ok(match text.parse() {
            Ok(number) => Reading::QuotedNumber(number),
            Err(_) => time(text).unwrap_or(Reading::Other),
        });
    }
    let start = json.current_index();
    json.known_skip(peek)?;
    let text = str::from_utf8(json.slice_to_current(start)).unwrap_or_default();
    Ok(text.parse().map(Reading::Number).unwrap_or(Reading::Other))
}
