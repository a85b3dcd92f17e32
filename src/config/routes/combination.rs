//! Whether a route's keys go together with its shape.
//!
//! One mistake here would make several later ones, so only the first is told, and nothing after it.

use serde_json::Value;

use super::section::Section;
use crate::config::file::{Decision, Shape};

/// `inline` notes with one bit each whether an item has a key.
const MAX_KEYS: usize = 64;

/// Gives whether they do.
pub fn check(section: &mut Section<'_>) -> bool {
    let mistake = match section.is_wrong(&["shape"]) || section.is_wrong(&["columns"]) {
        true => return section.keys.columns.is_empty() && section.keys.shape == Shape::Map,
        false => first_mistake(section),
    };
    mistake.map(|(path, message)| section.first_error(&path, message)).is_none()
}

type Mistake<'s> = (Vec<&'s str>, String);

fn first_mistake<'s>(section: &Section<'s>) -> Option<Mistake<'s>> {
    let Decision { shape, columns, protobuf, prior, .. } = section.keys;
    let has_columns = matches!(shape, Shape::Columns | Shape::Tensors);
    let own = |path: &[&'static str], is_misplaced: bool, message: &str| {
        (is_misplaced && section.has_own(path)).then(|| (path.to_vec(), message.to_owned()))
    };
    let needs = |key, is_lacking: bool, message: &str| {
        is_lacking.then(|| (vec![key], format!("is required for `shape: {shape}`: {message}")))
    };
    let example = match shape {
        Shape::Tensors => "the tensor of each key of the prior, such as {alpha: alpha, beta: beta}",
        _ => "the array of each key of the prior, such as {alpha: alphas, beta: state.betas}",
    };
    let is_json_only = "`tensors` is for JSON alone; remove `protobuf`, or use `columns`";
    let mistakes = [
        own(
            &["columns"],
            !has_columns,
            &format!("needs `shape: columns` or `shape: tensors`, and the shape is `{shape}`"),
        ),
        own(
            &["tensor"],
            *shape != Shape::Tensors,
            &format!("needs `shape: tensors`, and the shape is `{shape}`"),
        ),
        (*shape == Shape::Tensors && protobuf.is_some())
            .then(|| (vec!["shape"], is_json_only.into())),
        own(
            &["fields", "posteriors"],
            has_columns,
            &format!("has no use with `shape: {shape}`, where `columns` says where they are"),
        ),
        own(
            &["fields", "candidates"],
            *shape == Shape::Inline,
            "has no use with `shape: inline`, where the items of `fields.posteriors` are the candidates",
        ),
        own(
            &["optional_actions"],
            has_columns,
            &format!(
                "cannot be told by position, as `shape: {shape}` needs; give the variant its own `actions`"
            ),
        ),
        needs("columns", has_columns && columns.is_empty(), example),
        needs(
            "actions",
            has_columns && !section.judges_posteriors(),
            "their order, unless `fields.candidates` gives it",
        ),
        needs(
            "prior",
            *shape == Shape::Inline && prior.is_none(),
            "its keys, as in {alpha: 1, beta: 1}, are an item's state",
        ),
    ];
    let keeps_keys_apart = has_columns || *shape == Shape::Inline;
    let first = mistakes.into_iter().flatten().next();
    first
        .or_else(|| tensor_shape(section))
        .or_else(|| prior_keys(section).filter(|_| keeps_keys_apart))
}

fn tensor_shape<'s>(section: &Section<'s>) -> Option<Mistake<'s>> {
    let sizes = section.keys.tensor.shape.iter().filter(|&&size| size != 1);
    let advice = "must have one -1, for the number of actions, and otherwise only 1, as in [1, -1]";
    (section.keys.shape == Shape::Tensors && !sizes.eq(&[-1]))
        .then(|| (vec!["tensor", "shape"], advice.into()))
}

/// The keys of an item's state, or of the columns.
pub fn state_keys(keys: &Decision) -> Vec<&str> {
    match keys.shape {
        Shape::Inline => keys
            .prior
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(key, _)| &**key)
            .collect(),
        Shape::Columns | Shape::Tensors => keys.columns.keys().map(String::as_str).collect(),
        Shape::Map | Shape::List => Vec::new(),
    }
}

/// Every prior that the route may write has to have just those keys.
fn prior_keys<'s>(section: &Section<'s>) -> Option<Mistake<'s>> {
    let (keys, wanted) = (section.keys, state_keys(section.keys));
    let is_listed = |name: &str| keys.actions.iter().any(|action| action.to_string() == name);
    let own = keys
        .priors
        .iter()
        .filter(|(name, _)| is_listed(name))
        .map(|(name, it)| (vec!["priors", name], it));
    keys.prior.iter().map(|prior| (vec!["prior"], prior)).chain(own).find_map(|(path, prior)| {
        let message = match prior.as_object() {
            Some(members) if (1..=MAX_KEYS).contains(&members.len()) => {
                let is_there = |key: &&str| members.get(*key).is_some_and(|value| !value.is_null());
                let source = if keys.shape == Shape::Inline { "prior" } else { "columns" };
                (members.len() != wanted.len() || !wanted.iter().all(is_there)).then(|| {
                    format!(
                        "must have a value for just the keys of `{source}`: {}",
                        wanted.join(", ")
                    )
                })?
            }
            _ => {
                format!("must be a map of 1 to {MAX_KEYS} keys when the shape is `{}`", keys.shape)
            }
        };
        Some((path, message))
    })
}
