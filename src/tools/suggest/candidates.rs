//! Finds the array in which each request offers its own candidates, by how it fits the posteriors.

use std::collections::HashSet;

use indexmap::IndexMap;
use jiter::JsonValue;

use super::keys::{ACTION_KEY_HINTS, member, members, sounds_like_candidates};
use super::posteriors::{Offer, Posteriors};
use super::shapes::Shape;
use super::survey::{Decision, Field, Survey, name, overlap};
use crate::decision::policy::fold;
use crate::numbers::grouped;

/// One way to read candidates, and in how many requests they fit the posteriors.
struct Guess<'s> {
    field: &'s Field,
    key: Option<&'s str>,
    /// The requests whose posteriors are for exactly these candidates.
    equal: u64,
    /// The requests whose posteriors are for these candidates, and perhaps for others.
    covered: u64,
}

pub struct Offers<'s> {
    /// By the folded path of the array.
    guesses: IndexMap<&'s str, Vec<Guess<'s>>>,
    with_posteriors: u64,
    /// Of those, the ones that have all the usual actions, and no more others than that.
    steady: u64,
}

impl<'s> Offers<'s> {
    pub fn new(survey: &'s Survey, posteriors: &Posteriors<'_>) -> Self {
        let mut guesses = IndexMap::new();
        let is_state = |path: &str| match &posteriors.shape {
            Shape::Columns(columns) => columns.values().any(|column| fold(column) == path),
            _ => overlap(path, &posteriors.path),
        };
        for (path, field) in survey.fields.iter().filter(|(path, _)| !is_state(path)) {
            let mut of_field = Vec::new();
            for (key, names) in &field.list_keys {
                // `action_key` names the action both in the posteriors' entries and in candidates.
                let may_name = posteriors.action_key.as_ref().is_none_or(|it| it == key);
                if names.counts.total > 0 && may_name {
                    of_field.push(Guess { field, key: Some(key), equal: 0, covered: 0 });
                }
            }
            if field.name_lists > 0 {
                of_field.push(Guess { field, key: None, equal: 0, covered: 0 });
            }
            if !of_field.is_empty() && posteriors.shape != Shape::Inline {
                guesses.insert(path.as_str(), of_field);
            }
        }
        Self { guesses, with_posteriors: 0, steady: 0 }
    }

    pub fn count(&mut self, decision: &Decision<'_>, posteriors: &Posteriors<'_>) {
        let (mut arrays, mut sent) = (Vec::new(), None);
        decision.walk(&mut |path, value, _| {
            let path = fold(path);
            if path == posteriors.path && posteriors.are_in(value) {
                sent = Some(value);
            } else if let (Some(index), JsonValue::Array(items)) =
                (self.guesses.get_index_of(&*path), value)
            {
                arrays.push((index, items));
            }
        });
        let Some(sent) = sent else { return };
        let (given, length) = match sent {
            JsonValue::Array(items) => {
                (names(items, posteriors.action_key.as_deref()), items.len())
            }
            _ => (
                members(sent).iter().map(|(key, _)| key.to_string()).collect(),
                members(sent).len(),
            ),
        };
        let is_by_position = matches!(posteriors.shape, Shape::Columns(_));
        let required = &posteriors.required;
        let is_there = |action| {
            posteriors.default_action.as_ref() == Some(action)
                || given.contains(&action.to_string())
        };
        self.with_posteriors += 1;
        let is_steady = if is_by_position {
            length == required.len()
        } else {
            required.iter().all(|(action, _)| is_there(action)) && length <= required.len() * 2
        };
        self.steady += u64::from(is_steady);
        for (index, items) in arrays {
            for guess in &mut self.guesses[index] {
                let offered = names(items, guess.key);
                let is_covered = !offered.is_empty() && offered.is_subset(&given);
                guess.covered += u64::from(is_covered && !is_by_position);
                guess.equal += u64::from(offered.len() == length && (is_covered || is_by_position));
            }
        }
    }

    /// Whether the requests that have posteriors have them for the same actions, as a rule.
    pub fn are_steady(&self) -> bool {
        self.steady * 5 >= self.with_posteriors * 4
    }

    pub fn best(&self, posteriors: &Posteriors<'_>) -> Option<Offer> {
        let most = |count: u64| count > 0 && count * 10 >= self.with_posteriors * 8;
        // An array that happens to be as long as the columns proves nothing while that never changes.
        let is_telling = !matches!(posteriors.shape, Shape::Columns(_)) || !self.are_steady();
        let all = self
            .guesses
            .iter()
            .flat_map(|(path, ways)| ways.iter().map(move |it| (sounds_like_candidates(path), it)));
        let fitting = all.filter(|&(is_named, it)| {
            if is_named { most(it.equal) || most(it.covered) } else { most(it.equal) && is_telling }
        });
        let is_hinted = |key: Option<&str>| {
            key.is_none_or(|key| ACTION_KEY_HINTS.iter().any(|it| fold(key).contains(it)))
        };
        let (_, best) =
            fitting.rev().max_by_key(|(is_named, it)| (*is_named, is_hinted(it.key), it.equal))?;
        let (fits, all) = (grouped(best.equal.max(best.covered)), grouped(self.with_posteriors));
        let evidence = format!("the posteriors are for these in {fits} of {all}");
        Some(Offer { path: best.field.spelling().into(), key: best.key.map(Into::into), evidence })
    }
}

/// `key` names an item that is an object.
fn names(items: &[JsonValue<'_>], key: Option<&str>) -> HashSet<String> {
    let named = items.iter().filter_map(|item| match key {
        Some(key) => member(item, key),
        None => Some(item),
    });
    named.filter_map(name).map(Into::into).collect()
}
