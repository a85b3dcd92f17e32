//! Validates `entry` and `detect_reset` into [`Checks`], and the [`Values`] that they read.

use prost_reflect::{FieldDescriptor, MessageDescriptor};
use serde_json::Value;

use super::form::entry_type;
use super::paths::{field_of, steps};
use super::section::Section;
use crate::config::file::EntryCheck;
use crate::decision::codec::{Form, Leaf, Shape, StateKey, Step, Values};
use crate::decision::policy::{Check, Checks, Range, Reading, Rules};

/// The most values that are read of one entry.
const MAX_NUMBERS: usize = 64;

/// What the keys of an entry lead into.
struct EntryType {
    /// Absent without a schema, and for a map of plain values.
    message: Option<MessageDescriptor>,
    map_value: Option<FieldDescriptor>,
}

/// The values are absent if nothing is checked, and the scan then skips each entry.
pub fn checks(
    section: &mut Section<'_>,
    rules: &Rules,
    form: &Form,
    posteriors: Option<&FieldDescriptor>,
) -> (Checks, Option<Values>) {
    if matches!(form.shape, Shape::None) {
        return Default::default();
    }
    let entry = posteriors.map(entry_type);
    let map_value = entry
        .as_ref()
        .filter(|_| matches!(form.shape, Shape::Map))
        .map(|it| it.map_entry_value_field());
    let message = map_value.as_ref().map_or(entry, |value| {
        value.kind().as_message().filter(|_| Leaf::of(value).is_none()).cloned()
    });
    let kind = EntryType { message, map_value };
    let (mut checks, mut values) = (Checks::default(), Values::new(kind.map_value.clone()));

    for (key, written) in &section.keys.entry {
        match check(key, written, &kind, form, &mut values) {
            Ok(check) => checks.keys.push(check),
            Err(message) => section.misfit(&["entry", key], message),
        }
    }
    for rule in rules.iter().filter(|rule| rule.detects_reset) {
        let path = ["variants", &rule.pattern, "detect_reset"];
        let unlisted = form.has_own_actions().then_some(rules.actions.names().len());
        let mut required = rule.required.indices().iter().copied().chain(unlisted);
        let lacks_one =
            |&action: &usize| section.keys.prior_of(rules.actions.names().get(action)).is_none();
        if let Some(action) = required.find(lacks_one).map(|action| rules.actions.name(action)) {
            section.error(&path, format!("needs a `prior` to compare with; `{action}` has none"));
        } else if checks.priors.is_empty() {
            match priors(section, rules, &checks, (&kind, form), &mut values) {
                Ok(priors) => checks.priors = priors,
                Err(message) => section.error(&path, message),
            }
        }
    }
    let is_on = !checks.keys.is_empty() || !checks.priors.is_empty();
    (checks, is_on.then_some(values))
}

fn check(
    key: &str,
    written: &EntryCheck,
    kind: &EntryType,
    form: &Form,
    values: &mut Values,
) -> Result<Check, String> {
    let column =
        form.shape.keys().iter().find(|column| form.shape.has_columns() && column.step.key == key);
    let path = match (key, &kind.message, &kind.map_value) {
        _ if column.is_some() => vec![Step::plain(key)],
        _ if form.shape.has_columns() => return Err("must be one of the keys of `columns`".into()),
        (".", ..) if matches!(form.shape, Shape::Map) => Vec::new(),
        (_, None, Some(_)) => return Err("the entries are plain values; write `.` for one".into()),
        _ => steps(key, kind.message.as_ref())?,
    };
    if matches!(form.shape, Shape::List | Shape::Inline(_)) && path[0].key == form.naming.action.key
    {
        return Err("names the action, and is no value of it".into());
    }
    let field = path.last().map_or(kind.map_value.as_ref(), |step| step.field.as_ref());
    let leaf = field.map(|field| match (Leaf::of(field), written.max_age) {
        (Some(leaf), max_age) if leaf.is_number() || max_age.is_some() => Ok(leaf),
        (_, None) => Err(format!("`{}` is not a number", field.full_name())),
        (_, Some(_)) => {
            Err(format!("`{}` is not a number, a string or a Timestamp", field.full_name()))
        }
    });
    let leaf = leaf.transpose()?.or_else(|| column?.leaf.clone());
    // A float's 0.1 is not a double's, and must still pass `max: 0.1`.
    let bound = |it: Option<f64>| it.map(|it| leaf.as_ref().map_or(it, |leaf| leaf.rounded(it)));
    let [above, min, max, below] =
        [written.above, written.min, written.max, written.below].map(bound);
    let range = Range { above, min, max, below };
    let lowest = [above, min].into_iter().flatten().reduce(f64::max);
    let highest = [max, below].into_iter().flatten().reduce(f64::min);
    if lowest.zip(highest).is_some_and(|(low, high)| !range.holds(low.midpoint(high))) {
        return Err("no number lies within these bounds".into());
    }
    let max_age = written.max_age.map(|age| age.0);
    Ok(Check { key: key.into(), reading: values.insert(&path), range, max_age })
}

