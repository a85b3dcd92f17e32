//! Finds the selectors of pods in an object whose schema is not known.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use super::keys::{all_members, has_any};
use crate::tools::inject::object::{entries, items};
use crate::tools::yaml::text;

/// Gives each as a Kubernetes label selector. A part that is not understood is left out, so that the
/// result selects more pods and never fewer.
pub fn pod_selectors(value: &Value, is_skipped: &dyn Fn(&str) -> bool) -> Vec<Value> {
    let is_skipped = |key: &str| is_skipped(key) || has_any(key, &["namespace", "node", "account"]);
    let mut selectors = Vec::new();
    for (key, selector) in all_members(value, &is_skipped) {
        if selector.is_null() || !has_any(key, &["selector", "toendpoints"]) {
            continue;
        }
        selectors.push(match text(selector) {
            Some(expression) => of_calicos_expression(expression),
            None => of_labels(selector),
        });
    }
    selectors
}

/// It reads the form `app == 'ads' && tier == 'web'`.
fn of_calicos_expression(expression: &str) -> Value {
    static EQUALITY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([\w./-]+) *== *['"]([^'"]*)"#).expect("it is valid"));
    let mut labels = Map::new();
    // With an "or" or a "not", a pod may be selected although it lacks one of the labels.
    if !expression.contains(['|', '!']) {
        for term in EQUALITY.captures_iter(expression) {
            let (_, [key, value]) = term.extract();
            if !key.starts_with("projectcalico.org/") {
                labels.insert(key.into(), value.into());
            }
        }
    }
    json!({"matchLabels": labels})
}

/// The labels are under `matchLabels`, under `labels`, or in the selector itself.
fn of_labels(selector: &Value) -> Value {
    let places = [&selector["matchLabels"], &selector["labels"]];
    let given = places.into_iter().find(|place| place.is_object()).unwrap_or(selector);
    let mut labels = Map::new();
    for (key, value) in entries(given) {
        if value.is_string()
            && let Some(key) = pod_label(key)
        {
            labels.insert(key.into(), value.clone());
        }
    }
    let mut expressions = Vec::new();
    for expression in items(selector, "/matchExpressions") {
        if let Some(key) = text(&expression["key"]).and_then(pod_label) {
            let (operator, values) = (&expression["operator"], &expression["values"]);
            expressions.push(json!({"key": key, "operator": operator, "values": values}));
        }
    }
    json!({"matchLabels": labels, "matchExpressions": expressions})
}

/// Cilium writes a label's source before it, as in `k8s:app`. It also has labels of its own, such
/// as one for the namespace, which no pod template has.
fn pod_label(key: &str) -> Option<&str> {
    let key = key.rsplit(':').next()?;
    if key.starts_with("io.kubernetes.") || key.starts_with("io.cilium.") {
        return None;
    }
    Some(key)
}
