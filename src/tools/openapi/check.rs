//! Where a config and the service's description disagree.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{Description, Operation, Schema};
use crate::codec::{INPUTS, Shape};
use crate::config::Config;
use crate::config::file::Decision;
use crate::policy::{Name, Rule, Treatment};
use crate::route::Route;

/// One sentence for each. A route with a protobuf schema is checked against that, and not here.
pub fn disagreements(config: &Config, description: &Description) -> Vec<String> {
    let mut all = IndexSet::new();
    for route in config.judge.routes.iter().filter(|route| route.method.is_none()) {
        let Some(keys) = config.keys_of(route.name.as_deref()) else { continue };
        for path in &route.paths {
            let found = match description.operation(path) {
                None => vec!["the service has no POST there that takes JSON".into()],
                Some(operation) => Comparison::of(route, keys, &operation),
            };
            all.extend(found.into_iter().map(|what| format!("{path}: {what}")));
        }
    }
    all.into_iter().collect()
}

struct Comparison<'c> {
    route: &'c Route,
    keys: &'c Decision,
    /// Of one decision request.
    request: Schema<'c>,
    found: Vec<String>,
}

impl<'c> Comparison<'c> {
    fn of(route: &'c Route, keys: &'c Decision, operation: &Operation<'c>) -> Vec<String> {
        let request = match keys.each.as_deref().map(|each| each.trim_start_matches("$.")) {
            None => operation.body.clone(),
            Some(each) => match operation.body.at(each) {
                Ok(items) => match items.and_then(|items| items.items()) {
                    Some(item) => item,
                    None => return Vec::new(),
                },
                Err(()) => return vec![format!("its body has no `{each}`, which `each` names")],
            },
        };
        let mut comparison = Self { route, keys, request, found: Vec::new() };
        comparison.actions(operation);
        for rule in route.rules.iter() {
            comparison.defaults(rule);
            if rule.treatment == Treatment::Fill {
                comparison.fill(rule);
            }
        }
        comparison.found
    }

