//! Validates the shape of the posteriors, and how actions are named in them and in candidates.

use prost_reflect::{FieldDescriptor, MessageDescriptor};

use super::combination::state_keys;
use super::fields::{choose_default, default_name};
use super::paths::{check_is_a_name, field_of};
use super::section::Section;
use crate::config::file;
use crate::decision::codec::{Form, Layout, Naming, Shape, StateKey, Step, Tensor};
use crate::decision::policy::{Name, Treatment};

/// With a schema, the field of the posteriors, for the shapes that have them in one.
pub fn posteriors_field(layout: &Layout) -> Option<&FieldDescriptor> {
    layout.posteriors.first()?.last()?.field.as_ref()
}

pub fn entry_type(posteriors: &FieldDescriptor) -> MessageDescriptor {
    posteriors.kind().as_message().expect("posteriors are a map or a repeated message").clone()
}

pub fn form(section: &mut Section<'_>, layout: &Layout) -> Option<Form> {
    let shape = shape(section, layout)?;
    let keys = section.keys;
    let names_actions =
        matches!(shape, Shape::List | Shape::Inline(_)) || !layout.candidates.is_empty();
    if section.has_own(&["default_action"])
        && !names_actions
        && !layout.has_schema
        && !section.is_wrong(&["shape"])
    {
        section
            .first_error(&["default_action"], "applies only to `shape: list`, and to candidates");
    }
    // With a schema, these are the fields that hold an action's name.
    let mut in_candidate = None;
    if let Some(path) = layout.candidates.first()
        && let Some(candidates) = &path[path.len() - 1].field
    {
        in_candidate = Some(name_in_candidate(section, candidates)?);
    }
    let key = match posteriors_field(layout) {
        Some(posteriors) => Some(name_in_entry(section, posteriors)?),
        None => in_candidate.clone(),
    };
    if let (Some(candidate), Some(entry)) = (&in_candidate, &key)
        && candidate.kind() != entry.kind()
    {
        let message =
            format!("`{}` must have the type of `{}`", candidate.full_name(), entry.full_name());
        section.error(&["fields", "candidates"], message);
        return None;
    }
    let of_entries = naming(section, key, names_actions);
    let may_hold_zeros = match &shape {
        Shape::Inline(state) => state.iter().all(|key| key.is_implicit) && !keys.overwrite_zeros,
        _ => false,
    };
    let fills_learned = keys.variants.values().any(|rule| {
        rule.policy == file::VariantPolicy::Learned && rule.treatment == Treatment::Fill
    });
    if may_hold_zeros && fills_learned {
        let advice = "a learned variant's items are not filled, because in proto3 their state cannot \
            be told from zeros; make one of the prior's fields `optional` in the service's schema, \
            or set `overwrite_zeros: true` if callers never send zeros";
        section.warn(&["shape"], advice);
    }
    let candidates =
        if layout.candidates.is_empty() { None } else { Some(naming(section, in_candidate, true)) };
    Some(Form { shape, may_hold_zeros, naming: of_entries, candidates })
}

/// A candidate is a name, or a message that has one under `action_key`.
fn name_in_candidate(
    section: &mut Section<'_>,
    candidates: &FieldDescriptor,
) -> Option<FieldDescriptor> {
    match candidates.kind().as_message() {
        Some(candidate) => {
            section.take(&["action_key"], named_by(candidate, &section.keys.action_key))
        }
        None => Some(candidates.clone()),
    }
}

/// An entry of a list has its name under `action_key`, and an entry of a map has it as its key.
fn name_in_entry(
    section: &mut Section<'_>,
    posteriors: &FieldDescriptor,
) -> Option<FieldDescriptor> {
    let entry = entry_type(posteriors);
    if posteriors.is_list() {
        return section.take(&["action_key"], named_by(&entry, &section.keys.action_key));
    }
    let key = entry.map_entry_key_field();
    section.take(&["fields", "posteriors"], check_is_a_name(&key))?;
    Some(key)
}