/// A time is no part of the state, so a key with a `max_age` is not compared.
fn priors(
    section: &Section<'_>,
    rules: &Rules,
    checks: &Checks,
    (kind, form): (&EntryType, &Form),
    values: &mut Values,
) -> Result<Vec<Vec<(usize, Reading)>>, String> {
    let is_time = |index| checks.keys.iter().any(|it| it.reading == index && it.max_age.is_some());
    let of_action = |index| {
        let action = rules.actions.name(index);
        let Some((_, prior)) = section.keys.prior_of(rules.actions.names().get(index)) else {
            return Ok(Vec::new());
        };
        let mut numbers = Numbers { path: Vec::new(), values, found: Vec::new() };
        match form.shape.has_columns() {
            true => numbers.of_columns(prior, form.shape.keys())?,
            false => numbers.collect(prior, kind.map_value.as_ref(), kind.message.as_ref())?,
        }
        let mut found = numbers.found;
        found.retain(|&(index, _)| !is_time(index));
        match found.is_empty() {
            true => Err(format!("the prior of `{action}` has no number to compare")),
            false => Ok(found),
        }
    };
    (0..rules.actions.names().len() + usize::from(form.has_own_actions())).map(of_action).collect()
}

/// Finds the numbers in a prior.
struct Numbers<'v> {
    path: Vec<Step>,
    values: &'v mut Values,
    found: Vec<(usize, Reading)>,
}

impl Numbers<'_> {
    /// With a schema, `value` is that of `field` or is a `message`.
    fn collect(
        &mut self,
        value: &Value,
        field: Option<&FieldDescriptor>,
        message: Option<&MessageDescriptor>,
    ) -> Result<(), String> {
        if let Some(field) = field.filter(|field| field.is_list() || field.is_map()) {
            return Err(format!("cannot compare `{}`, which is repeated", field.full_name()));
        }
        let members: Vec<_> = match value {
            Value::Object(members) => members.iter().map(|(key, it)| (key.clone(), it)).collect(),
            Value::Array(items) => (0..).map(|index: u32| index.to_string()).zip(items).collect(),
            _ => return self.add(value, field),
        };
        for (key, member) in members {
            let field = message.map(|message| field_of(message, &key)).transpose()?;
            let inner = field.as_ref().and_then(|field| field.kind().as_message().cloned());
            self.path.push(field.clone().map_or(Step { key, field: None }, Step::of));
            self.collect(member, field.as_ref(), inner.as_ref())?;
            self.path.pop();
        }
        Ok(())
    }

    fn of_columns(&mut self, prior: &Value, columns: &[StateKey]) -> Result<(), String> {
        columns.iter().try_for_each(|StateKey { step, .. }| {
            if prior[&step.key].is_array() || prior[&step.key].is_object() {
                return Err(format!("cannot compare `{}`, which is no single number", step.key));
            }
            self.path = vec![Step::plain(&step.key)];
            self.add(&prior[&step.key], step.field.as_ref())
        })
    }

    fn add(&mut self, value: &Value, field: Option<&FieldDescriptor>) -> Result<(), String> {
        let quoted = value.as_str().and_then(|text| text.parse().ok());
        let reading = match (value.as_f64().or(quoted), field.map(Leaf::of_element)) {
            (Some(number), Some(Some(leaf))) if leaf.is_number() => {
                Reading::Number(leaf.rounded(number))
            }
            (Some(number), None) if quoted.is_some() => Reading::QuotedNumber(number),
            (Some(number), None) => Reading::Number(number),
            _ => return Ok(()),
        };
        if self.found.len() == MAX_NUMBERS {
            return Err(format!("cannot compare a prior with more than {MAX_NUMBERS} numbers"));
        }
        self.found.push((self.values.insert(&self.path), reading));
        Ok(())
    }
}
