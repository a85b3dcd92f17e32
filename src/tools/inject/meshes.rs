//! A service mesh whose proxy is an ordinary container can keep a native sidecar from starting.
//!
//! Ordinary containers start only after sordino's startup probe has passed. But the mesh's CNI
//! plugin has by then sent the pod's traffic to its proxy, the kubelet's probes included. So each
//! container waits for the other.

use std::collections::HashMap;

use serde_json::Value;

use super::object::{self, is, items};
use super::remarks::Remarks;
use super::workload::Workload;
use crate::tools::yaml::text;

struct Mesh {
    name: &'static str,
    container: &'static str,
    /// The label or annotation of a pod that asks for the proxy or declines it.
    pod_key: &'static str,
    /// The labels or annotations of a namespace that ask for it in all of its pods.
    namespace_keys: &'static [&'static str],
    /// The annotations that make the proxy a native sidecar. The first is the one to suggest.
    native_keys: &'static [&'static str],
}

const MESHES: [Mesh; 2] = [
    Mesh {
        name: "Linkerd",
        container: "linkerd-proxy",
        pod_key: "linkerd.io/inject",
        namespace_keys: &["linkerd.io/inject"],
        native_keys: &[
            "config.beta.linkerd.io/proxy-enable-native-sidecar",
            "config.alpha.linkerd.io/proxy-enable-native-sidecar",
        ],
    },
    Mesh {
        name: "Istio",
        container: "istio-proxy",
        pod_key: "sidecar.istio.io/inject",
        namespace_keys: &["istio-injection", "istio.io/rev"],
        native_keys: &["sidecar.istio.io/nativeSidecar"],
    },
];

/// The metadata of the Namespaces among the manifests, by name.
pub struct Namespaces(HashMap<String, Value>);

impl Namespaces {
    pub fn of(objects: &[&mut Value]) -> Self {
        let namespaces = objects.iter().filter(|object| is(object, "", "Namespace"));
        Self(namespaces.map(|it| (object::name(it).into(), it["metadata"].clone())).collect())
    }

    /// Call it for a pod that gains a native sidecar. `namespace` is the pod's, if that is known.
    pub fn refuse_a_classic_proxy(
        &self,
        template: &Value,
        workload: &Workload,
        namespace: Option<&str>,
        remarks: &mut Remarks,
    ) {
        let namespace = namespace.and_then(|name| self.0.get(name)).unwrap_or(&Value::Null);
        for mesh in MESHES.iter().filter(|mesh| mesh.may_be_classic(template, namespace)) {
            remarks.refuse(format!(
                "{workload} gets {}'s proxy. If that is an ordinary container, it and sordino each \
                 wait for the other, and the pod never starts: set `nativeSidecar: false`, or give \
                 the pod the annotation `{}: \"true\"`.",
                mesh.name, mesh.native_keys[0]
            ));
        }
    }
}

impl Mesh {
    fn may_be_classic(&self, template: &Value, namespace: &Value) -> bool {
        let has_it = |list| items(template, list).iter().any(|it| it["name"] == self.container);
        if has_it("/spec/containers") {
            return true;
        }
        if has_it("/spec/initContainers") {
            return false;
        }
        // The mesh will add its proxy when the pod is created, if the pod or its namespace asks.
        let pod = &template["metadata"];
        let injection = setting(pod, &[self.pod_key]).or(setting(namespace, self.namespace_keys));
        let native = setting(pod, self.native_keys).or(setting(namespace, self.native_keys));
        !matches!(injection, None | Some("false" | "disabled")) && native != Some("true")
    }
}

/// The value of the first of these labels or annotations that is there.
fn setting<'m>(metadata: &'m Value, keys: &[&str]) -> Option<&'m str> {
    keys.iter()
        .find_map(|key| text(&metadata["labels"][key]).or(text(&metadata["annotations"][key])))
}
