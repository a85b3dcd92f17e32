//! Flags and environment variables, laid over the file before it is checked.

use serde_json::Value;

use super::problem::Problems;

/// Later overrides win.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    values: Vec<Override>,
    /// Variables that cannot be used, each with the reason.
    pub ignored: Vec<(String, String)>,
    pub pod: String,
}

#[derive(Debug, Clone)]
struct Override {
    key: &'static str,
    origin: String,
    value: Value,
}

impl Overrides {
    /// Sets the dotted `key`; a map is added to the file's. Problems are blamed on `origin`.
    pub fn set(&mut self, key: &'static str, origin: &str, value: impl Into<Value>) {
        self.values.push(Override { key, origin: origin.to_owned(), value: value.into() });
    }

    pub fn apply(&self, document: &mut Value, problems: &mut Problems) {
        for (variable, reason) in &self.ignored {
            problems.warn_of(variable, reason);
        }
        for Override { key, origin, value } in &self.values {
            let path: Vec<&str> = key.split('.').collect();
            problems.overridden(&path, origin);
            match (slot(document, &path), value) {
                (Some(Value::Object(members)), Value::Object(more)) => members.extend(more.clone()),
                (Some(slot), _) => *slot = value.clone(),
                // A section on the way is not a map, which the check of the shape will report.
                (None, _) => {}
            }
        }
    }
}

/// The place of a key's value. It creates the sections that lead there.
fn slot<'d>(document: &'d mut Value, path: &[&str]) -> Option<&'d mut Value> {
    let mut value = document;
    for key in path {
        if !value.is_object() && !value.is_null() {
            return None;
        }
        value = &mut value[*key];
    }
    Some(value)
}
