//! Follows a dotted path, through the schema if there is one.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::section::advice;
use crate::decision::codec::{EACH, INPUTS, Layout, Scalar, Step};

const MAX_PATH_DEPTH: usize = 16;
const FOR_A_BATCH: &str = "for a batch, name it in `each`";

pub fn is_list_of_messages(field: &FieldDescriptor) -> bool {
    field.is_list() && field.kind().as_message().is_some() && !field.is_group()
}

/// Whether a path tries to reach into an array, as it would in JSONPath or jq.
pub fn is_pattern(path: &str) -> bool {
    path.split('.').any(|key| key == "*" || key.ends_with(']') && key.contains('['))
}

/// The field of `message` with this name, in either of its spellings.
pub fn field_of(message: &MessageDescriptor, name: &str) -> Result<FieldDescriptor, String> {
    message.get_field_by_name(name).or_else(|| message.get_field_by_json_name(name)).ok_or_else(
        || {
            let names: Vec<_> = message.fields().map(|field| field.name().to_owned()).collect();
            format!("`{name}` is not a field of {}{}", message.full_name(), advice(name, &names))
        },
    )
}

/// A dotted path, followed through `within` if there is a schema.
pub fn steps(path: &str, within: Option<&MessageDescriptor>) -> Result<Vec<Step>, String> {
    let keys: Vec<&str> = path.split('.').collect();
    if keys.contains(&"") || keys.len() > MAX_PATH_DEPTH {
        return Err(format!("`{path}` is not a dotted path such as context.policy.name"));
    }
    let Some(mut message) = within.cloned() else {
        return Ok(keys.into_iter().map(Step::plain).collect());
    };
    let mut steps = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        let field = field_of(&message, key)?;
        if index + 1 < keys.len() {
            message = match field.kind() {
                _ if field.is_list() || field.is_map() => {
                    return Err(format!("`{key}` is repeated; {FOR_A_BATCH}"));
                }
                // ProtoJSON has forms of its own for these, and only a wrapper's is a plain value.
                Kind::Message(inner) if field.is_group() || is_special(&inner) => {
                    return Err(format!(
                        "a path cannot lead into `{key}`, which is {}",
                        inner.full_name()
                    ));
                }
                Kind::Message(inner) => inner,
                _ => return Err(format!("`{key}` is not a message, so it has no fields")),
            };
        }
        steps.push(Step::of(field));
    }
    Ok(steps)
}

/// The path of a named field, in which `*` stands for each item of an array.
pub fn steps_with_each(
    path: &str,
    within: Option<&MessageDescriptor>,
) -> Result<Vec<Step>, String> {
    let keys: Vec<&str> = path.split('.').collect();
    if path.starts_with("$.") {
        return Err(format!(
            "`{path}` must be a dotted path in the body, or in each item of `each`"
        ));
    } else if keys.iter().any(|key| *key != EACH && is_pattern(key)) {
        return Err(format!(
            "`{path}` has brackets; write `*` for each item of an array, as in messages.*.name"
        ));
    } else if keys[0] == EACH {
        return Err(format!(
            "`{path}` begins with `*`; for a body that is an array, set `each: .`"
        ));
    } else if keys[keys.len() - 1] == EACH {
        return Err(format!(
            "`{path}` ends with `*`; name a field of the items, or the array itself"
        ));
    }
    let plain = steps(path, None)?;
    let Some(mut message) = within.cloned() else { return Ok(plain) };
    let mut all: Vec<Step> = Vec::new();
    for part in keys.split(|key| *key == EACH) {
        if let Some(array) = all.last().and_then(|step| step.field.as_ref()) {
            message = match array.kind() {
                Kind::Message(item)
                    if is_list_of_messages(array)
                        && item.package_name() != "google.protobuf"
                        && !part.is_empty() =>
                {
                    item
                }
                _ => {
                    return Err(format!(
                        "`{path}` has `*` after `{}`, which is not a repeated message of your own",
                        array.name()
                    ));
                }
            };
            all.push(Step::plain(EACH));
        }
        let advise =
            |why: String| why.replace(FOR_A_BATCH, "write `*` after it, for each of its items");
        all.extend(steps(&part.join("."), Some(&message)).map_err(advise)?);
    }
    Ok(all)
}

/// No path may lead through, to or into the posteriors or the candidates.
pub fn check_is_free(layout: &Layout, written: &str, path: &[Step]) -> Result<(), String> {
    let Layout { posteriors, columns, candidates, has_tensors, .. } = layout;
    let is_in_inputs = *has_tensors && path[0].key == INPUTS;
    if is_in_inputs || posteriors.iter().chain(columns).any(|other| overlap(other, path)) {
        Err(format!("`{written}` overlaps the posteriors, which may be edited"))
    } else if columns.iter().any(|other| share_a_oneof(other, path)) {
        Err(format!("`{written}` shares a oneof with a column"))
    } else if candidates.iter().any(|other| overlap(other, path)) {
        Err(format!("`{written}` overlaps the candidates"))
    } else {
        Ok(())
    }
}

fn is_special(message: &MessageDescriptor) -> bool {
    message.package_name() == "google.protobuf" && !is_wrapper(message)
}

pub fn is_wrapper(message: &MessageDescriptor) -> bool {
    message.parent_file().name() == "google/protobuf/wrappers.proto"
}

pub fn check_is_a_name(field: &FieldDescriptor) -> Result<(), String> {
    match Scalar::of(&field.kind()) {
        Some(_) if !field.is_list() => Ok(()),
        _ => Err(format!("`{}` must be a single string, integer or enum", field.full_name())),
    }
}

pub fn overlap(a: &[Step], b: &[Step]) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

/// Whether two paths part at two members of one `oneof`, so that a message cannot have both.
pub fn share_a_oneof(a: &[Step], b: &[Step]) -> bool {
    let oneof = |step: &Step| step.field.as_ref()?.containing_oneof();
    a.iter()
        .zip(b)
        .find(|(a, b)| a != b)
        .is_some_and(|(a, b)| oneof(a).is_some() && oneof(a) == oneof(b))
}
