//! Turns `defaults` into what is written, and says which of them each rule sets.

use prost_reflect::Kind;
use serde_json::{Value, json};

use super::section::Section;
use crate::codec::{Encoded, Layout, Step, protobuf};
use crate::policy::Defaults;

const ZERO_ADVICE: &str = "is not applied, because in proto3 this field cannot be told from a \
    caller's own 0 or false; set `overwrite_zeros: true` if callers never mean that value";

/// The values of the route and of each rule that has its own.
#[derive(Default)]
pub(super) struct Tables<'s> {
    /// By the table, and then by the field.
    pub(super) values: Vec<Vec<Encoded>>,
    /// The key of each table, with what it sets.
    sets: Vec<(Vec<&'s str>, Defaults)>,
}

impl<'s> Tables<'s> {
    /// `fields` has the index in the layout of each path that is valid, as it is written.
    pub(super) fn of(
        section: &mut Section<'s>,
        layout: &Layout,
        fields: &[(String, usize)],
    ) -> Self {
        let mut tables = Self::default();
        for (path, written) in section.default_tables() {
            let mut values = vec![Encoded::default(); layout.defaults.len()];
            let mut set = Vec::new();
            for (key, value) in written {
                let Some(&(_, field)) = fields.iter().find(|(written, _)| written == key) else {
                    continue;
                };
                let step = layout.defaults[field].last().expect("a path has a key");
                let key_path = [&path[..], &[key]].concat();
                match encode(step, value) {
                    Err(why) => section.error(&key_path, why),
                    Ok(_) if zero_is_a_value(step) && !section.keys.overwrite_zeros => {
                        section.warn(&key_path, ZERO_ADVICE);
                    }
                    Ok(encoded) => {
                        values[field] = encoded;
                        set.push(field);
                    }
                }
            }
            let defaults =
                Defaults { fields: set.into_iter().collect(), table: tables.values.len() };
            tables.values.push(values);
            tables.sets.push((path, defaults));
        }
        tables
    }

    /// `rule` is the path of the rule's own section.
    pub(super) fn of_rule(&self, rule: &[&str]) -> Defaults {
        let own = self.sets.iter().find(|(path, _)| path.starts_with(rule));
        own.or(self.sets.first()).map(|&(_, defaults)| defaults).unwrap_or_default()
    }
}

/// Whether the field is a proto3 number or boolean that is not `optional`. An empty string and an
/// enum's zero usually do mean that the field is absent.
fn zero_is_a_value(step: &Step) -> bool {
    let Some(field) = &step.field else { return false };
    let is_number_or_boolean =
        !matches!(field.kind(), Kind::String | Kind::Bytes | Kind::Enum(_) | Kind::Message(_));
    is_number_or_boolean && !field.is_list() && !field.supports_presence()
}

fn encode(step: &Step, value: &Value) -> Result<Encoded, String> {
    if value.is_null() {
        return Err("must have a value, since a null is what it replaces".into());
    }
    let Some(field) = &step.field else {
        return Ok(Encoded { json: value.to_string(), protobuf: Vec::new() });
    };
    match protobuf::message(field.parent_message(), json!({field.name(): value}), false) {
        Ok(wire) if wire.is_empty() => {
            Err(format!("is what the service reads anyway where `{}` is absent", field.full_name()))
        }
        Ok(protobuf) => Ok(Encoded { json: value.to_string(), protobuf }),
        Err(why) => Err(format!("does not fit `{}`: {why}", field.full_name())),
    }
}
