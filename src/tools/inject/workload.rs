//! What other objects need to know of a workload's pods.

use std::fmt;

use serde_json::Value;

use super::object::{self, is, items};
use super::yaml::text;

/// Labels that controllers add to pods. A selector may name them, and a template does not have them.
const ADDED_LABELS: [&str; 5] = [
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "statefulset.kubernetes.io/pod-name",
];

pub(super) struct Workload {
    kind: String,
    pub(super) name: String,
    pub(super) namespace: Option<String>,
    labels: Value,
    pub(super) selector: Value,
    /// A StatefulSet's headless Service, which gives its pods their names.
    pub(super) governing_service: Option<String>,
    /// Its containers and their ports, for a message.
    pub(super) containers: String,
    /// The ports that its containers declared before any edit.
    pub(super) ports: Vec<Value>,
    /// The name that the app's port had. It is set for a workload that gains the sidecar.
    pub(super) port_name: Option<String>,
}

pub(super) fn is_workload(object: &Value) -> bool {
    ["Deployment", "StatefulSet", "DaemonSet"].iter().any(|kind| is(object, "apps", kind))
        || is(object, "argoproj.io", "Rollout")
}

impl Workload {
    pub(super) fn of(object: &Value) -> Self {
        let containers = items(object, "/spec/template/spec/containers");
        let describe = |container: &Value| {
            let ports = items(container, "/ports").iter().map(|it| it["containerPort"].to_string());
            let ports = ports.collect::<Vec<_>>().join(", ");
            format!("{} [{ports}]", text(&container["name"]).unwrap_or_default())
        };
        Self {
            kind: object["kind"].as_str().unwrap_or_default().into(),
            name: object::name(object).into(),
            namespace: object::namespace(object).map(Into::into),
            labels: object["spec"]["template"]["metadata"]["labels"].clone(),
            selector: object["spec"]["selector"].clone(),
            governing_service: text(&object["spec"]["serviceName"]).map(Into::into),
            containers: containers.iter().map(describe).collect::<Vec<_>>().join(", "),
            ports: containers.iter().flat_map(|it| items(it, "/ports")).cloned().collect(),
            port_name: None,
        }
    }

    /// An object with no namespace goes into whichever it is applied to.
    pub(super) fn is_beside(&self, object: &Value) -> bool {
        self.namespace.as_deref().zip(object::namespace(object)).is_none_or(|(a, b)| a == b)
    }

    /// Whether a Service selects these pods.
    pub(super) fn is_behind(&self, service: &Value) -> bool {
        let selector = &service["spec"]["selector"];
        is(service, "", "Service")
            && self.is_beside(service)
            && selector.as_object().is_some_and(|labels| !labels.is_empty())
            && has_labels(&self.labels, selector)
    }

    pub(super) fn matches(&self, selector: &Value) -> bool {
        selects(selector, &self.labels)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind, self.name)
    }
}

/// Evaluates a label selector.
pub(super) fn selects(selector: &Value, labels: &Value) -> bool {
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
    has_labels(labels, &selector["matchLabels"])
        && items(selector, "/matchExpressions").iter().all(holds)
}

fn has_labels(labels: &Value, wanted: &Value) -> bool {
    let mut wanted = wanted.as_object().into_iter().flatten();
    wanted.all(|(key, value)| ADDED_LABELS.contains(&&**key) || text(&labels[key]) == text(value))
}
