//! What the service's OpenAPI description tells of the posteriors, also where no request has any.

use serde_json::Value;

use super::keys::{
    ACTION_KEY_HINTS, is_parameter, is_state, last_key, neutral_number, sounds_like_candidates,
};
use super::posteriors::{Offer, Posteriors};
use super::routes::Route;
use super::shapes::{Shape, as_columns};
use crate::decision::policy::fold;
use crate::decision::policy::{MAX_ACTIONS, Name};
use crate::tools::openapi::{Description, Operation, Schema};

pub const EVIDENCE: &str = "from the service's description";

/// A route's part of the description.
pub struct Described<'d> {
    pub operation: Operation<'d>,
    /// Of one decision request.
    request: Schema<'d>,
}

impl<'d> Described<'d> {
    /// For bare bodies it is the operation that has most of the fields that they have.
    pub fn find(description: &'d Description, route: &Route, seen: &[&str]) -> Option<Self> {
        let of = |operation: Operation<'d>| {
            let request = match &route.each {
                Some(each) => operation.body.at(each).ok()??.items()?,
                None => operation.body.clone(),
            };
            Some(Self { operation, request })
        };
        if let Some(path) = route.paths.first() {
            return of(description.operation(path)?);
        }
        let fit = |it: &Self| {
            let known =
                it.request.fields().iter().filter(|(path, _)| seen.contains(&&*fold(path))).count();
            (known, it.request.fields().iter().any(|(path, _)| fold(path).contains("posterior")))
        };
        let all: Vec<_> = description.operations().filter_map(of).collect();
        all.into_iter().rev().max_by_key(fit).filter(|it| fit(it).0 > 0)
    }

    /// The field whose last key reads as one of `words`.
    pub fn named(&self, words: &[&str]) -> Option<String> {
        self.request
            .fields()
            .into_iter()
            .map(|(path, _)| path)
            .find(|path| words.contains(&last_key(&fold(path))))
    }

    /// Puts what it says in place of what would be assumed. Traffic decides the shape if it has posteriors.
    pub fn settle(&self, posteriors: &mut Posteriors<'_>, wanted: Option<&str>, has_actions: bool) {
        if posteriors.bodies == 0 && !self.locate(posteriors, wanted) {
            return;
        }
        let field = |path: &str| self.request.at(path).ok().flatten();
        let path =
            posteriors.declared.clone().or_else(|| Some(posteriors.field?.spelling().into()));
        let (whole, prior) = match &posteriors.shape {
            Shape::Columns(columns) => {
                let value = |(key, path): (&String, &String)| {
                    Some((key.clone(), neutral(key, &field(path)?.items()?)?))
                };
                (None, columns.iter().map(value).collect())
            }
            _ => {
                let whole = path.as_deref().and_then(field);
                let entry = whole.as_ref().and_then(entry_of);
                let prior = entry.and_then(|entry| prior(&entry, posteriors));
                (whole, prior)
            }
        };
        if let Some(prior) = prior {
            (posteriors.prior, posteriors.is_prior_described) = (prior, true);
        }
        let key = posteriors.action_key.as_deref().unwrap_or_default();
        let taken = whole.map(|it| it.actions(key)).filter(|actions| !actions.is_empty());
        let mut actions = taken.unwrap_or_else(|| self.operation.answered_actions());
        actions.retain(|name| Name::is_fit_for_action(&name.to_string()));
        let has_columns = matches!(posteriors.shape, Shape::Columns(_)) && posteriors.bodies > 0;
        let fits = (1..=MAX_ACTIONS).contains(&actions.len())
            && (!has_columns || actions.len() == posteriors.required.len());
        if fits && !has_actions && !posteriors.has_own_actions() {
            posteriors.describe_actions(actions);
        }
    }

    /// Gives whether it has a place for posteriors.
    fn locate(&self, posteriors: &mut Posteriors<'_>, wanted: Option<&str>) -> bool {
        let mut fields = self.request.fields();
        fields.retain(|(path, _)| wanted.is_none_or(|wanted| fold(path) == fold(wanted)));
        let is_named = |path: &str| wanted.is_some() || fold(last_key(path)).contains("posterior");
        let has_state = |entry: &Schema<'_>| {
            entry.properties().iter().any(|(key, it)| it.is_number() && is_state(&fold(key)))
        };
        let holders =
            || fields.iter().filter_map(|(path, field)| Some((path, field, entry_of(field)?)));
        let is_column = |(path, field): &&(String, Schema<'_>)| {
            is_state(&fold(last_key(path))) && field.items().is_some_and(|it| it.is_number())
        };
        let columns =
            as_columns(fields.iter().filter(is_column).map(|(path, _)| path.as_str()).collect());
        let holder = holders().find(|(path, _, entry)| is_named(path) && !entry.is("array"));
        match (holder.or_else(|| holders().find(|(.., entry)| has_state(entry))), columns) {
            (Some((path, field, entry)), _) => {
                let key = field.items().and_then(|_| name_key(&entry));
                // If requests without posteriors have this list too, its items are the candidates.
                let is_inline = key.is_some()
                    && posteriors.shape == Shape::Inline
                    && posteriors.path == fold(path);
                posteriors.declare(
                    path,
                    if is_inline { Shape::Inline } else { Shape::Entries },
                    key,
                );
            }
            (None, Some(columns)) => {
                posteriors.declare(&columns[0].clone(), Shape::Columns(columns), None)
            }
            (None, None) => return false,
        }
        let mut arrays = self
            .request
            .fields()
            .into_iter()
            .filter(|(path, _)| sounds_like_candidates(&fold(path)));
        posteriors.offer = arrays.find_map(|(path, field)| {
            if fold(&path) == posteriors.path || posteriors.shape == Shape::Inline {
                return None;
            }
            let item = field.items()?;
            Some(Offer { path, key: name_key(&item), evidence: EVIDENCE.into() })
        });
        true
    }
}

/// Of a list, a map, or an object that has a property for each action.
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
    let hint = |key: &str| ACTION_KEY_HINTS.iter().position(|word| fold(key).contains(word));
    let best = names
        .iter()
        .min_by_key(|(key, it)| (hint(key).is_none(), it.choices().is_empty(), hint(key)));
    best.map(|(key, _)| key.to_string())
}

/// Gives nothing unless the schema takes it.
fn prior(entry: &Schema<'_>, posteriors: &Posteriors<'_>) -> Option<Value> {
    let mut keys = entry.properties();
    if keys.is_empty() {
        return if entry.is_number() { neutral("", entry) } else { None };
    }
    let is_sent = |key: &str| posteriors.bodies > 0 && posteriors.prior.get(key).is_some();
    keys.retain(|&(key, ref field)| match posteriors.shape {
        _ if posteriors.action_key.as_deref() == Some(key) => false,
        Shape::Inline if posteriors.bodies > 0 => is_sent(key),
        Shape::Inline => !entry.requires(key) && field.is_number() && is_state(&fold(key)),
        _ => {
            entry.requires(key)
                || field.is_number() && (is_state(&fold(key)) || default_of(field).is_some())
        }
    });
    if keys.is_empty() {
        return None;
    }
    keys.iter().map(|(key, field)| Some((*key, neutral(key, field)?))).collect()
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
