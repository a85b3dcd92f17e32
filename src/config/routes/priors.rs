//! Turns the priors into what `fill` writes.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Value, json};

use super::combination::state_keys;
use super::fields::default_name;
use super::form::entry_type;
use super::paths::field_of;
use super::rules::fits;
use super::section::{Section, advice, key_of_route};
use crate::config::file::{self, Datatype};
use crate::decision::codec::{Encoded, Form, Prior, Priors, Shape, StateKey, json, protobuf};
use crate::decision::policy::{Name, Rules, Treatment};

/// `posteriors` is their field, with a schema. `room` is the bytes that priors may still take.
pub fn priors(
    section: &mut Section<'_>,
    rules: &Rules,
    form: &Form,
    posteriors: Option<&FieldDescriptor>,
    room: &mut usize,
) -> Priors {
    if matches!(form.shape, Shape::None) {
        return Priors::default();
    }
    check_names(section, rules, form);
    let keys = section.keys;
    if let Some(prior) = &keys.prior
        && let Err(message) = check_prior(prior, form)
    {
        section.first_error(&["prior"], message);
    }
    for (action, prior) in &keys.priors {
        if let Err(message) = check_prior(prior, form) {
            section.first_error(&["priors", action], message);
        }
    }

    let is_filled = filled_actions(section, rules, form);
    let mut encoder = Encoder { form, keys, entry: posteriors.map(entry_type), room };
    let actions = rules.actions.names();
    let mut priors = Priors::default();
    for (index, action) in actions.iter().enumerate() {
        let prior = encoder.if_needed(section, Some(action), is_filled[index]);
        priors.listed.push(prior.unwrap_or_default());
    }
    if form.has_own_actions() {
        let prior = encoder.if_needed(section, None, is_filled[actions.len()]);
        priors.unlisted = prior.unwrap_or_default();
    }
    priors
}

/// Returns for each action whether some rule fills it, and reports those that then have no prior.
///
/// The list has one more place at its end. That one stands for the actions that a request brings as
/// its own candidates, and that the config does not list.
fn filled_actions(section: &mut Section<'_>, rules: &Rules, form: &Form) -> Vec<bool> {
    let actions = rules.actions.names();
    let mut is_filled = vec![false; actions.len() + 1];
    for rule in rules.iter().filter(|rule| rule.treatment == Treatment::Fill) {
        let filled = if form.has_own_actions() {
            (0..=actions.len()).collect()
        } else {
            rule.required.indices().to_vec()
        };
        let mut lacking = Vec::new();
        for index in filled {
            is_filled[index] = true;
            if section.keys.prior_of(actions.get(index)).is_none() {
                lacking.push(match actions.get(index) {
                    Some(action) => action.to_string(),
                    None => "a request's own candidates".into(),
                });
            }
        }
        if !lacking.is_empty() {
            let message = format!(
                "is required, because `{}` fills and there is no prior for {}; \
                 for example {{alpha: 1, beta: 1}}",
                rule.pattern,
                lacking.join(", ")
            );
            section.first_error(&["prior"], message);
        }
    }
    is_filled
}

/// Encodes a prior once, as JSON and as protobuf, so that a fill only copies bytes.
struct Encoder<'w> {
    form: &'w Form,
    keys: &'w file::Decision,
    /// With a schema, the type of an entry or of an inline item.
    entry: Option<MessageDescriptor>,
    /// The bytes that encoded priors may still take.
    room: &'w mut usize,
}

