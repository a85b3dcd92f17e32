//! What the service's OpenAPI description tells of the posteriors, also where no request has any.

use serde_json::{Map, Value};

use super::Hints;
use super::keys::{
    is_parameter, is_state, last_key, neutral_number, rank_as_action_key, sounds_like_candidates,
};
use super::posteriors::{Candidates, Posteriors};
use super::routes::RecordedRoute;
use super::shapes::{Shape, as_columns};
use super::survey::Survey;
use crate::decision::policy::{MAX_ACTIONS, Name, fold};
use crate::tools::openapi::{Description, Operation, Schema};

pub const EVIDENCE: &str = "from the service's description";

/// A route's part of the description.
pub struct Described<'d> {
    pub operation: Operation<'d>,
    /// The schema of one decision request.
    request: Schema<'d>,
}

impl<'d> Described<'d> {
    /// Bare bodies have no path, so for them it takes the operation that has most of their fields.
    pub fn find(
        description: &'d Description,
        route: &RecordedRoute,
        survey: &Survey,
    ) -> Option<Self> {
        if let Some(path) = route.paths.first() {
            return Self::of(description.operation(path)?, route);
        }
        let mut best = None;
        let mut best_merit = (0, false);
        for operation in description.operations() {
            let Some(described) = Self::of(operation, route) else { continue };
            let paths: Vec<_> =
                described.request.fields().iter().map(|(path, _)| fold(path)).collect();
            let shared = paths.iter().filter(|path| survey.fields.contains_key(*path)).count();
            let merit = (shared, paths.iter().any(|path| path.contains("posterior")));
            if shared > 0 && merit > best_merit {
                best = Some(described);
                best_merit = merit;
            }
        }
        best
    }

    fn of(operation: Operation<'d>, route: &RecordedRoute) -> Option<Self> {
        let request = match &route.each {
            Some(each) => operation.body.described_at(each)?.items()?,
            None => operation.body.clone(),
        };
        Some(Self { operation, request })
    }

    /// The path of the field whose last key reads as one of `words`.
    pub fn named(&self, words: &[&str]) -> Option<String> {
        let mut paths = self.request.fields().into_iter().map(|(path, _)| path);
        paths.find(|path| words.contains(&last_key(&fold(path))))
    }

    /// Puts what the description says in place of what would be assumed. If the traffic has
    /// posteriors, their place and their shape stay as they were found.
    pub fn settle(&self, posteriors: &mut Posteriors<'_>, hints: &Hints) {
        if posteriors.bodies == 0 {
            if !self.locate(posteriors, hints.posteriors_field.as_deref()) {
                return;
            }
            posteriors.candidates = self.candidates(posteriors);
        }
        if let Some(prior) = self.prior(posteriors) {
            posteriors.prior = prior;
            posteriors.is_prior_described = true;
        }
        let actions = self.actions(posteriors);
        let has_columns = matches!(posteriors.shape, Shape::Columns(_)) && posteriors.bodies > 0;
        let fits = (1..=MAX_ACTIONS).contains(&actions.len())
            && (!has_columns || actions.len() == posteriors.required.len());
        if fits && hints.actions.is_empty() && !posteriors.has_own_actions() {
            posteriors.describe_actions(actions);
        }
    }

