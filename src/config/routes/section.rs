//! One route's part of the file: what it inherits, and where its problems are reported.

use indexmap::IndexMap;
use serde_json::Value;

use crate::config::file::{Decision, Shape};
use crate::config::problem::{Problems, closest};

const NOT_INHERITED: [&str; 3] = ["paths", "each", "protobuf"];

/// Gives each route the keys of `decision` that it omits.
pub fn inherit(document: &mut Value) {
    let Some(decision) = document.get("decision").and_then(Value::as_object).cloned() else {
        return;
    };
    let Some(Value::Object(routes)) = document.get_mut("routes") else { return };
    for route in routes.values_mut().filter_map(Value::as_object_mut) {
        for (key, inherited) in &decision {
            if NOT_INHERITED.contains(&key.as_str()) {
                continue;
            }
            let own = route.entry(key).or_insert_with(|| inherited.clone());
            // Each member of `fields` is inherited by itself.
            if key == "fields"
                && let (Value::Object(own), Value::Object(inherited)) = (own, inherited)
            {
                for (field, value) in inherited {
                    own.entry(field).or_insert_with(|| value.clone());
                }
            }
        }
    }
}

/// The three keys that name fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldKey {
    Defaults,
    Drop,
    Required,
}

/// One of those keys, as the route or a rule has it.
pub struct FieldList<'s> {
    pub key: FieldKey,
    pub path: Vec<&'s str>,
    /// Each name, with its value if it is a default.
    pub entries: Vec<(&'s str, Option<&'s Value>)>,
}

impl<'s> FieldList<'s> {
    fn of_defaults(rule: &[&'s str], defaults: &'s IndexMap<String, Value>) -> Self {
        let entries = defaults.iter().map(|(name, value)| (name.as_str(), Some(value))).collect();
        Self { key: FieldKey::Defaults, path: [rule, &["defaults"]].concat(), entries }
    }

    fn of_names(rule: &[&'s str], key: FieldKey, names: &'s [String]) -> Self {
        let word = if key == FieldKey::Drop { "drop" } else { "required" };
        Self {
            key,
            path: [rule, &[word]].concat(),
            entries: names.iter().map(|name| (name.as_str(), None)).collect(),
        }
    }
}

pub struct Section<'s> {
    /// The route's name. `decision` has none.
    pub name: Option<&'s str>,
    /// Its keys, including those that it inherits.
    pub keys: &'s Decision,
    /// The whole document, before any route inherited.
    pub written: &'s Value,
    pub problems: &'s mut Problems,
}

impl<'s> Section<'s> {
    fn own_path(&self) -> Vec<&'s str> {
        match self.name {
            Some(name) => vec!["routes", name],
            None => vec!["decision"],
        }
    }

    /// A route inherits each member of `fields` by itself, and every other key as a whole. So only
    /// that much of `path` is looked up.
    fn is_written_under(&self, section: &[&str], path: &[&str]) -> bool {
        let unit = &path[..if path[0] == "fields" { 2 } else { 1 }];
        section.iter().chain(unit).try_fold(self.written, |value, key| value.get(key)).is_some()
    }

    /// Whether the route's own section has the key.
    pub fn has_own(&self, path: &[&str]) -> bool {
        self.is_written_under(&self.own_path(), path)
    }

    pub fn inherits(&self, path: &[&str]) -> bool {
        !self.has_own(path)
            && !NOT_INHERITED.contains(&path[0])
            && self.is_written_under(&["decision"], path)
    }

    /// Whether the key is written anywhere, and so is not at its default.
    pub fn is_set(&self, path: &[&str]) -> bool {
        self.has_own(path) || self.inherits(path)
    }