impl Encoder<'_> {
    /// Encodes an action's prior, and reports what is wrong with it. With no action, it is the prior
    /// of the candidates that the route does not list.
    fn if_needed(
        &mut self,
        section: &mut Section<'_>,
        action: Option<&Name>,
        is_filled: bool,
    ) -> Option<Prior> {
        let (path, written) = self.keys.prior_of(action)?;
        // A route's own prior is checked against its schema even before a rule fills with it.
        let is_needed = is_filled || (self.keys.protobuf.is_some() && section.has_own(&path));
        let is_reported =
            section.is_wrong(&path) || action.is_some_and(|name| fits(self.form, name).is_err());
        if !is_needed || is_reported {
            return None;
        }
        let prior = section.take(&path, self.prior(action, written))?;
        let size = |part: &Encoded| part.json.len() + part.protobuf.len();
        match self
            .room
            .checked_sub(size(&prior.named) + prior.parts.iter().map(size).sum::<usize>())
        {
            Some(left) => *self.room = left,
            None => section.error(&path, "is too large: with all actions, the priors pass 64 MiB"),
        }
        Some(prior)
    }

    fn prior(&self, action: Option<&Name>, prior: &Value) -> Result<Prior, String> {
        let by_key = self.form.shape.keys().iter().zip(state_keys(self.keys));
        let mut parts = by_key
            .map(|(key, name)| self.part(key, &prior[name]))
            .collect::<Result<Vec<_>, _>>()?;
        let mut named = Encoded::default();
        if parts.is_empty() {
            if action.is_some() {
                named = self.entry(action, prior)?;
            }
            if self.form.candidates.is_some() {
                parts.push(self.entry(None, prior)?);
            }
        } else if self.entry.is_some() && parts.iter().all(|part| part.protobuf.is_empty()) {
            return Err("has only zeros, which the service cannot tell from absent fields".into());
        }
        Ok(Prior { named, parts })
    }

    /// One entry of a map or a list. Without an action, the codec adds a candidate's name.
    fn entry(&self, action: Option<&Name>, prior: &Value) -> Result<Encoded, String> {
        let (naming, is_list) = (&self.form.naming, matches!(self.form.shape, Shape::List));
        let json = if is_list {
            json::list_entry(naming, action, prior)
        } else {
            json::map_entry(action, prior)
        };
        let Some(kind) = &self.entry else { return Ok(Encoded { json, protobuf: Vec::new() }) };
        let encode = |name: Option<String>, is_whole| {
            let mut members = if is_list { prior.clone() } else { json!({"value": prior}) };
            if let Some(name) = name {
                members[&naming.action.key] = name.into();
            }
            protobuf::message(kind, members, is_whole)
                .map_err(|why| misfit(kind, is_list, prior, why))
        };
        let any_name =
            || naming.action.field.as_ref().map(|key| default_name(key).unwrap_or_default().into());
        let whole = encode(action.map(Name::to_string).or_else(any_name), true)?;
        Ok(Encoded { json, protobuf: if action.is_some() { whole } else { encode(None, false)? } })
    }

    /// One key of an inline item, or one element of a column.
    fn part(&self, key: &StateKey, value: &Value) -> Result<Encoded, String> {
        let name = &key.step.key;
        if let Shape::Tensors(..) = self.form.shape {
            let datatype = self.keys.tensor.datatype;
            let is_float = matches!(datatype, Datatype::Fp16 | Datatype::Fp32 | Datatype::Fp64);
            if !(value.is_i64() || is_float && value.is_number()) {
                return Err(format!(
                    "`{name}` must be a number that a tensor of {datatype} can hold"
                ));
            }
        }
        let encoded = match &key.step.field {
            None => Ok(Vec::new()),
            Some(field) if self.form.shape.has_columns() => protobuf::element(field, value),
            Some(field) => {
                protobuf::message(field.parent_message(), json!({field.name(): value}), false)
            }
        };
        let protobuf = encoded.map_err(|why| format!("`{name}` does not fit its field: {why}"))?;
        Ok(Encoded { json: value.to_string(), protobuf })
    }
}

/// `default_action` and the keys of `priors` have to be actions, unless they are inherited.
fn check_names(section: &mut Section<'_>, rules: &Rules, form: &Form) {
    let keys = section.keys;
    if !section.judges_posteriors() {
        return;
    }
    let mut names = Vec::new();
    if let Some(name) = &keys.default_action
        && form.naming.action.field.is_none()
        && !form.has_own_actions()
    {
        names.push((vec!["default_action"], name.to_string()));
    }
    for action in keys.priors.keys() {
        names.push((vec!["priors", action], action.clone()));
    }
    let listed: Vec<_> = rules.actions.names().iter().map(Name::to_string).collect();
    let list = format!("{}.actions", key_of_route(section.name));
    for (path, name) in names {
        if rules.actions.index_of(&name).is_none() && section.has_own(&path) {
            let message = format!("`{name}` is not in {list}{}", advice(&name, &listed));
            section.first_error(&path, message);
        }
    }
}

fn check_prior(prior: &Value, form: &Form) -> Result<(), String> {
    if prior.is_null() {
        return Err("must have a value, such as {alpha: 1, beta: 1}".into());
    }
    if !matches!(form.shape, Shape::List | Shape::Inline(_)) {
        return Ok(());
    }
    let Value::Object(members) = prior else {
        return Err("must be a map when the shape is `list`".into());
    };
    let action_key = &form.naming.action;
    if action_key.spellings().any(|key| members.contains_key(key)) {
        return Err(format!("must not have `{}`, which names the action", action_key.key));
    }
    Ok(())
}

/// Says why a prior does not fit its type, and names the near miss of a key that the type lacks.
fn misfit(entry: &MessageDescriptor, is_list: bool, prior: &Value, why: String) -> String {
    let kind = if is_list {
        entry.clone()
    } else if let Kind::Message(value) = entry.map_entry_value_field().kind() {
        value
    } else {
        return format!("does not fit the values of {}: {why}", entry.full_name());
    };
    let mut keys = prior.as_object().into_iter().flat_map(|members| members.keys());
    let unknown = keys.find_map(|key| field_of(&kind, key).err());
    unknown.unwrap_or_else(|| format!("does not fit {}: {why}", kind.full_name()))
}
