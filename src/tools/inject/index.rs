//! Finds objects by their labels or their name, in a time that does not grow with the stream.

use std::cell::Cell;
use std::collections::HashMap;

use serde_json::Value;

use super::object::{self, entries, items};
use crate::tools::yaml::{spelling, text};

/// A selector with no label has to look at every object of its namespace, so many such selectors
/// would take quadratic time. This bounds the total.
const MAX_EXAMINED: usize = 2_000_000;

/// Labels that controllers add to pods. A selector may name them, and a template does not have them.
const ADDED_LABELS: [&str; 5] = [
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "statefulset.kubernetes.io/pod-name",
];

/// What other objects refer to an object by.
pub struct Meta {
    pub name: String,
    pub namespace: Option<String>,
    labels: Value,
}

impl Meta {
    pub fn of(object: &Value, labels: &Value) -> Self {
        let namespace = object::namespace(object).map(Into::into);
        Self { name: object::name(object).into(), namespace, labels: labels.clone() }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    All,
    Name(String),
    Label(String, String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Scope {
    Everywhere,
    Namespace(Option<String>),
}

pub struct Index<T> {
    all: Vec<T>,
    /// For each scope and key, the positions in `all` of the objects that have that key.
    positions: HashMap<(Scope, Key), Vec<usize>>,
    /// How many objects the searches have looked at so far.
    examined: Cell<usize>,
}

impl<T: AsRef<Meta>> Index<T> {
    pub fn new(all: Vec<T>) -> Self {
        let mut positions = HashMap::<_, Vec<_>>::new();
        for (position, meta) in all.iter().map(T::as_ref).enumerate() {
            for key in keys(&meta.labels).chain([Key::Name(meta.name.clone())]) {
                for scope in [Scope::Everywhere, Scope::Namespace(meta.namespace.clone())] {
                    positions.entry((scope, key.clone())).or_default().push(position);
                }
            }
        }
        Self { all, positions, examined: Cell::new(0) }
    }

    pub fn all(&self) -> &[T] {
        &self.all
    }

    /// Evaluates a label selector. With no namespace, it looks in all of them.
    pub fn selected(&self, namespace: Option<&str>, selector: &Value) -> Vec<&T> {
        let mut found = self.candidates(namespace, keys(&selector["matchLabels"]));
        found.retain(|it| selects(selector, &it.as_ref().labels));
        found
    }

    pub fn named(&self, namespace: Option<&str>, name: &str) -> Vec<&T> {
        self.candidates(namespace, [Key::Name(name.into())].into_iter())
    }

    /// Past the limit nothing is found any more, so call this before the results are used.
    pub fn check_the_limit(&self) -> Result<(), String> {
        if self.examined.get() > MAX_EXAMINED {
            Err(format!(
                "the selectors in the manifests cover more than {MAX_EXAMINED} objects in all; \
                 pass them in several parts"
            ))
        } else {
            Ok(())
        }
    }

    /// The objects that have the rarest of `keys`. Only they can have all of the keys.
    fn candidates(&self, namespace: Option<&str>, keys: impl Iterator<Item = Key>) -> Vec<&T> {
        // An object with no namespace goes into whichever it is applied to.
        let scopes = match namespace {
            Some(own) => vec![Scope::Namespace(Some(own.into())), Scope::Namespace(None)],
            None => vec![Scope::Everywhere],
        };
        let count = |key: &Key| -> usize {
            scopes.iter().map(|scope| self.positions_of(scope, key).len()).sum()
        };
        let Some(rarest) = keys.min_by_key(count) else { return Vec::new() };
        if !self.spend(count(&rarest)) {
            return Vec::new();
        }
        let positions = scopes.iter().flat_map(|scope| self.positions_of(scope, &rarest));
        positions.map(|&position| &self.all[position]).collect()
    }

    fn positions_of(&self, scope: &Scope, key: &Key) -> &[usize] {
        match self.positions.get(&(scope.clone(), key.clone())) {
            Some(positions) => positions,
            None => &[],
        }
    }

    /// Counts that many objects as examined, and says whether the total is still within the limit.
    pub fn spend(&self, objects: usize) -> bool {
        self.examined.set(self.examined.get() + objects);
        self.examined.get() <= MAX_EXAMINED
    }
}

fn keys(labels: &Value) -> impl Iterator<Item = Key> {
    let key = |(key, value): (&String, &Value)| Key::Label(key.clone(), spelling(value));
    written(labels).map(key).chain([Key::All])
}

/// Leaves out the labels that controllers add.
fn written(labels: &Value) -> impl Iterator<Item = (&String, &Value)> {
    entries(labels).filter(|(key, _)| !ADDED_LABELS.contains(&key.as_str()))
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let label = text(&labels[expression["key"].as_str().unwrap_or_default()]);
        let is_listed = || items(expression, "/values").iter().any(|value| text(value) == label);
        match expression["operator"].as_str() {
            Some("In") => is_listed(),
            Some("NotIn") => !is_listed(),
            Some("Exists") => label.is_some(),
            _ => label.is_none(),
        }
    };
    written(&selector["matchLabels"]).all(|(key, value)| spelling(&labels[key]) == spelling(value))
        && items(selector, "/matchExpressions").iter().all(holds)
}