    /// Of the first spelling, which is the one that `fill` creates.
    fn posteriors(&self) -> &'c str {
        self.keys.fields.posteriors.as_slice()[0].trim_start_matches("$.")
    }

    fn field(&mut self, path: &str) -> Option<Schema<'c>> {
        let unknown = |()| self.found.push(format!("its request has no field `{path}`"));
        self.request.at(path).map_err(unknown).ok()?
    }

    fn actions(&mut self, operation: &Operation<'_>) {
        let form = self.route.codec.form();
        let taken = match form.shape {
            Shape::None => return,
            Shape::Map | Shape::List | Shape::Inline(_) => self.field(self.posteriors()),
            Shape::Columns(_) | Shape::Tensors(..) => None,
        };
        if let Some(candidates) =
            self.keys.fields.candidates.as_ref().filter(|_| form.candidates.is_some())
            && !matches!(form.shape, Shape::Tensors(..))
        {
            self.field(&candidates.as_slice()[0]);
        }
        if form.has_own_actions() {
            return;
        }
        let taken = taken.map(|it| it.actions(&self.keys.action_key)).filter(|it| !it.is_empty());
        let theirs: IndexSet<_> = taken
            .unwrap_or_else(|| operation.answered_actions())
            .iter()
            .map(Name::to_string)
            .collect();
        let rules = &self.route.rules;
        for added in theirs.iter().filter(|name| rules.actions.index_of(name).is_none()) {
            self.found.push(format!("it has the action `{added}`, which the config lacks"));
        }
        let required =
            rules.iter().flat_map(|rule| rule.required.indices()).map(|&it| rules.actions.name(it));
        for retired in
            required.filter(|name| !theirs.is_empty() && !theirs.contains(&name.to_string()))
        {
            self.found.push(format!("it has no action `{retired}`, which the config requires"));
        }
    }

    fn defaults(&mut self, rule: &Rule) {
        for field in (rule.fields.edits.set - self.route.head_fields.indices()).iter() {
            let path = &rule.fields.names[field];
            let value = self.route.codec.default_value(rule.fields.edits, field);
            let schema = self.field(path);
            self.prove(&format!("the default of `{path}`"), schema, &value);
        }
    }

    fn fill(&mut self, rule: &Rule) {
        let (keys, form) = (self.keys, self.route.codec.form());
        let prior = |action| keys.prior_of(action).map_or(&Value::Null, |(_, prior)| prior);
        let actions =
            rule.required.indices().iter().map(|&index| self.route.rules.actions.name(index));
        let priors: Vec<_> = actions.map(|action| (action, prior(Some(action)))).collect();
        let path = self.posteriors();
        let what = format!("what fill writes at `{path}`");
        match &form.shape {
            Shape::Map | Shape::List | Shape::Inline(_) if form.has_own_actions() => {
                let entry = self.field(path).and_then(|it| it.items().or_else(|| it.values()));
                for prior in priors.iter().map(|(_, prior)| *prior).chain([prior(None)]) {
                    self.prove_entry(&what, entry.as_ref(), prior);
                }
            }
            Shape::Map => {
                let entries =
                    priors.iter().map(|(action, prior)| (action.to_string(), (*prior).clone()));
                let schema = self.field(path);
                self.prove(&what, schema, &entries.collect());
            }
            Shape::List => {
                let entry = |(action, prior): &(&Name, &Value)| {
                    let mut entry = (*prior).clone();
                    entry[&keys.action_key] = json!(action);
                    entry
                };
                let schema = self.field(path);
                self.prove(&what, schema, &priors.iter().map(entry).collect());
            }
            Shape::Columns(_) => {
                for (key, path) in &keys.columns {
                    let (what, column) =
                        (format!("what fill writes at `{path}`"), self.field(path));
                    if form.has_own_actions() {
                        self.prove(
                            &what,
                            column.as_ref().and_then(Schema::items),
                            &prior(None)[key],
                        );
                    }
                    if !priors.is_empty() {
                        self.prove(
                            &what,
                            column,
                            &priors.iter().map(|(_, it)| it[key].clone()).collect(),
                        );
                    }
                }
            }
            Shape::Tensors(_, tensor) => {
                for (key, name) in &keys.columns {
                    let (shape, data) = (
                        tensor.shape.iter().map(|it| it.abs()),
                        [&priors.first().map_or(prior(None), |it| it.1)[key]],
                    );
                    let value = json!({"name": name, "shape": Value::from_iter(shape), "datatype": tensor.datatype, "data": data});
                    let schema = self.field(INPUTS).and_then(|inputs| inputs.items());
                    self.prove(&format!("the tensor `{name}` that fill writes"), schema, &value);
                }
            }
            Shape::Inline(_) | Shape::None => {}
        }
    }

    /// An entry whose name comes from the caller. In a list or an inline item it is among other keys.
    fn prove_entry(&mut self, what: &str, entry: Option<&Schema<'_>>, prior: &Value) {
        let Some(entry) = entry else { return };
        if matches!(self.route.codec.form().shape, Shape::Map) {
            return self.prove(what, Some(entry.clone()), prior);
        }
        for (key, value) in prior.as_object().into_iter().flatten() {
            match entry.at(key) {
                Ok(schema) => self.prove(&format!("`{key}` of {what}"), schema, value),
                Err(()) => self.found.push(format!("it has no key `{key}` in {what}")),
            }
        }
        let is_lacking = |key: &&str| {
            entry.requires(key) && prior.get(key).is_none() && *key != self.keys.action_key
        };
        let lacking = entry.properties().into_iter().map(|(key, _)| key).find(is_lacking);
        if let Some(key) = lacking.filter(|_| matches!(self.route.codec.form().shape, Shape::List))
        {
            self.found.push(format!("it would refuse {what}, which lacks `{key}`"));
        }
    }

    fn prove(&mut self, what: &str, schema: Option<Schema<'_>>, value: &Value) {
        let refusal = schema.and_then(|schema| schema.refusal(value));
        self.found.extend(refusal.map(|why| format!("it would refuse {what}: {why}")));
    }
}
