//! Recognises posteriors that are no map or list of their own: inline state, columns and tensors.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::keys::{
    is_parameter, is_state, last_key, neutral_number, singular, sounds_like_candidates,
};
use super::survey::{Field, Survey};
use crate::decision::policy::fold;

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Shape {
    /// A map, or with an action's key a list.
    #[default]
    Entries,
    Inline,
    /// The path of each key of the prior. That of a tensor begins with `tensor:`.
    Columns(IndexMap<String, String>),
}

/// Whether two counts are of the same requests or items, but for a few broken ones.
fn are_alike(a: u64, b: u64) -> bool {
    a.abs_diff(b) * 20 <= a.max(b)
}

/// Picks the keys that are state. `counts` says in how many of `all` items each key occurs.
///
/// State is there only at times, because fixed variants send none. So this finds a key that sounds
/// like state and is not always there, and takes every key that occurs about as often. A feature of
/// a candidate, such as its past clicks, is always there, and is left out.
fn with_companions<'k>(counts: &[(&'k str, u64)], all: u64) -> Vec<&'k str> {
    let sounds_like = |key: &str, word: fn(&str) -> bool| word(last_key(&fold(key)));
    let find =
        |word| counts.iter().find(|(key, count)| !are_alike(*count, all) && sounds_like(key, word));
    let anchor = find(is_parameter).or_else(|| find(is_state));
    let mut keys = Vec::new();
    for &(key, count) in counts {
        let is_state = match anchor {
            Some(&(_, of_anchor)) => are_alike(count, of_anchor),
            None => sounds_like(key, is_parameter),
        };
        if is_state {
            keys.push(key);
        }
    }
    keys
}

/// The keys of a list's entries that are their state.
pub fn state_keys<'f>(survey: &Survey, field: &'f Field) -> Vec<&'f str> {
    let given: Vec<_> =
        field.list_given.seen.iter().map(|(key, &count)| (key.as_str(), count)).collect();
    let keys = with_companions(&given, field.list.entries);
    if keys.is_empty() && !is_in_most(survey, field) {
        // The whole list is there only at times, so counts in it are state too, and no features.
        return given.iter().map(|(key, _)| *key).filter(|key| is_state(&fold(key))).collect();
    }
    keys
}

fn is_in_most(survey: &Survey, field: &Field) -> bool {
    field.list.bodies * 10 >= survey.bodies * 9
}

/// The list in which many items have state and many have none, by its folded path.
pub fn inline(survey: &Survey) -> Option<&str> {
    let has_stateless_items = |field: &Field| {
        let with_state =
            state_keys(survey, field).iter().map(|key| field.list_given.seen[*key]).max();
        // Fixed variants send the items too.
        with_state.is_some_and(|count| !are_alike(count, field.list.entries))
            && is_in_most(survey, field)
    };
    let lists = survey.fields.iter().filter(|(_, field)| has_stateless_items(field));
    lists.max_by_key(|(_, field)| field.list.entries).map(|(path, _)| path.as_str())
}

/// The array that is named like candidates, for traffic that has no posteriors at all.
pub fn likely_candidates(survey: &Survey) -> Option<(&str, &Field)> {
    let is_usual = |field: &Field| (field.list.bodies + field.name_lists) * 2 > survey.bodies;
    let mut arrays = survey
        .fields
        .iter()
        .filter(|(path, field)| sounds_like_candidates(path) && is_usual(field));
    arrays.next().map(|(path, field)| (path.as_str(), field))
}

/// The arrays of numbers that are state, each by the key that it has in the prior.
pub fn columns(survey: &Survey) -> Option<IndexMap<String, String>> {
    let arrays = survey.fields.values().filter(|field| field.columns.total > 0);
    let arrays: Vec<_> = arrays.map(|field| (field.spelling(), field.columns.total)).collect();
    // Candidates' ids may be numbers too, and are there in every request.
    as_columns(with_companions(&arrays, survey.bodies))
}

/// Arrays of one name under several parents are the vectors of a map's entries, and no columns.
pub fn as_columns(paths: Vec<&str>) -> Option<IndexMap<String, String>> {
    let keys: HashSet<_> = paths.iter().map(|path| singular(last_key(path))).collect();
    let is_mixed = paths.iter().any(|path| path.contains(':') != paths[0].contains(':'));
    if paths.is_empty() || keys.len() != paths.len() || is_mixed {
        return None;
    }
    Some(paths.iter().map(|&path| (singular(last_key(path)).into(), path.into())).collect())
}

pub fn neutral_prior<'k>(keys: impl IntoIterator<Item = &'k str>) -> Value {
    let prior: Value = keys.into_iter().map(|key| (key, neutral_number(key))).collect();
    if prior == json!({}) { json!({"alpha": 1, "beta": 1}) } else { prior }
}
