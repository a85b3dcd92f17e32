//! Checks the chart's values against `values.schema.json`, the schema that Helm uses too.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use crate::config::problem::{Problems, unknown_key};
use crate::config::shape;

const SCHEMA: &str = include_str!("../../../../charts/sordino/values.schema.json");

pub fn check(values: &Value, problems: &mut Problems) {
    let schema: Value = serde_json::from_str(SCHEMA).expect("a test reads it");
    let validator = jsonschema::validator_for(&schema).expect("a test compiles it");
    for error in validator.iter_errors(values) {
        let path: Vec<String> = error.instance_path().iter().map(|it| it.to_string()).collect();
        let path: Vec<&str> = path.iter().map(String::as_str).collect();
        let rules = rules_behind(&error, &schema);
        if let ValidationErrorKind::AdditionalProperties { unexpected } = error.kind() {
            let known = rules["properties"].as_object().into_iter().flat_map(|it| it.keys());
            for key in unexpected {
                let message = unknown_key(key, known.clone().map(String::as_str));
                problems.add_another(&[&path[..], &[key]].concat(), message);
            }
        } else if let Err(message) = shape::check_alone(error.instance(), rules) {
            // A wrong type or number is told in the same words as in the config.
            problems.add(&path, message);
        } else if let Some(description) = rules["description"].as_str() {
            problems.add_another(&path, format!("{error}. {description}"));
        } else {
            problems.add_another(&path, error.to_string());
        }
    }
}

/// The part of the schema that has the keyword which failed.
fn rules_behind<'s>(error: &ValidationError<'_>, schema: &'s Value) -> &'s Value {
    let (parent, _keyword) = error.schema_path().as_str().rsplit_once('/').unwrap_or_default();
    schema.pointer(parent).unwrap_or(&Value::Null)
}
