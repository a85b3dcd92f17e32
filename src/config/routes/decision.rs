//! Validates `fields.decision`, which says where the service's answer has its decision.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, MethodDescriptor};

use super::fields::header_name;
use super::paths::{field_of, is_wrapper, steps};
use super::section::Section;
use crate::decision::codec::AnswerPath;
use crate::decision::route::DecisionField;

const KEY: [&str; 2] = ["fields", "decision"];

pub fn decision_field(
    section: &mut Section<'_>,
    method: Option<&MethodDescriptor>,
) -> Option<DecisionField> {
    let written = section.keys.fields.decision.as_deref()?;
    // The answer to a batch has another form than the answer to one request.
    if section.keys.each.is_some() && section.inherits(&KEY) {
        return None;
    }
    match parse(written, method) {
        Ok(field) => Some(field),
        Err(message) => {
            section.misfit(&KEY, message);
            None
        }
    }
}

fn parse(written: &str, method: Option<&MethodDescriptor>) -> Result<DecisionField, String> {
    match written.split_once(':') {
        Some(("header", name)) => return header_name(name).map(DecisionField::Header),
        Some((place @ ("path" | "query" | "tensor"), _)) => {
            return Err(format!(
                "`{place}:` is for requests; give a dotted path in the answer, or header:NAME"
            ));
        }
        _ => {}
    }
    // A path leads through arrays by itself, so a `*` for their items changes nothing.
    let keys = steps(written, None)?.into_iter().map(|step| step.key);
    let keys: Vec<_> = keys.filter(|key| key != "*").collect();
    if let Some(key) = keys.iter().find(|key| key.ends_with(']')) {
        return Err(format!(
            "`{key}` has an index; leave it out, since a path leads through arrays"
        ));
    }
    let path = match method {
        None => AnswerPath::Json(keys),
        Some(method) if method.is_server_streaming() => {
            return Err(format!("`{}` streams its answers; use header:NAME", method.full_name()));
        }
        Some(method) => {
            let answer = method.output();
            AnswerPath::Schema { fields: fields_along(&answer, &keys)?, answer }
        }
    };
    Ok(DecisionField::Body(path))
}

fn fields_along(
    answer: &MessageDescriptor,
    keys: &[String],
) -> Result<Vec<FieldDescriptor>, String> {
    let mut fields = Vec::new();
    let mut kind = Kind::Message(answer.clone());
    for key in keys {
        let Kind::Message(message) = &kind else {
            return Err(format!("the field before `{key}` is not a message, so it has no fields"));
        };
        let field = field_of(message, key)?;
        if field.is_map() {
            return Err(format!("a path cannot lead into the map `{}`", field.full_name()));
        }
        kind = field.kind();
        fields.push(field);
    }
    match kind {
        Kind::Message(message) if !is_wrapper(&message) => {
            Err(format!("leads to the message {}; name one of its fields", message.full_name()))
        }
        _ => Ok(fields),
    }
}
