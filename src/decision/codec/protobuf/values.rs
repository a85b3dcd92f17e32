//! Reads the values inside one entry, as the scan passes over it.

use prost_reflect::Kind;

use crate::decision::codec::scalar::Scalar;
use crate::decision::codec::values::{Leaf, Readings, Values, time};
use crate::decision::codec::wire::{Invalid, WireRecord};
use crate::decision::policy::Reading;

/// Takes in one field of `parent`'s message. What does not parse spoils only that value, because a
/// check must not change whether a request is inspected.
pub fn read(
    record: &WireRecord,
    body: &[u8],
    values: &Values,
    parent: usize,
    readings: &mut Readings,
) {
    for &(_, node) in &values.nodes[parent].children {
        let Some((field, siblings)) = &values.nodes[node].wire else { continue };
        if siblings.iter().any(|sibling| record.is(sibling)) {
            values.forget(node, readings);
        } else if record.is(field) {
            if merge(record, body, values, node, readings).is_err() {
                values.spoil(node, readings);
            }
            return;
        }
    }
}

fn merge(
    record: &WireRecord,
    body: &[u8],
    values: &Values,
    node: usize,
    readings: &mut Readings,
) -> Result<(), Invalid> {
    let leaf = values.nodes[node].leaf.as_ref();
    match leaf {
        Some(leaf) if !leaf.is_wrapped => {
            readings[node] = scalar(leaf, record.bits, &body[record.content.clone()]);
            return Ok(());
        }
        Some(leaf) if readings[node] == Reading::Absent => readings[node] = scalar(leaf, 0, &[]),
        _ => {}
    }
    let mut content = record.content.clone();
    while !content.is_empty() {
        let inner = WireRecord::read(body, &mut content)?;
        match leaf {
            None => read(&inner, body, values, node, readings),
            Some(leaf) if inner.number == 1 && inner.wire_type == leaf.kind.wire_type() => {
                readings[node] = scalar(leaf, inner.bits, &body[inner.content]);
            }
            Some(_) => {}
        }
    }
    Ok(())
}

pub fn scalar(leaf: &Leaf, bits: u64, text: &[u8]) -> Reading {
    let number = match (&leaf.kind, Scalar::of(&leaf.kind)) {
        (Kind::String, _) => {
            return str::from_utf8(text).ok().and_then(time).unwrap_or(Reading::Other);
        }
        (_, Some(integer)) => integer.value(bits) as f64,
        (Kind::Float, _) => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    };
    if leaf.is_timestamp { Reading::Time(number) } else { Reading::Number(number) }
}
