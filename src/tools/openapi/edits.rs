//! What one rule does to a request's body, by dotted paths.

use serde_json::{Value, json};

use crate::config::file::Decision;
use crate::decision::codec::{EACH, INPUTS, Shape};
use crate::decision::policy::{Name, Rule, Treatment};
use crate::decision::route::Route;

/// The name of a made-up action, for a route whose requests bring their own.
const ANY_ACTION: &str = "any_action";

#[derive(Default)]
pub struct Edits {
    pub written: Vec<Written>,
    pub removed: Vec<String>,
    /// What the caller has to have sent for those edits to be made.
    pub sent: Vec<String>,
}

pub struct Written {
    /// What a message calls it.
    pub what: String,
    pub path: String,
    pub value: Value,
}

impl Edits {
    /// `own_action` is a name that the service takes, for a request that names its own actions.
    pub fn of(route: &Route, keys: &Decision, rule: &Rule, own_action: Option<Name>) -> Self {
        let mut edits = Self::default();
        let fields = &rule.fields;
        let in_head = route.head_fields.indices();
        for field in (fields.edits.set - in_head).iter() {
            let path = fields.names[field].to_string();
            edits.sent.extend(item_of(&path));
            let value = route.codec.default_value(fields.edits, field);
            edits.written.push(Written { what: format!("the default of `{path}`"), path, value });
        }
        for path in fields.names_of(fields.edits.dropped - in_head) {
            edits.remove(path);
        }
        match (rule.treatment, &route.codec.form().shape) {
            (Treatment::Fill, _) => edits.fill(route, keys, rule, own_action),
            (Treatment::Strip, Shape::Map | Shape::List) => edits.remove(posteriors_path(keys)),
            (Treatment::Strip, Shape::Columns(_)) => {
                keys.columns.values().for_each(|path| edits.remove(path));
            }
            _ => {}
        }
        edits
    }

    fn remove(&mut self, path: &str) {
        self.sent.push(path.into());
        self.removed.push(path.into());
    }

    fn write(&mut self, path: &str, value: Value) {
        let what = format!("what fill writes at `{path}`");
        self.written.push(Written { what, path: path.into(), value });
    }

    fn fill(&mut self, route: &Route, keys: &Decision, rule: &Rule, own_action: Option<Name>) {
        let form = route.codec.form();
        let required = rule.required.indices().iter();
        let mut actions = Vec::from_iter(required.map(|&it| route.rules.actions.name(it).clone()));
        if form.has_own_actions() && actions.is_empty() {
            actions.push(own_action.unwrap_or(Name::Text(ANY_ACTION.into())));
        }
        let prior = |action| match keys.prior_of(Some(action)) {
            Some((_, prior)) => prior.clone(),
            None => Value::Null,
        };
        let path = posteriors_path(keys);
        match &form.shape {
            Shape::Map => {
                self.write(path, actions.iter().map(|it| (it.to_string(), prior(it))).collect());
            }
            Shape::List => {
                let entry = |action| {
                    let mut entry = prior(action);
                    entry[&keys.action_key] = json!(action);
                    entry
                };
                self.write(path, actions.iter().map(entry).collect());
            }
            Shape::Inline(_) => {
                self.sent.push(format!("{path}.{EACH}"));
                let state = actions.first().map(prior).unwrap_or_default();
                for (key, value) in state.as_object().into_iter().flatten() {
                    self.write(&format!("{path}.{EACH}.{key}"), value.clone());
                }
            }
            Shape::Columns(_) => {
                for (key, path) in &keys.columns {
                    self.write(path, actions.iter().map(|it| prior(it)[key].clone()).collect());
                }
            }
            Shape::Tensors(_, tensor) => {
                let mut tensors = Vec::new();
                for (key, name) in &keys.columns {
                    tensors.push(json!({
                        "name": name,
                        "shape": Value::from_iter(tensor.shape.iter().map(|size| size.abs())),
                        "datatype": tensor.datatype,
                        "data": Value::from_iter(actions.iter().map(|it| prior(it)[key].clone())),
                    }));
                }
                self.write(INPUTS, tensors.into());
            }
            Shape::None => {}
        }
    }
}

/// The first spelling of the posteriors, which is the one that `fill` creates.
pub fn posteriors_path(keys: &Decision) -> &str {
    keys.fields.posteriors.as_slice()[0].trim_start_matches("$.")
}

/// The innermost item of an array that a path leads through. sordino creates no item.
fn item_of(path: &str) -> Option<String> {
    let keys: Vec<_> = path.split('.').collect();
    let last = keys.iter().rposition(|key| *key == EACH)?;
    Some(keys[..=last].join("."))
}
