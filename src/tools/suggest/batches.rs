//! Tells whether a route's bodies are decision requests, or hold an array of them.

use indexmap::IndexMap;
use jiter::JsonValue;

use super::keys::{is_parameter, last_key, member, members};
use super::survey::walk;
use crate::decision::policy::fold;

const MAX_ARRAYS: usize = 32;
/// The items of each array that are looked at.
const ITEMS_SAMPLED: usize = 8;

/// The signs that an object is a decision request. The derived ordering compares them in this order,
/// so the strongest sign comes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Signs {
    posteriors: bool,
    variant: bool,
    segment_or_id: bool,
}

impl Signs {
    fn add(&mut self, object: &JsonValue<'_>) {
        walk(object, &mut String::new(), &mut |path, value, _| {
            let key = fold(last_key(path));
            let has = |words: &[&str]| words.iter().any(|word| key.contains(word));
            let is_name = matches!(value, JsonValue::Str(_) | JsonValue::Int(_));
            self.posteriors |= has(&["posterior"]) || holds_entries(value);
            self.variant |= is_name && has(&["variant", "policy"]);
            self.segment_or_id |= is_name && has(&["segment", "requestid"]);
        });
    }
}

/// Whether it is a map or a list whose entries have a distribution's parameters.
fn holds_entries(value: &JsonValue<'_>) -> bool {
    let first = match value {
        JsonValue::Array(items) => items.first(),
        _ => members(value).first().map(|(_, entry)| entry),
    };
    let parameters = first.map_or(&[][..], members).iter().filter(|(key, value)| {
        matches!(value, JsonValue::Int(_) | JsonValue::Float(_)) && is_parameter(&fold(key))
    });
    parameters.count() > 1
}

/// The arrays of objects in a route's bodies.
#[derive(Default)]
pub struct Arrays {
    of_the_body: Signs,
    /// For each array's path, the number of bodies that have it, and what its items look like.
    arrays: IndexMap<String, (u64, Signs)>,
}

impl Arrays {
    pub fn add(&mut self, body: &JsonValue<'_>) {
        self.of_the_body.add(body);
        let mut note = |path: &str, value: &JsonValue<'_>| {
            let JsonValue::Array(items) = value else { return };
            let has_room = self.arrays.len() < MAX_ARRAYS || self.arrays.contains_key(path);
            if has_room && matches!(items.first(), Some(JsonValue::Object(_))) {
                let (bodies, signs) = self.arrays.entry(path.into()).or_default();
                *bodies += 1;
                items.iter().take(ITEMS_SAMPLED).for_each(|item| signs.add(item));
            }
        };
        note(".", body);
        walk(body, &mut String::new(), &mut |path, value, _| note(path, value));
    }

    /// The array that most bodies have, and whose items look more like requests than the bodies do.
    pub fn of_items(&self, bodies: u64) -> Option<String> {
        let usual = self.arrays.iter().filter(|(_, (count, _))| count * 2 > bodies);
        let (path, (_, signs)) = usual.max_by_key(|(_, (_, signs))| *signs)?;
        if path == "." || *signs > self.of_the_body { Some(path.clone()) } else { None }
    }
}

/// The items at `each`, which is a dotted path or `.`.
pub fn items<'v, 'j>(body: &'v JsonValue<'j>, each: &str) -> Option<&'v [JsonValue<'j>]> {
    let mut keys = each.split('.').filter(|key| !key.is_empty());
    match keys.try_fold(body, member)? {
        JsonValue::Array(items) => Some(items),
        _ => None,
    }
}