    /// The schema of the one field that holds the posteriors. Columns have none.
    fn holder(&self, posteriors: &Posteriors<'_>) -> Option<Schema<'d>> {
        if matches!(posteriors.shape, Shape::Columns(_)) {
            return None;
        }
        match &posteriors.declared {
            Some(path) => self.request.described_at(path),
            None => self.request.described_at(posteriors.field?.spelling()),
        }
    }

    /// A prior that the service's schema takes.
    fn prior(&self, posteriors: &Posteriors<'_>) -> Option<Value> {
        let Shape::Columns(columns) = &posteriors.shape else {
            return prior_for(&entry_of(&self.holder(posteriors)?)?, posteriors);
        };
        let mut prior = Map::new();
        for (key, path) in columns {
            let element = self.request.described_at(path)?.items()?;
            prior.insert(key.clone(), neutral(key, &element)?);
        }
        Some(prior.into())
    }

    /// The actions that the posteriors may have, or else those that the service may answer with.
    fn actions(&self, posteriors: &Posteriors<'_>) -> Vec<Name> {
        let key = posteriors.action_key.as_deref().unwrap_or_default();
        let mut actions = self.holder(posteriors).map(|it| it.actions(key)).unwrap_or_default();
        if actions.is_empty() {
            actions = self.operation.answered_actions();
        }
        actions.retain(|name| Name::is_fit_for_action(&name.to_string()));
        actions
    }

    /// Tells `posteriors` where the description has them, and says whether it has them at all.
    /// `wanted` is their path, if the user has given it.
    fn locate(&self, posteriors: &mut Posteriors<'_>, wanted: Option<&str>) -> bool {
        let mut fields = self.request.fields();
        if let Some(wanted) = wanted {
            fields.retain(|(path, _)| fold(path) == fold(wanted));
        }
        if let Some(Holder { path, is_list, entry }) = Holder::find(&fields, wanted.is_some()) {
            let key = if is_list { name_key(&entry) } else { None };
            // If requests without posteriors have this list too, its items are the candidates.
            let is_inline =
                key.is_some() && posteriors.shape == Shape::Inline && posteriors.path == fold(path);
            let shape = if is_inline { Shape::Inline } else { Shape::Entries };
            posteriors.declare(path, shape, key);
            return true;
        }
        let mut arrays_of_state = Vec::new();
        for (path, field) in &fields {
            if is_state(&fold(last_key(path))) && field.items().is_some_and(|it| it.is_number()) {
                arrays_of_state.push(path.as_str());
            }
        }
        let Some(columns) = as_columns(arrays_of_state) else { return false };
        let first = columns[0].clone();
        posteriors.declare(&first, Shape::Columns(columns), None);
        true
    }

    /// An array of the request that is named like candidates.
    fn candidates(&self, posteriors: &Posteriors<'_>) -> Option<Candidates> {
        if posteriors.shape == Shape::Inline {
            return None;
        }
        for (path, field) in self.request.fields() {
            let folded = fold(&path);
            if sounds_like_candidates(&folded)
                && folded != posteriors.path
                && let Some(item) = field.items()
            {
                return Some(Candidates { path, key: name_key(&item), evidence: EVIDENCE.into() });
            }
        }
        None
    }
}

/// A field that has an entry for each action.
struct Holder<'f, 'd> {
    path: &'f str,
    is_list: bool,
    entry: Schema<'d>,
}

impl<'f, 'd> Holder<'f, 'd> {
    /// It prefers a field that is named like posteriors to one whose entries only look like state.
    /// With `any_name`, the user has named the field.
    fn find(fields: &'f [(String, Schema<'d>)], any_name: bool) -> Option<Self> {
        let mut first_with_state = None;
        for (path, field) in fields {
            let Some(entry) = entry_of(field) else { continue };
            let is_named = any_name || fold(last_key(path)).contains("posterior");
            let has_state =
                entry.properties().iter().any(|(key, it)| it.is_number() && is_state(&fold(key)));
            let holder = Self { path, is_list: field.items().is_some(), entry };
            if is_named && !holder.entry.is("array") {
                return Some(holder);
            }
            if has_state && first_with_state.is_none() {
                first_with_state = Some(holder);
            }
        }
        first_with_state
    }
}

/// The schema of one entry of a list, of a map, or of an object that has a property for each action.
fn entry_of<'d>(field: &Schema<'d>) -> Option<Schema<'d>> {
    if let Some(item) = field.items()
        && !item.properties().is_empty()
    {
        return Some(item);
    }
    if let Some(value) = field.values() {
        return Some(value);
    }
    let keys =
        |entry: &Schema<'d>| entry.properties().into_iter().map(|(key, _)| key).collect::<Vec<_>>();
    let entries: Vec<_> = field.properties().into_iter().map(|(_, entry)| entry).collect();
    let [first, _, ..] = &entries[..] else { return None };
    let are_alike = entries.iter().all(|entry| keys(entry) == keys(first));
    if are_alike && !keys(first).is_empty() { Some(first.clone()) } else { None }
}

/// The key of an entry or a candidate that is named most like an action.
fn name_key(entry: &Schema<'_>) -> Option<String> {
    let mut names = entry.properties();
    names.retain(|(key, it)| !it.is("number") && !it.is("array") && !is_parameter(&fold(key)));
    let best = names.iter().min_by_key(|(key, field)| {
        let rank = rank_as_action_key(key);
        (rank.is_none(), field.choices().is_empty(), rank)
    });
    best.map(|(key, _)| key.to_string())
}

/// The most neutral entry that the schema takes, if it takes one.
fn prior_for(entry: &Schema<'_>, posteriors: &Posteriors<'_>) -> Option<Value> {
    let mut keys = entry.properties();
    if keys.is_empty() {
        return if entry.is_number() { neutral("", entry) } else { None };
    }
    keys.retain(|(key, field)| belongs_in_the_prior(key, field, entry, posteriors));
    if keys.is_empty() {
        return None;
    }
    keys.iter().map(|(key, field)| Some((*key, neutral(key, field)?))).collect()
}

fn belongs_in_the_prior(
    key: &str,
    field: &Schema<'_>,
    entry: &Schema<'_>,
    posteriors: &Posteriors<'_>,
) -> bool {
    if posteriors.action_key.as_deref() == Some(key) {
        return false;
    }
    let is_numeric_state = field.is_number() && is_state(&fold(key));
    if posteriors.shape != Shape::Inline {
        let has_a_default = field.is_number() && default_of(field).is_some();
        return entry.requires(key) || is_numeric_state || has_a_default;
    }
    // The other keys of an inline item are the caller's, which a fill must leave alone.
    if posteriors.bodies > 0 {
        posteriors.prior.get(key).is_some()
    } else {
        is_numeric_state && !entry.requires(key)
    }
}

fn default_of(field: &Schema<'_>) -> Option<Value> {
    field.get("default").filter(|value| !value.is_null()).cloned()
}

/// The field's own default, or else the most neutral number that it takes.
fn neutral(key: &str, field: &Schema<'_>) -> Option<Value> {
    let least = field.get("minimum").cloned();
    let values = [default_of(field), Some(neutral_number(key).into()), least, Some(1.into())];
    values.into_iter().flatten().find(|value| field.takes(value))
}
