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
            // A section that is not a map is left for the check of the shape to report.
            let slot = path.iter().try_fold(&mut *document, |section, key| {
                (section.is_object() || section.is_null()).then(|| &mut section[*key])
            });
            match (slot, value) {
                (Some(Value::Object(members)), Value::Object(more)) => members.extend(more.clone()),
                (Some(slot), _) => *slot = value.clone(),
                (None, _) => {}
            }
        }
    }
}
