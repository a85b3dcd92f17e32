//! Reads and edits the parts that Kubernetes objects have in common.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::tools::yaml::text;

/// The label that names a Helm release, or a set of sordino's own objects.
pub const INSTANCE: &str = "app.kubernetes.io/instance";
pub const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];
/// Where a container names one of its ports for the kubelet to call.
pub const HANDLERS: [&str; 5] = [
    "/startupProbe",
    "/livenessProbe",
    "/readinessProbe",
    "/lifecycle/postStart",
    "/lifecycle/preStop",
];

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"]).unwrap_or_default()
}

pub fn namespace(object: &Value) -> Option<&str> {
    text(&object["metadata"]["namespace"]).filter(|namespace| !namespace.is_empty())
}

pub fn kind(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}

/// How a message names an object, as in "Service `ads`".
pub fn title(object: &Value) -> String {
    format!("{} `{}`", kind(object), name(object))
}

/// The core API's group is the empty string.
pub fn group(object: &Value) -> &str {
    let version = object["apiVersion"].as_str().unwrap_or_default();
    match version.split_once('/') {
        Some((group, _)) => group,
        None => "",
    }
}

pub fn is(object: &Value, of_group: &str, kind: &str) -> bool {
    object["kind"] == kind && group(object) == of_group
}

pub fn is_service(object: &Value) -> bool {
    is(object, "", "Service")
}

/// What tells an object from the others of its kind.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name {
    namespace: Option<String>,
    name: String,
}

pub type Names = HashSet<Name>;

impl Name {
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        Self { namespace: namespace.map(Into::into), name: name.into() }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(namespace(object), name(object))
    }

    /// The name of another object in the same namespace as `object`.
    pub fn beside(object: &Value, name: &str) -> Self {
        Self::new(namespace(object), name)
    }
}

/// Looks up the object that is meant by `name` in `namespace`. An object that names no namespace
/// goes into whichever it is applied to, so it counts too.
pub fn find<'m, T>(
    objects: &'m HashMap<Name, T>,
    namespace: Option<&str>,
    name: &str,
) -> Option<&'m T> {
    objects.get(&Name::new(namespace, name)).or_else(|| objects.get(&Name::new(None, name)))
}

/// What tells an object from all others.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    pub group: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl Identity {
    pub fn of(object: &Value) -> Self {
        Self {
            group: group(object).into(),
            kind: kind(object).into(),
            namespace: namespace(object).map(Into::into),
            name: name(object).into(),
        }
    }
}

pub fn is_tcp(port: &Value) -> bool {
    port["protocol"].as_str().is_none_or(|protocol| protocol == "TCP")
}

/// The items of the list at a JSON pointer. If no list is there, it has none.
pub fn items<'v>(value: &'v Value, pointer: &str) -> &'v [Value] {
    match value.pointer(pointer) {
        Some(Value::Array(items)) => items,
        _ => &[],
    }
}

pub fn items_mut<'v>(value: &'v mut Value, pointer: &str) -> &'v mut [Value] {
    match value.pointer_mut(pointer) {
        Some(Value::Array(items)) => items,
        _ => &mut [],
    }
}

/// The keys and values of a map. Anything else has none.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn has_entries(value: &Value) -> bool {
    entries(value).next().is_some()
}

/// The init containers of a pod's spec, and then its other containers.
pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.iter().flat_map(|key| items(&pod[key], ""))
}

/// The list under `key` of a map, which is made if it is absent.
pub fn list<'v>(map: &'v mut Value, key: &str) -> Result<&'v mut Vec<Value>, String> {
    member(map, key, Vec::<Value>::new().into())?
        .as_array_mut()
        .ok_or_else(|| format!("`{key}` is not a list"))
}

/// The map under `key` of a map, which is made if it is absent.
pub fn map<'v>(map: &'v mut Value, key: &str) -> Result<&'v mut Value, String> {
    let member = member(map, key, Map::new().into())?;
    if member.is_object() { Ok(member) } else { Err(format!("`{key}` is not a map")) }
}

fn member<'v>(map: &'v mut Value, key: &str, empty: Value) -> Result<&'v mut Value, String> {
    let members = map.as_object_mut().ok_or_else(|| format!("`{key}` is not in a map"))?;
    let member = members.entry(key).or_insert(Value::Null);
    if member.is_null() {
        *member = empty;
    }
    Ok(member)
}

/// Whether a container's port is this TCP port.
pub fn is_port(port: &Value, number: u16) -> bool {
    port["containerPort"] == number && is_tcp(port)
}

/// The port in the annotation `prometheus.io/port`.
pub fn scraped_port(metadata: &Value) -> Option<u64> {
    text(&metadata["annotations"]["prometheus.io/port"])?.parse().ok()
}

/// The names of the Services that an Ingress leads to.
pub fn backends(ingress: &Value) -> impl Iterator<Item = &str> {
    let paths = items(ingress, "/spec/rules").iter().flat_map(|rule| items(rule, "/http/paths"));
    let backends = paths.map(|path| &path["backend"]).chain([&ingress["spec"]["defaultBackend"]]);
    backends.filter_map(|backend| text(&backend["service"]["name"]))
}
