//! Whether a route's keys go together with its shape.
//!
//! One mistake here would cause several errors in the later checks. So only the first mistake is
//! reported, and the rest of the route is not checked.

use serde_json::Value;

use super::section::Section;
use crate::config::file::{Decision, Shape};

/// `inline` notes with one bit each whether an item has a key.
const MAX_KEYS: usize = 64;

/// Returns whether the rest of the route can be checked.
pub fn check(section: &mut Section<'_>) -> bool {
    if section.is_wrong(&["shape"]) || section.is_wrong(&["columns"]) {
        // The wrong key was dropped. That is harmless if the route then has the default shape.
        return section.keys.columns.is_empty() && section.keys.shape == Shape::Map;
    }
    match check_keys(section) {
        Ok(()) => true,
        Err(Mistake { path, message }) => {
            section.first_error(&path, message);
            false
        }
    }
}

struct Mistake<'s> {
    path: Vec<&'s str>,
    message: String,
}

fn mistake<'s>(path: &[&'s str], message: impl Into<String>) -> Result<(), Mistake<'s>> {
    Err(Mistake { path: path.to_vec(), message: message.into() })
}

fn check_keys<'s>(section: &Section<'s>) -> Result<(), Mistake<'s>> {
    check_nothing_is_misplaced(section)?;
    check_nothing_is_lacking(section)?;
    let keys = section.keys;
    let sizes_other_than_one = keys.tensor.shape.iter().filter(|&&size| size != 1);
    if keys.shape == Shape::Tensors && !sizes_other_than_one.eq(&[-1]) {
        return mistake(
            &["tensor", "shape"],
            "must have one -1, for the number of actions, and otherwise only 1, as in [1, -1]",
        );
    }
    if has_columns(keys.shape) || keys.shape == Shape::Inline {
        check_priors(keys)?;
    }
    Ok(())
}

fn has_columns(shape: Shape) -> bool {
    matches!(shape, Shape::Columns | Shape::Tensors)
}

/// An inherited key may be meant for other routes, so only the route's own keys count.
fn check_nothing_is_misplaced<'s>(section: &Section<'s>) -> Result<(), Mistake<'s>> {
    let shape = section.keys.shape;
    if section.has_own(&["columns"]) && !has_columns(shape) {
        return mistake(
            &["columns"],
            format!("needs `shape: columns` or `shape: tensors`, and the shape is `{shape}`"),
        );
    }
    if section.has_own(&["tensor"]) && shape != Shape::Tensors {
        return mistake(&["tensor"], format!("needs `shape: tensors`, and the shape is `{shape}`"));
    }
    if shape == Shape::Tensors && section.keys.protobuf.is_some() {
        return mistake(
            &["shape"],
            "`tensors` is for JSON alone; remove `protobuf`, or use `columns`",
        );
    }
    if section.has_own(&["fields", "posteriors"]) && has_columns(shape) {
        return mistake(
            &["fields", "posteriors"],
            format!("is not used with `shape: {shape}`, where `columns` locates the posteriors"),
        );
    }
    if section.has_own(&["fields", "candidates"]) && shape == Shape::Inline {
        return mistake(
            &["fields", "candidates"],
            "is not used with `shape: inline`, where the items of `fields.posteriors` are the candidates",
        );
    }
    if section.has_own(&["optional_actions"]) && has_columns(shape) {
        return mistake(
            &["optional_actions"],
            format!(
                "cannot be used with `shape: {shape}`, which knows actions only by position; give the variant its own `actions`"
            ),
        );
    }
    Ok(())
}

fn check_nothing_is_lacking<'s>(section: &Section<'s>) -> Result<(), Mistake<'s>> {
    let Decision { shape, columns, prior, .. } = section.keys;
    let (key, meaning) = match shape {
        Shape::Tensors if columns.is_empty() => {
            ("columns", "the tensor of each key of the prior, such as {alpha: alpha, beta: beta}")
        }
        Shape::Columns if columns.is_empty() => (
            "columns",
            "the array of each key of the prior, such as {alpha: alphas, beta: state.betas}",
        ),
        Shape::Columns | Shape::Tensors if !section.judges_posteriors() => {
            ("actions", "their order, unless `fields.candidates` gives it")
        }
        Shape::Inline if prior.is_none() => {
            ("prior", "its keys, as in {alpha: 1, beta: 1}, are an item's state")
        }
        _ => return Ok(()),
    };
    mistake(&[key], format!("is required for `shape: {shape}`: {meaning}"))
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

/// Every prior that the route may write has to have exactly the state's keys.
fn check_priors(keys: &Decision) -> Result<(), Mistake<'_>> {
    if let Some(prior) = &keys.prior {
        check_prior(keys, &["prior"], prior)?;
    }
    for (name, prior) in &keys.priors {
        if keys.actions.iter().any(|action| action.to_string() == *name) {
            check_prior(keys, &["priors", name], prior)?;
        }
    }
    Ok(())
}

fn check_prior<'s>(keys: &Decision, path: &[&'s str], prior: &Value) -> Result<(), Mistake<'s>> {
    let members = match prior {
        Value::Object(members) if (1..=MAX_KEYS).contains(&members.len()) => members,
        _ => {
            let shape = keys.shape;
            return mistake(
                path,
                format!("must be a map of 1 to {MAX_KEYS} keys when the shape is `{shape}`"),
            );
        }
    };
    let wanted = state_keys(keys);
    if members.len() != wanted.len() || wanted.iter().any(|&key| prior[key].is_null()) {
        let source = if keys.shape == Shape::Inline { "prior" } else { "columns" };
        let wanted = wanted.join(", ");
        return mistake(path, format!("must have exactly the keys of `{source}`: {wanted}"));
    }
    Ok(())
}
