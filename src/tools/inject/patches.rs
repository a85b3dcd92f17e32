//! Writes what `inject` changed as kustomize patches, for a tool that has no pipe.
//!
//! They are JSON patches, because a strategic merge would duplicate the port's name. Each begins
//! with `test` operations for all that it relies on, so that it fails on manifests that have changed.
//!
//! A patch cannot notice that its object was renamed if another object has that name with a prefix
//! or a suffix, as `ads-canary` has `ads`.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::object::{self, INSTANCE, Identity, entries, items};
use crate::config::short_hash;
use crate::tools::yaml::{literal, text, write};

/// What tells one item of a list from another.
const ITEM_KEYS: [&str; 4] = ["name", "port", "containerPort", "targetPort"];

/// Marks the objects that a patch must not touch although its selector would find them. The mark is
/// removed again right after that patch.
const PASSED_OVER: &str = "sordino-passed-over";

pub struct Patches {
    changed: Vec<Change>,
    added: Vec<Value>,
    /// Every object of the input.
    identities: Vec<Identity>,
    /// The Helm release that the changed objects belong to, if their labels tell.
    release: Option<String>,
}

struct Change {
    target: Identity,
    /// A list of JSON patch operations, or a merge patch that deletes the object.
    patch: Value,
}

impl Patches {
    /// `is_relied_on` says which Services lead to sordino. Their ports are tested even if they needed
    /// no change.
    pub fn between(
        before: Vec<&mut Value>,
        after: Vec<&mut Value>,
        is_relied_on: impl Fn(&Value) -> bool,
    ) -> Result<Self, String> {
        let identities = before.iter().map(|it| Identity::of(it)).collect();
        let mut before: IndexMap<_, _> =
            before.into_iter().map(|it| (Identity::of(it), it)).collect();
        let mut this = Self { changed: Vec::new(), added: Vec::new(), identities, release: None };
        for new in after {
            let (target, labels) = (Identity::of(new), &new["metadata"]["labels"]);
            let Some(old) = before.swap_remove(&target) else {
                // Only sordino's own objects are new. Any other was in the input, and an object with
                // the same identity has already taken its place.
                if labels["app.kubernetes.io/version"].is_null() {
                    return Err(format!("the manifests have {} twice", object::title(new)));
                }
                this.added.push(new.take());
                continue;
            };
            let operations = operations(old, new, is_relied_on(new));
            if !operations.is_empty() {
                this.changed.push(Change { target, patch: operations.into() });
                let pod_labels = &new["spec"]["template"]["metadata"]["labels"];
                let release = text(&labels[INSTANCE]).or(text(&pod_labels[INSTANCE]));
                this.release = this.release.or(release.map(Into::into));
            }
        }
        for (target, old) in before {
            let patch = json!({
                "$patch": "delete",
                "apiVersion": old["apiVersion"],
                "kind": old["kind"],
                "metadata": {"name": target.name},
            });
            this.changed.push(Change { target, patch });
        }
        Ok(this)
    }

    pub fn release(&self) -> Option<&str> {
        self.release.as_deref()
    }

    /// The Component has to be one file, but kustomize takes new resources only from other files.
    /// So each new object is generated as an empty ConfigMap, and a patch turns that into it.
    pub fn component(self) -> String {
        let mut patches = Vec::new();
        let mut replacements = Vec::new();
        let namesakes = namesakes(&self.identities);
        for change in &self.changed {
            if let Some(others) = namesakes.get(&change.target) {
                patches.extend(patches_that_pass_over(others, change));
            } else {
                patches.push(patch(&change.target, &change.patch));
                replacements.extend(must_exist(change));
            }
        }
        let mut generated = Vec::new();
        for object in &self.added {
            let name =
                format!("sordino-{}", short_hash(format!("{:?}", Identity::of(object)).as_bytes()));
            let placeholder =
                Identity::of(&json!({"kind": "ConfigMap", "metadata": {"name": name}}));
            patches.push(patch(&placeholder, &additions_that_make(object)));
            generated.push(json!({"name": name, "options": {"disableNameSuffixHash": true}}));
        }
        let mut component =
            json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"});
        if !generated.is_empty() {
            component["configMapGenerator"] = generated.into();
        }
        component["patches"] = patches.into();
        component["replacements"] = replacements.into();
        format!(
            "# Written by `sordino inject --emit kustomize`. Write it again when a `test` fails.\n{}",
            write(&component)
        )
    }

    /// Gives the text, and the objects that follow the patches in it. Flux's patches cannot add any.
    pub fn post_renderers(self) -> (String, Vec<Value>) {
        let patches: Value = self.changed.iter().map(|it| patch(&it.target, &it.patch)).collect();
        let spec = json!({"spec": {"postRenderers": [{"kustomize": {"patches": patches}}]}});
        let heading = "# For the HelmRelease, from `sordino inject --emit flux`. Write it again when a `test` fails.";
        (format!("{heading}\n{}", write(&spec)), self.added)
    }
}