fn named_by(message: &MessageDescriptor, action_key: &str) -> Result<FieldDescriptor, String> {
    let key = field_of(message, action_key)?;
    check_is_a_name(&key)?;
    Ok(key)
}

/// `key` is the field of the name, if there is a schema.
fn naming(
    section: &mut Section<'_>,
    key: Option<FieldDescriptor>,
    may_be_left_out: bool,
) -> Naming {
    let keys = section.keys;
    let configured = keys.default_action.as_ref().map(|name| name.to_string().into());
    let Some(key) = key else {
        let default_action = if may_be_left_out { configured } else { None };
        return Naming::new(Step::plain(&keys.action_key), default_action, &[]);
    };
    let default_action = choose_default(section, "default_action", default_name(&key), configured);
    let of_rules = keys.variants.values().flat_map(|rule| rule.actions.iter().flatten());
    let listed = keys.actions.iter().chain(&keys.optional_actions).chain(of_rules);
    let listed: Vec<_> = listed.map(Name::to_string).collect();
    Naming::new(Step::of(key), default_action.or(Some("".into())), &listed)
}

/// With a schema, whether it is a map or a list follows from the field of the posteriors.
fn shape(section: &mut Section<'_>, layout: &Layout) -> Option<Shape> {
    let keys = section.keys;
    let field = posteriors_field(layout);
    if !section.judges_posteriors() {
        return Some(Shape::None);
    }
    Some(match (keys.shape, field) {
        (file::Shape::Inline, _) => Shape::Inline(inline_keys(section, field)?),
        (file::Shape::Columns, _) => Shape::Columns(column_keys(keys, layout)),
        (file::Shape::Tensors, _) => {
            let (datatype, shape) = (keys.tensor.datatype.to_string(), keys.tensor.shape.clone());
            Shape::Tensors(column_keys(keys, layout), Tensor { datatype, shape })
        }
        (file::Shape::Map, None) => Shape::Map,
        (file::Shape::List, None) => Shape::List,
        (written, Some(field)) => {
            if section.has_own(&["shape"]) && field.is_list() != (written == file::Shape::List) {
                section.warn(
                    &["shape"],
                    format!("is ignored: it follows from `{}`", field.full_name()),
                );
            }
            if field.is_list() { Shape::List } else { Shape::Map }
        }
    })
}

/// Pairs each key of the prior with the array that holds its column.
fn column_keys(keys: &file::Decision, layout: &Layout) -> Vec<StateKey> {
    let mut columns = Vec::new();
    for (key, path) in state_keys(keys).into_iter().zip(&layout.columns) {
        let array = &path[path.len() - 1];
        columns
            .push(StateKey::new(Step { key: key.into(), field: array.field.clone() }, &array.key));
    }
    columns
}

/// The keys of an inline item that hold its state. `items` is their field, if there is a schema.
fn inline_keys(
    section: &mut Section<'_>,
    items: Option<&FieldDescriptor>,
) -> Option<Vec<StateKey>> {
    if let Some(map) = items.filter(|items| items.is_map()) {
        let message =
            format!("`inline` needs a repeated message, and `{}` is a map", map.full_name());
        section.error(&["shape"], message);
        return None;
    }
    let keys = state_keys(section.keys).into_iter().map(|key| inline_key(key, items));
    section.take(&["prior"], keys.collect())
}

fn inline_key(key: &str, items: Option<&FieldDescriptor>) -> Result<StateKey, String> {
    let Some(items) = items else { return Ok(StateKey::new(Step::plain(key), key)) };
    let field = field_of(&entry_type(items), key)?;
    if field.containing_oneof().is_some_and(|oneof| oneof.fields().len() > 1) {
        return Err(format!("`{key}` is in a oneof, whose other members it would displace"));
    }
    let step = Step::of(field);
    Ok(StateKey::new(step.clone(), &step.key))
}
