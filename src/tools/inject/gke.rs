//! Google Cloud's load balancers. They dial the pods from public addresses, and take the path of
//! their health check from a probe of the pod.

use std::collections::HashSet;

use serde_json::Value;

use super::object::{self, is};
use super::remarks::Remarks;
use super::services::pods_behind;
use super::workload::Workloads;
use crate::tools::yaml::text;

/// Where their calls and their health checks come from.
pub const NETWORKS: &str = "35.191.0.0/16 and 130.211.0.0/22";

const BACKEND_CONFIG: [&str; 2] =
    ["cloud.google.com/backend-config", "beta.cloud.google.com/backend-config"];

/// Services, each by its namespace and its name.
#[derive(Default)]
pub struct ServiceSet<'o>(HashSet<(Option<&'o str>, &'o str)>);

impl ServiceSet<'_> {
    pub fn has(&self, service: &Value) -> bool {
        self.0.contains(&(object::namespace(service), object::name(service)))
    }
}

/// The Services that an Ingress of GKE leads to, or that ask for one's endpoint group.
fn behind_an_ingress<'o>(objects: &'o [&mut Value]) -> ServiceSet<'o> {
    let mut services = ServiceSet::default();
    for object in objects {
        let (namespace, annotations) =
            (object::namespace(object), &object["metadata"]["annotations"]);
        if is(object, "networking.k8s.io", "Ingress") && is_of_gke(object) {
            services.0.extend(object::backends(object).map(|name| (namespace, name)));
        } else if is(object, "", "Service") {
            let group = text(&annotations["cloud.google.com/neg"]).unwrap_or("{}");
            let group: Value = serde_json::from_str(group).unwrap_or_default();
            if group["ingress"] == true || has_a_backend_config(object) {
                services.0.insert((namespace, object::name(object)));
            }
        }
    }
    services
}

/// Also those with an endpoint group of their own, and those that a policy of GKE's Gateway names.
pub fn balanced_services<'o>(objects: &'o [&mut Value]) -> ServiceSet<'o> {
    let mut services = behind_an_ingress(objects);
    for object in objects {
        let (namespace, target) = (object::namespace(object), &object["spec"]["targetRef"]);
        let group = text(&object["metadata"]["annotations"]["cloud.google.com/neg"]);
        if is(object, "", "Service") && group.is_some_and(|it| it.contains("exposed_ports")) {
            services.0.insert((namespace, object::name(object)));
        } else if object::group(object) == "networking.gke.io" && target["kind"] == "Service" {
            services.0.extend(text(&target["name"]).map(|name| (namespace, name)));
        }
    }
    services
}

fn is_of_gke(ingress: &Value) -> bool {
    let annotations = &ingress["metadata"]["annotations"];
    let classes =
        [&annotations["kubernetes.io/ingress.class"], &ingress["spec"]["ingressClassName"]];
    let mut keys = annotations.as_object().into_iter().flat_map(|all| all.keys());
    classes.iter().any(|class| **class == "gce" || **class == "gce-internal")
        || keys.any(|key| key.starts_with("networking.gke.io/") || key.ends_with("static-ip-name"))
}

fn has_a_backend_config(service: &Value) -> bool {
    BACKEND_CONFIG.iter().any(|key| !service["metadata"]["annotations"][key].is_null())
}

/// An Ingress uses the path of a readiness probe on the Service's port. With the sidecar, the app's
/// probe is on another port, so the Ingress falls back to `/`.
pub fn warn_of_health_checks(objects: &[&mut Value], workloads: &Workloads, remarks: &mut Remarks) {
    let services = behind_an_ingress(objects);
    for service in objects.iter().filter(|it| is(it, "", "Service") && services.has(it)) {
        if has_a_backend_config(service) {
            continue;
        }
        for workload in pods_behind(service, workloads) {
            if let Some(path) = workload.readiness_path.as_deref().filter(|&path| path != "/") {
                remarks.warn(format!(
                    "GKE's Ingress will check the health of {} at `/`, and no longer at `{path}`: \
                     give the Service a BackendConfig whose `healthCheck.requestPath` is that path.",
                    object::title(service)
                ));
            }
        }
    }
}
