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

impl EntryType {
    /// `posteriors` is their field, if there is a schema.
    fn of(posteriors: Option<&FieldDescriptor>, shape: &Shape) -> Self {
        let Some(entry) = posteriors.map(entry_type) else {
            return Self { message: None, map_value: None };
        };
        if !matches!(shape, Shape::Map) {
            return Self { message: Some(entry), map_value: None };
        }
        let value = entry.map_entry_value_field();
        // A wrapper or a timestamp is a message in the schema, but it is read as one plain value.
        let message = match Leaf::of(&value) {
            Some(_) => None,
            None => value.kind().as_message().cloned(),
        };
        Self { message, map_value: Some(value) }
    }
}

/// Returns no `Values` if nothing is checked, and the scanner then skips each entry.
pub fn checks(
    section: &mut Section<'_>,
    rules: &Rules,
    form: &Form,
    posteriors: Option<&FieldDescriptor>,
) -> (Checks, Option<Values>) {
    if matches!(form.shape, Shape::None) {
        return Default::default();
    }
    let kind = EntryType::of(posteriors, &form.shape);
    let (mut checks, mut values) = (Checks::default(), Values::new(kind.map_value.clone()));

    for (key, written) in &section.keys.entry {
        match check(key, written, &kind, form, &mut values) {
            Ok(check) => checks.keys.push(check),
            Err(message) => section.misfit(&["entry", key], message),
        }
    }
    for rule in rules.iter().filter(|rule| rule.detects_reset) {
        let path = ["variants", &rule.pattern, "detect_reset"];
        let mut required = rule.required.indices().to_vec();
        if form.has_own_actions() {
            // The index behind the last stands for every action that the config does not list.
            required.push(rules.actions.names().len());
        }
        let lacks_one =
            |&action: &usize| section.keys.prior_of(rules.actions.names().get(action)).is_none();
        if let Some(action) = required.into_iter().find(lacks_one) {
            let action = rules.actions.name(action);
            section.error(&path, format!("needs a `prior` to compare with; `{action}` has none"));
        } else if checks.priors.is_empty() {
            match priors(section, rules, &checks, &kind, form, &mut values) {
                Ok(priors) => checks.priors = priors,
                Err(message) => section.error(&path, message),
            }
        }
    }
    if checks.keys.is_empty() && checks.priors.is_empty() {
        return (checks, None);
    }
    (checks, Some(values))
}

fn check(
    key: &str,
    written: &EntryCheck,
    kind: &EntryType,
    form: &Form,
    values: &mut Values,
) -> Result<Check, String> {
    let mut column = None;
    let path = if form.shape.has_columns() {
        column = form.shape.keys().iter().find(|column| column.step.key == key);
        if column.is_none() {
            return Err("must be one of the keys of `columns`".into());
        }
        vec![Step::plain(key)]
    } else if key == "." && matches!(form.shape, Shape::Map) {
        Vec::new()
    } else if kind.message.is_none() && kind.map_value.is_some() {
        return Err("the entries are plain values; write `.` for one".into());
    } else {
        steps(key, kind.message.as_ref())?
    };
    if matches!(form.shape, Shape::List | Shape::Inline(_)) && path[0].key == form.naming.action.key
    {
        return Err("is the action's name, and not one of its values".into());
    }

    let field = match path.last() {
        Some(step) => step.field.as_ref(),
        None => kind.map_value.as_ref(),
    };
    let leaf = match field {
        Some(field) => Some(checkable_leaf(field, written)?),
        None => column.and_then(|column| column.leaf.clone()),
    };
    let range = range(written, leaf.as_ref())?;
    let max_age = written.max_age.map(|age| age.0);
    Ok(Check { key: key.into(), reading: values.insert(&path), range, max_age })
}

/// A bound needs a number. `max_age` also takes a string or a timestamp.
fn checkable_leaf(field: &FieldDescriptor, written: &EntryCheck) -> Result<Leaf, String> {
    let name = field.full_name();
    match Leaf::of(field) {
        Some(leaf) if leaf.is_number() || written.max_age.is_some() => Ok(leaf),
        _ if written.max_age.is_none() => Err(format!("`{name}` is not a number")),
        _ => Err(format!("`{name}` is not a number, a string or a Timestamp")),
    }
}

fn range(written: &EntryCheck, leaf: Option<&Leaf>) -> Result<Range, String> {
    // As a float, 0.1 is a little more than as a double, and it must still pass `max: 0.1`.
    let rounded = |bound: Option<f64>| match (bound, leaf) {
        (Some(bound), Some(leaf)) => Some(leaf.rounded(bound)),
        _ => bound,
    };
    let [above, min, max, below] =
        [written.above, written.min, written.max, written.below].map(rounded);
    let range = Range { above, min, max, below };
    let lowest = [above, min].into_iter().flatten().reduce(f64::max);
    let highest = [max, below].into_iter().flatten().reduce(f64::min);
    if let (Some(lowest), Some(highest)) = (lowest, highest)
        && !range.holds(lowest.midpoint(highest))
    {
        return Err("no number lies within these bounds".into());
    }
    Ok(range)
}

/// Returns, for each action, the numbers of its prior that `detect_reset` compares an entry with.
/// A key with a `max_age` holds a time, which is no part of the state, so it is left out.
fn priors(
    section: &Section<'_>,
    rules: &Rules,
    checks: &Checks,
    kind: &EntryType,
    form: &Form,
    values: &mut Values,
) -> Result<Vec<Vec<(usize, Reading)>>, String> {
    let is_time = |index| checks.keys.iter().any(|it| it.reading == index && it.max_age.is_some());
    let mut priors = Vec::new();
    for index in 0..rules.actions.names().len() + usize::from(form.has_own_actions()) {
        let Some((_, prior)) = section.keys.prior_of(rules.actions.names().get(index)) else {
            priors.push(Vec::new());
            continue;
        };
        let mut numbers = Numbers { path: Vec::new(), values, found: Vec::new() };
        if form.shape.has_columns() {
            numbers.of_columns(prior, form.shape.keys())?;
        } else {
            numbers.collect(prior, kind.map_value.as_ref(), kind.message.as_ref())?;
        }
        let mut found = numbers.found;
        found.retain(|&(index, _)| !is_time(index));
        if found.is_empty() {
            let action = rules.actions.name(index);
            return Err(format!("the prior of `{action}` has no number to compare"));
        }
        priors.push(found);
    }
    Ok(priors)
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
            self.path.push(match &field {
                Some(field) => Step::of(field.clone()),
                None => Step::plain(&key),
            });
            self.collect(member, field.as_ref(), inner.as_ref())?;
            self.path.pop();
        }
        Ok(())
    }

    fn of_columns(&mut self, prior: &Value, columns: &[StateKey]) -> Result<(), String> {
        for StateKey { step, .. } in columns {
            if prior[&step.key].is_array() || prior[&step.key].is_object() {
                return Err(format!("cannot compare `{}`, which is not a single number", step.key));
            }
            self.path = vec![Step::plain(&step.key)];
            self.add(&prior[&step.key], step.field.as_ref())?;
        }
        Ok(())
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
