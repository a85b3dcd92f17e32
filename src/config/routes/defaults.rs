//! Turns `defaults` into what is written, and says which of them each rule sets.

use serde_json::{Value, json};

use super::section::Section;
use crate::codec::{Encoded, Layout, Step, protobuf};
use crate::policy::Defaults;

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
            let set = written.iter().filter_map(|(key, value)| {
                let field = fields.iter().find(|(written, _)| written == key)?.1;
                let encoded = encode(layout.defaults[field].last()?, value);
                values[field] = encoded
                    .map_err(|why| section.error(&[&path[..], &[key]].concat(), why))
                    .ok()?;
                Some(field)
            });
            let defaults = Defaults { fields: set.collect(), table: tables.values.len() };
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
