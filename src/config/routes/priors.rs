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
    let (keys, actions) = (section.keys, rules.actions.names());
    check_names(section, rules, form);
    let usual = keys.prior.iter().map(|prior| (vec!["prior"], prior));
    for (path, prior) in usual.chain(keys.priors.iter().map(|(key, it)| (vec!["priors", key], it)))
    {
        if let Err(message) = check_prior(prior, form) {
            section.first_error(&path, message);
        }
    }
    let is_filled = filled_actions(section, rules, form);

    let writer = Writer { form, keys, entry: posteriors.map(entry_type) };
    let mut encode = |index: usize| {
        let action = actions.get(index);
        if action.is_none() && !form.has_own_actions() {
            return None;
        }
        let (path, prior) = keys.prior_of(action)?;
        // A route's own prior is checked against its schema even before a rule fills with it.
        let is_wanted = is_filled[index] || (keys.protobuf.is_some() && section.has_own(&path));
        if !is_wanted || section.is_wrong(&path) || action.is_some_and(|it| fits(form, it).is_err())
        {
            return None;
        }
        let prior = section.take(&path, writer.prior(action, prior))?;
        let size =
            prior.parts.iter().chain([&prior.named]).map(|it| it.json.len() + it.protobuf.len());
        match room.checked_sub(size.sum()) {
            Some(left) => *room = left,
            None => section.error(&path, "is too large: with all actions, the priors pass 64 MiB"),
        }
        Some(prior)
    };
    let listed = (0..actions.len()).map(|index| encode(index).unwrap_or_default()).collect();
    Priors { listed, unlisted: encode(actions.len()).unwrap_or_default() }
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
struct Writer<'w> {
    form: &'w Form,
    keys: &'w file::Decision,
    /// With a schema, the type of an entry or of an inline item.
    entry: Option<MessageDescriptor>,
}

impl Writer<'_> {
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

    /// Of a map or a list. Without an action, the codec adds a candidate's name.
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
    let default = keys
        .default_action
        .as_ref()
        .filter(|_| form.naming.action.field.is_none() && !form.has_own_actions());
    let default = default.map(|name| (vec!["default_action"], name.to_string()));
    let priors = keys.priors.keys().map(|key| (vec!["priors", key], key.clone()));
    let listed: Vec<_> = rules.actions.names().iter().map(Name::to_string).collect();
    let list = format!("{}.actions", key_of_route(section.name));
    for (path, name) in default.into_iter().chain(priors) {
        if rules.actions.index_of(&name).is_none()
            && section.judges_posteriors()
            && section.has_own(&path)
        {
            section
                .first_error(&path, format!("`{name}` is not in {list}{}", advice(&name, &listed)));
        }
    }
}

fn check_prior(prior: &Value, form: &Form) -> Result<(), String> {
    let key = &form.naming.action;
    let spellings = [Some(key.key.as_str()), key.field.as_ref().map(FieldDescriptor::json_name)];
    match prior {
        Value::Null => Err("must have a value, such as {alpha: 1, beta: 1}".into()),
        _ if !matches!(form.shape, Shape::List | Shape::Inline(_)) => Ok(()),
        Value::Object(members)
            if spellings.iter().flatten().any(|&it| members.contains_key(it)) =>
        {
            Err(format!("must not have `{}`, which names the action", key.key))
        }
        Value::Object(_) => Ok(()),
        _ => Err("must be a map when the shape is `list`".into()),
    }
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
