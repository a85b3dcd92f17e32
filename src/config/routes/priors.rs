//! Turns the priors into what `fill` writes.

use prost_reflect::{FieldDescriptor, MessageDescriptor};
use serde_json::{Value, json};

use super::combination::state_keys;
use super::fields::default_name;
use super::form::entry_type;
use super::paths::field_of;
use super::rules::fits;
use super::section::{Section, advice};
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
    // A request may bring any action, and the last of these is for those that are not listed.
    let is_open = form.has_own_actions();
    let mut is_filled = vec![false; actions.len() + 1];
    for rule in rules.iter().filter(|rule| rule.treatment == Treatment::Fill) {
        let filled =
            if is_open { (0..=actions.len()).collect() } else { rule.required.indices().to_vec() };
        filled.iter().for_each(|&index| is_filled[index] = true);
        let lacking = filled.iter().filter(|&&index| keys.prior_of(actions.get(index)).is_none());
        let name = |&index: &usize| {
            actions.get(index).map_or("a request's own candidates".into(), Name::to_string)
        };
        let lacking: Vec<_> = lacking.map(name).collect();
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

    let writer = Writer { form, keys, entry: posteriors.map(entry_type) };
    let mut prior = |index: usize| {
        let action = actions.get(index);
        let (path, prior) = keys.prior_of(action).filter(|_| is_open || action.is_some())?;
        // A route's own prior is proven against its schema even before a rule fills with it.
        let is_wanted = is_filled[index] || keys.protobuf.is_some() && section.has_own(&path);
        if !is_wanted || section.is_wrong(&path) || action.is_some_and(|it| fits(form, it).is_err())
        {
            return None;
        }
        let prior =
            writer.prior(action, prior).map_err(|message| section.error(&path, message)).ok()?;
        let size =
            prior.parts.iter().chain([&prior.named]).map(|it| it.json.len() + it.protobuf.len());
        match room.checked_sub(size.sum()) {
            Some(left) => *room = left,
            None => section.error(&path, "is too large: with all actions, the priors pass 64 MiB"),
        }
        Some(prior)
    };
    let listed = (0..actions.len()).map(|index| prior(index).unwrap_or_default()).collect();
    Priors { listed, unlisted: prior(actions.len()).unwrap_or_default() }
}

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
            named = action
                .map(|action| self.entry(Some(action), prior))
                .transpose()?
                .unwrap_or_default();
            parts.extend(
                self.form.candidates.as_ref().map(|_| self.entry(None, prior)).transpose()?,
            );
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
            name.into_iter().for_each(|name| members[&naming.action.key] = name.into());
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
        let protobuf = key.step.field.as_ref().map(|field| match self.form.shape.has_columns() {
            true => protobuf::element(field, value),
            false => protobuf::message(field.parent_message(), json!({field.name(): value}), false),
        });
        let protobuf = protobuf
            .transpose()
            .map_err(|why| format!("`{name}` does not fit its field: {why}"))?;
        Ok(Encoded { json: value.to_string(), protobuf: protobuf.unwrap_or_default() })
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
    let list =
        section.name.map_or("decision.actions".into(), |name| format!("routes.{name}.actions"));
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
    let value = (!is_list).then(|| entry.map_entry_value_field().kind());
    let Some(kind) = value.as_ref().map_or(Some(entry), |kind| kind.as_message()) else {
        return format!("does not fit the values of {}: {why}", entry.full_name());
    };
    let mut keys = prior.as_object().into_iter().flat_map(|members| members.keys());
    let unknown = keys.find_map(|key| field_of(kind, key).err());
    unknown.unwrap_or_else(|| format!("does not fit {}: {why}", kind.full_name()))
}
