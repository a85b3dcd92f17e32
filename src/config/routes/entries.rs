//! Validates the shape of the posteriors, and turns the priors into what `fill` writes.

use prost_reflect::{FieldDescriptor, MessageDescriptor};
use serde_json::Value;

use super::fields::{check_is_a_name, default_name, field_of};
use super::rules::fits;
use super::section::{Section, advice};
use crate::codec::{Entry, EnumNames, Shape, Step, json, protobuf};
use crate::config::file;
use crate::policy::{Name, Rules, Treatment};

pub(super) fn entry_type(posteriors: &FieldDescriptor) -> MessageDescriptor {
    posteriors.kind().as_message().expect("posteriors are a map or a repeated message").clone()
}

/// With a schema, the shape follows from the field of the posteriors.
pub(super) fn shape(
    section: &mut Section<'_>,
    posteriors: Option<&FieldDescriptor>,
) -> Option<Shape> {
    let keys = section.keys;
    let configured = keys.default_action.as_ref().map(|name| name.to_string().into());
    let Some(posteriors) = posteriors else {
        let is_list = keys.shape == file::Shape::List;
        if section.has_own(&["default_action"]) && !is_list && !section.is_wrong(&["shape"]) {
            section.first_error(&["default_action"], "applies only to `shape: list`");
        }
        let action = Step { key: keys.action_key.clone(), field: None };
        let default_action = configured.filter(|_| is_list);
        return Some(Shape { is_list, action, default_action, names: EnumNames::default() });
    };
    let (is_list, entry) = (posteriors.is_list(), entry_type(posteriors));
    if section.has_own(&["shape"]) && is_list != (keys.shape == file::Shape::List) {
        section
            .warn(&["shape"], format!("is ignored: it follows from `{}`", posteriors.full_name()));
    }
    let (key, path): (_, &[_]) = match is_list {
        true => (field_of(&entry, &keys.action_key), &["action_key"]),
        false => (Ok(entry.map_entry_key_field()), &["fields", "posteriors"]),
    };
    let key = key.and_then(|key| check_is_a_name(&key).map(|()| key));
    let key = key.map_err(|message| section.error(path, message)).ok()?;
    let default_action = section.schema_default("default_action", default_name(&key), configured);

    let of_rules = keys.variants.values().flat_map(|rule| rule.actions.iter().flatten());
    let listed = keys.actions.iter().chain(&keys.optional_actions).chain(of_rules);
    let action = Step::of(key);
    let names = EnumNames::of(&action, &listed.map(Name::to_string).collect::<Vec<_>>());
    Some(Shape { is_list, action, default_action: default_action.or(Some("".into())), names })
}

