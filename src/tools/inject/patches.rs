//! Writes what `inject` changed as kustomize patches, for a tool that has no pipe.
//!
//! They are JSON patches, because a strategic merge would duplicate the port's name. Each begins
//! with `test` operations for all that it relies on, so that it fails on manifests that have changed.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::object::{self, Identity, items};
use super::yaml::{literal, write};
use crate::config::short_hash;

/// What tells one item of a list from another.
const ITEM_KEYS: [&str; 4] = ["name", "port", "containerPort", "targetPort"];

pub(super) struct Patches {
    /// As kustomize and Flux both take them.
    patches: Vec<Value>,
    /// The objects that those expect to find.
    targets: Vec<Identity>,
    added: Vec<Value>,
}

impl Patches {
    /// `relied_on` has the Services that lead to sordino, which may have needed no change.
    pub(super) fn between(
        before: Vec<&mut Value>,
        after: Vec<&mut Value>,
        relied_on: impl Fn(&Value) -> bool,
    ) -> Result<Self, String> {
        let mut before: IndexMap<_, _> =
            before.into_iter().map(|it| (Identity::of(it), it)).collect();
        let mut this = Self { patches: Vec::new(), targets: Vec::new(), added: Vec::new() };
        for new in after {
            let identity = Identity::of(new);
            let Some(old) = before.swap_remove(&identity) else {
                // Only sordino's own objects are new, so any other has a twin.
                if new["metadata"]["labels"]["app.kubernetes.io/version"].is_null() {
                    return Err(format!("the manifests have {} twice", object::title(new)));
                }
                this.added.push(new.take());
                continue;
            };
            let operations = operations(old, new, relied_on(new));
            if !operations.is_empty() {
                this.patches.push(patch(&identity, &operations.into()));
                this.targets.push(identity);
            }
        }
        for (identity, old) in before {
            let deletion = json!({"$patch": "delete", "apiVersion": old["apiVersion"], "kind": old["kind"], "metadata": {"name": identity.name}});
            this.patches.push(patch(&identity, &deletion));
        }
        Ok(this)
    }

    /// One file, although kustomize takes resources only from others: each new object is generated
    /// as an empty ConfigMap, and a patch turns that into it.
    pub(super) fn component(mut self) -> String {
        let mut generated = Vec::new();
        for object in &self.added {
            let name =
                format!("sordino-{}", short_hash(format!("{:?}", Identity::of(object)).as_bytes()));
            let add = |path: String, value| json!({"op": "add", "path": path, "value": value});
            let members = |value| Value::as_object(value).into_iter().flatten();
            let top = members(object)
                .filter(|(key, _)| *key != "metadata")
                .map(|(key, it)| add(format!("/{key}"), it));
            let metadata =
                members(&object["metadata"]).map(|(key, it)| add(format!("/metadata/{key}"), it));
            let placeholder =
                Identity::of(&json!({"kind": "ConfigMap", "metadata": {"name": name}}));
            self.patches.push(patch(&placeholder, &top.chain(metadata).collect()));
            generated.push(json!({"name": name, "options": {"disableNameSuffixHash": true}}));
        }
        // kustomize passes over a patch whose target is gone, but not a replacement whose source is.
        let must_exist = |identity: &Identity| {
            let mut source = selector(identity, str::to_owned);
            let target =
                json!({"select": selector(identity, regex::escape), "fieldPaths": ["kind"]});
            source["fieldPath"] = "kind".into();
            json!({"source": source, "targets": [target]})
        };
        let mut component =
            json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"});
        if !generated.is_empty() {
            component["configMapGenerator"] = generated.into();
        }
        component["patches"] = self.patches.into();
        component["replacements"] = self.targets.iter().map(must_exist).collect();
        format!(
            "# Written by `sordino inject --emit kustomize`. Write it again when a `test` fails.\n{}",
            write(&component)
        )
    }

    /// Gives the text, and the objects that follow the patches in it. Flux's patches cannot add any.
    pub(super) fn post_renderers(self) -> (String, Vec<Value>) {
        let spec = json!({"spec": {"postRenderers": [{"kustomize": {"patches": self.patches}}]}});
        let heading = "# For the HelmRelease, from `sordino inject --emit flux`. Write it again when a `test` fails.";
        (format!("{heading}\n{}", write(&spec)), self.added)
    }
}

fn patch(target: &Identity, patch: &Value) -> Value {
    // kustomize trims a patch, which would take the line break off a text that ends it.
    json!({"target": selector(target, regex::escape), "patch": write(patch) + "# end\n"})
}

/// `spell` writes a name, which some of kustomize's selectors take as a regular expression.
fn selector(identity: &Identity, spell: fn(&str) -> String) -> Value {
    let spell = |name: &str| spell(name).replace("\\-", "-");
    let mut selector = json!({"kind": identity.kind, "name": spell(&identity.name)});
    if !identity.group.is_empty() {
        selector["group"] = identity.group.as_str().into();
    }
    if let Some(namespace) = &identity.namespace {
        selector["namespace"] = spell(namespace).into();
    }
    literal(selector)
}

fn operations(old: &Value, new: &Value, is_relied_on: bool) -> Vec<Value> {
    let changes = json_patch::diff(old, new).0;
    let mut tested = IndexSet::new();
    let ports = items(old, "/spec/ports").iter().enumerate().filter(|_| is_relied_on);
    let ports = ports.map(|(at, _)| format!("/spec/ports/{at}/targetPort"));
    for path in changes.iter().map(|change| change.path().to_string()).chain(ports) {
        let is_an_item = |path: &str| {
            path.rsplit_once('/')
                .and_then(|(list, _)| old.pointer(list))
                .is_some_and(Value::is_array)
        };
        let parents = path.match_indices('/').map(|(end, _)| &path[..end]);
        for item in parents.filter(|parent| is_an_item(parent)) {
            let keys = ITEM_KEYS.iter().map(|key| format!("{item}/{key}"));
            tested.extend(keys.filter(|key| old.pointer(key).is_some()));
        }
        // A new item displaces nothing. A new key must still be absent, which tests as null.
        if !is_an_item(&path) || old.pointer(&path).is_some() {
            tested.insert(path);
        }
    }
    let tests = tested
        .into_iter()
        .map(|path| json!({"op": "test", "path": path, "value": old.pointer(&path)}));
    tests.chain(changes.iter().map(|change| json!(change))).collect()
}