    /// Where the key is written, or would be.
    fn place<'p>(&self, path: &[&'p str]) -> Vec<&'p str>
    where
        's: 'p,
    {
        let section = if self.inherits(path) { vec!["decision"] } else { self.own_path() };
        [&section, path].concat()
    }

    /// What is wrong with an inherited key may be wrong only for this route.
    fn inheritor(&self, path: &[&str]) -> Option<&'s str> {
        if self.inherits(path) { self.name } else { None }
    }

    /// Whether the key, or a section that holds it, was already found wrong.
    pub fn is_wrong(&self, path: &[&str]) -> bool {
        self.problems.covers(&[&self.own_path(), path].concat())
            || self.problems.covers(&self.place(path))
    }

    pub fn error(&mut self, path: &[&str], message: impl Into<String>) {
        self.problems.add_for(self.inheritor(path), &self.place(path), message.into());
    }

    /// Returns the value, or reports the error under `path`.
    pub fn take<T>(&mut self, path: &[&str], result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.error(path, message)).ok()
    }

    /// An error, unless it only follows from an earlier one.
    pub fn first_error(&mut self, path: &[&str], message: impl Into<String>) {
        if !self.is_wrong(path) {
            self.error(path, message);
        }
    }

    pub fn warn(&mut self, path: &[&str], message: impl Into<String>) {
        self.problems.warn_for(self.inheritor(path), &self.place(path), message.into());
    }

    /// Reports a mistake in the `{name}` templates of the route's paths.
    ///
    /// In a `decision` without `each` or `protobuf`, the config's format allows braces that are
    /// meant literally, so there it is only a warning.
    pub fn template_error(&mut self, path: &[&str], message: impl Into<String>) {
        if self.name.is_none() && self.keys.each.is_none() && self.keys.protobuf.is_none() {
            self.warn(path, message);
        } else {
            self.error(path, message);
        }
    }

    /// An error, but only a warning for an inherited key, which may be meant for other routes.
    pub fn misfit(&mut self, path: &[&str], message: impl Into<String>) {
        if self.inherits(path) { self.warn(path, message) } else { self.error(path, message) }
    }

    /// Whether the route looks at posteriors. One that does not has only named fields.
    pub fn judges_posteriors(&self) -> bool {
        let Decision { actions, fields, shape, .. } = self.keys;
        !actions.is_empty() || fields.candidates.is_some() || *shape == Shape::Inline
    }

    /// The route's three lists, and then those that its rules have of their own.
    pub fn field_lists(&self) -> Vec<FieldList<'s>> {
        let keys = self.keys;
        let mut lists = vec![
            FieldList::of_defaults(&[], &keys.defaults),
            FieldList::of_names(&[], FieldKey::Drop, &keys.drop),
            FieldList::of_names(&[], FieldKey::Required, &keys.required),
        ];
        let mut add = |rule: &[&'s str],
                       defaults: &'s Option<_>,
                       drop: &'s Option<Vec<_>>,
                       required: &'s Option<Vec<_>>| {
            if let Some(defaults) = defaults {
                lists.push(FieldList::of_defaults(rule, defaults));
            }
            if let Some(names) = drop {
                lists.push(FieldList::of_names(rule, FieldKey::Drop, names));
            }
            if let Some(names) = required {
                lists.push(FieldList::of_names(rule, FieldKey::Required, names));
            }
        };
        for (name, rule) in &keys.variants {
            add(&["variants", name], &rule.defaults, &rule.drop, &rule.required);
        }
        let rule = &keys.unknown_variant;
        add(&["unknown_variant"], &rule.defaults, &rule.drop, &rule.required);
        lists
    }

    /// An empty `drop` counts too, so that a route can be set up before its fields are known.
    pub fn names_fields(&self) -> bool {
        self.has_own(&["drop"]) || self.field_lists().iter().any(|list| !list.entries.is_empty())
    }

    pub fn check_name_and_required_keys(&mut self) {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if self
            .name
            .is_some_and(|name| !(1..=64).contains(&name.len()) || !name.chars().all(is_plain))
        {
            let advice = "a route's name is a label: up to 64 letters, digits, `_`, `-` and `.`";
            self.problems.add(&self.own_path(), advice);
        }
        let Decision { paths, protobuf, variants, .. } = self.keys;
        let (judges, names_fields) = (self.judges_posteriors(), self.names_fields());
        for (key, is_lacking, meaning) in [
            (
                "paths",
                paths.is_empty() && protobuf.is_none(),
                "A POST to one of these is a decision request.",
            ),
            (
                "actions",
                !judges && !names_fields,
                "Every action that complete posteriors have. If requests bring their own, set \
                 `fields.candidates` or `shape: inline`.",
            ),
            (
                "variants",
                variants.is_empty() && (judges || !names_fields),
                "Rules by exact name or `prefix*`.",
            ),
        ] {
            if is_lacking && !self.is_wrong(&["protobuf"]) {
                self.first_error(&[key], format!("is required. {meaning}"));
            }
        }
    }
}

/// Where a route's section is in the file, such as `routes.rank`.
pub fn key_of_route(name: Option<&str>) -> String {
    match name {
        Some(name) => format!("routes.{name}"),
        None => "decision".into(),
    }
}

/// Ends a message about a name that is not among `valid`.
pub fn advice(name: &str, valid: &[String]) -> String {
    const SHOWN: usize = 20;
    // Enums are often spelled with their type in front, as in `ACTION_POD_1`.
    let suffix = format!("_{}", name.to_lowercase());
    let prefixed =
        || valid.iter().map(String::as_str).find(|it| it.to_lowercase().ends_with(&suffix));
    match closest(name, valid.iter().map(String::as_str)).or_else(prefixed) {
        Some(meant) => format!("; did you mean `{meant}`?"),
        None if valid.len() > SHOWN => format!(": {}, …", valid[..SHOWN].join(", ")),
        None => format!(": {}", valid.join(", ")),
    }
}
