//! Finds the array in which each request offers its own candidates, by how it fits the posteriors.

use std::collections::HashSet;

use indexmap::IndexMap;
use jiter::JsonValue;

use super::keys::{member, members, rank_as_action_key, sounds_like_candidates};
use super::posteriors::{Candidates, Posteriors};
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

pub struct CandidateSearch<'s> {
    /// The ways to read each array that may have the candidates, by its folded path.
    guesses: IndexMap<&'s str, Vec<Guess<'s>>>,
    /// The requests that have posteriors.
    with_posteriors: u64,
    /// Those of them that have all the usual actions, and at most as many others.
    steady: u64,
}

impl<'s> CandidateSearch<'s> {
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
        let mut sent = None;
        let mut arrays = Vec::new();
        decision.walk(&mut |path, value, _| {
            let path = fold(path);
            if path == posteriors.path && posteriors.are_in(value) {
                sent = Some(value);
            } else if let JsonValue::Array(items) = value
                && let Some(index) = self.guesses.get_index_of(&*path)
            {
                arrays.push((index, items));
            }
        });
        let Some(sent) = sent else { return };
        let (given, length) = match sent {
            JsonValue::Array(items) => {
                (names(items, posteriors.action_key.as_deref()), items.len())
            }
            map => {
                let entries = members(map);
                (entries.iter().map(|(key, _)| key.to_string()).collect(), entries.len())
            }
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
    pub fn actions_are_steady(&self) -> bool {
        self.steady * 5 >= self.with_posteriors * 4
    }

    pub fn best(&self, posteriors: &Posteriors<'_>) -> Option<Candidates> {
        let is_most = |count: u64| count > 0 && count * 10 >= self.with_posteriors * 8;
        // An array that happens to be as long as the columns proves nothing while that never changes.
        let equality_tells =
            !matches!(posteriors.shape, Shape::Columns(_)) || !self.actions_are_steady();
        let mut best = None;
        let mut best_merit = None;
        for (path, guesses) in &self.guesses {
            let is_named = sounds_like_candidates(path);
            for guess in guesses {
                let fits = if is_named {
                    is_most(guess.equal) || is_most(guess.covered)
                } else {
                    is_most(guess.equal) && equality_tells
                };
                let has_a_likely_key =
                    guess.key.is_none_or(|key| rank_as_action_key(key).is_some());
                let merit = Some((is_named, has_a_likely_key, guess.equal));
                if fits && merit > best_merit {
                    best = Some(guess);
                    best_merit = merit;
                }
            }
        }
        let best = best?;
        let (fits, all) = (grouped(best.equal.max(best.covered)), grouped(self.with_posteriors));
        let evidence = format!("the posteriors are for these in {fits} of {all}");
        Some(Candidates {
            path: best.field.spelling().into(),
            key: best.key.map(Into::into),
            evidence,
        })
    }
}

/// The names in an array. With a `key`, its items are objects that have their names under that.
fn names(items: &[JsonValue<'_>], key: Option<&str>) -> HashSet<String> {
    let named = items.iter().filter_map(|item| match key {
        Some(key) => member(item, key),
        None => Some(item),
    });
    named.filter_map(name).map(Into::into).collect()
}