/// The operations that turn an empty ConfigMap into `object`.
fn additions_that_make(object: &Value) -> Value {
    let mut operations = Vec::new();
    for (key, value) in entries(object) {
        if key != "metadata" {
            operations.push(json!({"op": "add", "path": format!("/{key}"), "value": value}));
        }
    }
    for (key, value) in entries(&object["metadata"]) {
        operations.push(json!({"op": "add", "path": format!("/metadata/{key}"), "value": value}));
    }
    operations.into()
}

/// A replacement that changes nothing, and makes the build fail if the object to patch is gone.
///
/// kustomize passes over a patch whose target is gone, but fails on a replacement whose source is.
/// An object that is to be deleted may well be gone.
fn must_exist(change: &Change) -> Option<Value> {
    if !change.patch.is_array() {
        return None;
    }
    let mut source = selector(&change.target, str::to_owned);
    source["fieldPath"] = "kind".into();
    let target = json!({"select": selector(&change.target, regex::escape), "fieldPaths": ["kind"]});
    Some(json!({"source": source, "targets": [target]}))
}

/// For each name, the objects that may once have had it. kustomize also selects an object by the
/// name that it had before a `namePrefix` or a `nameSuffix`, so `ads` can select `ads-canary` too.
fn namesakes(identities: &[Identity]) -> HashMap<Identity, Vec<&Identity>> {
    /// It bounds the work for a name that is nearly all dashes.
    const MAX_WORDS: usize = 16;
    let known: HashSet<_> = identities.iter().collect();
    let mut namesakes = HashMap::<_, Vec<_>>::new();
    for identity in identities {
        let words: Vec<_> = identity.name.splitn(MAX_WORDS, '-').collect();
        let mut shorter = IndexSet::new();
        for length in 1..words.len() {
            shorter.extend(words.windows(length).map(|words| words.join("-")));
        }
        for name in shorter {
            let original = Identity { name, ..identity.clone() };
            if known.contains(&original) {
                namesakes.entry(original).or_default().push(identity);
            }
        }
    }
    namesakes
}

/// Marks the `others`, patches the object that has no mark, and takes the marks off again.
fn patches_that_pass_over(others: &[&Identity], change: &Change) -> Vec<Value> {
    let mut patches = Vec::new();
    for other in others {
        let metadata = json!({"name": other.name, "annotations": {PASSED_OVER: "namesake"}});
        let mark = json!({"apiVersion": "v1", "kind": other.kind, "metadata": metadata});
        patches.push(patch(other, &mark));
    }
    let mut own = patch(&change.target, &change.patch);
    own["target"]["annotationSelector"] = format!("!{PASSED_OVER}").into();
    patches.push(own);

    let path = format!("/metadata/annotations/{PASSED_OVER}");
    let mut unmark = patch(&change.target, &json!([{"op": "remove", "path": path}]));
    unmark["target"] = json!({"annotationSelector": PASSED_OVER});
    patches.push(unmark);
    patches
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

/// The changes from `old` to `new`, after a `test` of each value that they rely on.
fn operations(old: &Value, new: &Value, is_relied_on: bool) -> Vec<Value> {
    let changes = json_patch::diff(old, new).0;
    let mut paths: Vec<_> = changes.iter().map(|change| change.path().to_string()).collect();
    if is_relied_on {
        for index in 0..items(old, "/spec/ports").len() {
            paths.push(format!("/spec/ports/{index}/targetPort"));
        }
    }
    let mut tested = IndexSet::new();
    for path in paths {
        tested.extend(keys_of_items_on(&path, old));
        // A new item of a list displaces nothing. A new key must still be absent, which tests as null.
        if !is_an_item(&path, old) || old.pointer(&path).is_some() {
            tested.insert(path);
        }
    }
    let mut operations = Vec::new();
    for path in tested {
        operations.push(json!({"op": "test", "path": path, "value": old.pointer(&path)}));
    }
    operations.extend(changes.iter().map(|change| json!(change)));
    operations
}

/// A path names the items of lists by their positions, which may shift. This gives the paths of the
/// keys that say which items those are, such as `/spec/containers/0/name`.
fn keys_of_items_on(path: &str, object: &Value) -> Vec<String> {
    let mut keys = Vec::new();
    for (end, _) in path.match_indices('/') {
        let parent = &path[..end];
        if is_an_item(parent, object) {
            keys.extend(ITEM_KEYS.map(|key| format!("{parent}/{key}")));
        }
    }
    keys.retain(|key| object.pointer(key).is_some());
    keys
}

fn is_an_item(path: &str, object: &Value) -> bool {
    let Some((list, _)) = path.rsplit_once('/') else { return false };
    object.pointer(list).is_some_and(Value::is_array)
}
