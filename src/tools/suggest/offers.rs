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
struct Reading<'s> {
    field: &'s Field,
    key: Option<&'s str>,
    /// The posteriors are for just these, or for these and others.
    equal: u64,
    covered: u64,
}

pub struct Offers<'s> {
    /// By the folded path of the array.
    readings: IndexMap<&'s str, Vec<Reading<'s>>>,
    with_posteriors: u64,
    /// Of those, the ones that have the actions which most have, and are not mostly of others.
    steady: u64,
}

impl<'s> Offers<'s> {
    pub fn new(survey: &'s Survey, posteriors: &Posteriors<'_>) -> Self {
        let mut readings = IndexMap::new();
        let is_state = |path: &str| match &posteriors.shape {
            Shape::Columns(columns) => columns.values().any(|column| fold(column) == path),
            _ => overlap(path, &posteriors.path),
        };
        for (path, field) in survey.fields.iter().filter(|(path, _)| !is_state(path)) {
            // One key names the action in a list's entries and in candidates.
            let may_name =
                |key: &&String| posteriors.action_key.as_ref().is_none_or(|it| it == *key);
            let keys = field
                .list_keys
                .iter()
                .filter(|(_, it)| it.counts.total > 0)
                .map(|(key, _)| key)
                .filter(may_name);
            let keys =
                keys.map(|key| Some(key.as_str())).chain((field.name_lists > 0).then_some(None));
            let ways: Vec<_> =
                keys.map(|key| Reading { field, key, equal: 0, covered: 0 }).collect();
            readings.extend(
                (!ways.is_empty() && posteriors.shape != Shape::Inline)
                    .then_some((path.as_str(), ways)),
            );
        }
        Self { readings, with_posteriors: 0, steady: 0 }
    }

    pub fn count(&mut self, decision: &Decision<'_>, posteriors: &Posteriors<'_>) {
        let (mut arrays, mut sent) = (Vec::new(), None);
        decision.walk(&mut |path, value, _| {
            let path = fold(path);
            if path == posteriors.path && posteriors.are_in(value) {
                sent = Some(value);
            } else if let (Some(index), JsonValue::Array(items)) =
                (self.readings.get_index_of(&*path), value)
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
        self.steady += u64::from(match is_by_position {
            true => length == required.len(),
            false => {
                required.iter().all(|(action, _)| is_there(action)) && length <= required.len() * 2
            }
        });
        for (index, items) in arrays {
            for reading in &mut self.readings[index] {
                let offered = names(items, reading.key);
                let is_covered = !offered.is_empty() && offered.is_subset(&given);
                reading.covered += u64::from(is_covered && !is_by_position);
                reading.equal +=
                    u64::from(offered.len() == length && (is_covered || is_by_position));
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
            .readings
            .iter()
            .flat_map(|(path, ways)| ways.iter().map(move |it| (sounds_like_candidates(path), it)));
        let fitting = all.filter(|(is_named, it)| match is_named {
            true => most(it.equal) || most(it.covered),
            false => most(it.equal) && is_telling,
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
    let named = items.iter().filter_map(|item| key.map_or(Some(item), |key| member(item, key)));
    named.filter_map(name).map(Into::into).collect()
}