/// The entry of each action, by its index. `room` is the bytes that entries may still take.
pub(super) fn entries(
    section: &mut Section<'_>,
    rules: &Rules,
    shape: &Shape,
    posteriors: Option<&FieldDescriptor>,
    room: &mut usize,
) -> Vec<Entry> {
    let (keys, actions) = (section.keys, rules.actions.names());
    check_names(section, rules, shape);
    let usual = keys.prior.iter().map(|prior| (vec!["prior"], prior));
    for (path, prior) in usual.chain(keys.priors.iter().map(|(key, it)| (vec!["priors", key], it)))
    {
        if let Err(message) = check_prior(prior, shape) {
            section.first_error(&path, message);
        }
    }
    let prior_of = |action: &Name| prior_of(keys, action);
    let mut is_filled = vec![false; actions.len()];
    for rule in rules.iter().filter(|rule| rule.treatment == Treatment::Fill) {
        rule.required.indices().iter().for_each(|&index| is_filled[index] = true);
        let required = rule.required.indices().iter().map(|&index| &actions[index]);
        let lacking: Vec<_> =
            required.filter(|it| prior_of(it).is_none()).map(Name::to_string).collect();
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

    let mut entry = |action: &Name, is_filled: bool| {
        let (path, prior) = prior_of(action)?;
        // A route's own prior is proven against its schema even before a rule fills with it.
        let is_wanted = is_filled || posteriors.is_some() && section.has_own(&path);
        if !is_wanted || section.is_wrong(&path) || fits(shape, action).is_err() {
            return None;
        }
        let encoded = posteriors.map(entry_type).map(|kind| {
            protobuf::entry(&kind, shape, action, prior)
                .map_err(|why| misfit(&kind, shape, prior, why))
        });
        let protobuf = encoded.transpose().map_err(|message| section.error(&path, message)).ok()?;
        let entry = Entry {
            json: json::entry(shape, action, prior),
            protobuf: protobuf.unwrap_or_default(),
        };
        match room.checked_sub(entry.json.len() + entry.protobuf.len()) {
            Some(left) => *room = left,
            None => section.error(&path, "is too large: with all actions, the priors pass 64 MiB"),
        }
        Some(entry)
    };
    let all = actions.iter().zip(is_filled);
    all.map(|(action, is_filled)| entry(action, is_filled).unwrap_or_default()).collect()
}

/// An action's prior, after the path of the key that has it.
pub(super) fn prior_of<'k>(
    keys: &'k file::Decision,
    action: &Name,
) -> Option<(Vec<&'k str>, &'k Value)> {
    match keys.priors.get_key_value(&action.to_string()) {
        Some((key, prior)) => Some((vec!["priors", key], prior)),
        None => keys.prior.as_ref().map(|prior| (vec!["prior"], prior)),
    }
}

/// `default_action` and the keys of `priors` have to be actions, unless they are inherited.
fn check_names(section: &mut Section<'_>, rules: &Rules, shape: &Shape) {
    let keys = section.keys;
    let default = keys.default_action.as_ref().filter(|_| shape.action.field.is_none());
    let default = default.map(|name| (vec!["default_action"], name.to_string()));
    let priors = keys.priors.keys().map(|key| (vec!["priors", key], key.clone()));
    let listed: Vec<_> = rules.actions.names().iter().map(Name::to_string).collect();
    let list =
        section.name.map_or("decision.actions".into(), |name| format!("routes.{name}.actions"));
    for (path, name) in default.into_iter().chain(priors) {
        if rules.actions.index_of(&name).is_none()
            && !keys.actions.is_empty()
            && section.has_own(&path)
        {
            section
                .first_error(&path, format!("`{name}` is not in {list}{}", advice(&name, &listed)));
        }
    }
}

fn check_prior(prior: &Value, shape: &Shape) -> Result<(), String> {
    let key = &shape.action;
    let spellings = [Some(key.key.as_str()), key.field.as_ref().map(FieldDescriptor::json_name)];
    match prior {
        Value::Null => Err("must have a value, such as {alpha: 1, beta: 1}".into()),
        _ if !shape.is_list => Ok(()),
        Value::Object(members)
            if spellings.iter().flatten().any(|&it| members.contains_key(it)) =>
        {
            Err(format!("must not have `{}`, which fill writes", key.key))
        }
        Value::Object(_) => Ok(()),
        _ => Err("must be a map when the shape is `list`".into()),
    }
}

/// Says why a prior does not fit its type, and names the near miss of a key that the type lacks.
fn misfit(entry: &MessageDescriptor, shape: &Shape, prior: &Value, why: String) -> String {
    let value = (!shape.is_list).then(|| entry.map_entry_value_field().kind());
    let Some(kind) = value.as_ref().map_or(Some(entry), |kind| kind.as_message()) else {
        return format!("does not fit the values of {}: {why}", entry.full_name());
    };
    let mut keys = prior.as_object().into_iter().flat_map(|members| members.keys());
    let unknown = keys.find_map(|key| field_of(kind, key).err());
    unknown.unwrap_or_else(|| format!("does not fit {}: {why}", kind.full_name()))
}
