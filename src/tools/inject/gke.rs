//! Google Cloud's load balancers. They dial the pods from public addresses, and take the path of
//! their health check from a probe of the pod.

use serde_json::Value;

use super::object::{self, Name, Names, entries, is, is_service};
use super::remarks::Remarks;
use super::services::pods_behind;
use super::workload::Workloads;
use crate::tools::yaml::text;

/// Where their calls and their health checks come from.
pub const NETWORKS: &str = "35.191.0.0/16 and 130.211.0.0/22";

const BACKEND_CONFIG: [&str; 2] =
    ["cloud.google.com/backend-config", "beta.cloud.google.com/backend-config"];

/// The Services that such a load balancer leads to.
#[derive(Default)]
pub struct Services {
    /// An Ingress of GKE leads to these, or they are set up for one.
    behind_an_ingress: Names,
    /// These have an endpoint group of their own, or a policy of GKE's Gateway names them.
    others: Names,
}

impl Services {
    pub fn of(objects: &[&mut Value]) -> Self {
        let mut services = Self::default();
        for object in objects {
            let target = &object["spec"]["targetRef"];
            if is_service(object) {
                services.add_if_annotated(object);
            } else if is(object, "networking.k8s.io", "Ingress") && is_of_gke(object) {
                for name in object::backends(object) {
                    services.behind_an_ingress.insert(Name::beside(object, name));
                }
            } else if object::group(object) == "networking.gke.io"
                && target["kind"] == "Service"
                && let Some(name) = text(&target["name"])
            {
                services.others.insert(Name::beside(object, name));
            }
        }
        services
    }

    fn add_if_annotated(&mut self, service: &Value) {
        let annotation = &service["metadata"]["annotations"]["cloud.google.com/neg"];
        let annotation = text(annotation).unwrap_or_default();
        let endpoint_group: Value = serde_json::from_str(annotation).unwrap_or_default();
        if endpoint_group["ingress"] == true || has_a_backend_config(service) {
            self.behind_an_ingress.insert(Name::of(service));
        } else if annotation.contains("exposed_ports") {
            self.others.insert(Name::of(service));
        }
    }

    pub fn has(&self, service: &Value) -> bool {
        let name = Name::of(service);
        self.behind_an_ingress.contains(&name) || self.others.contains(&name)
    }

    /// An Ingress uses the path of a readiness probe on the Service's port. With the sidecar, the
    /// app's probe is on another port, so the Ingress falls back to `/`.
    pub fn warn_of_health_checks(
        &self,
        objects: &[&mut Value],
        workloads: &Workloads,
        remarks: &mut Remarks,
    ) {
        for service in objects.iter().filter(|object| is_service(object)) {
            if !self.behind_an_ingress.contains(&Name::of(service)) || has_a_backend_config(service)
            {
                continue;
            }
            for workload in pods_behind(service, workloads) {
                if let Some(path) = &workload.readiness_path
                    && path != "/"
                {
                    remarks.warn(format!(
                        "GKE's Ingress will check the health of {} at `/`, and no longer at \
                         `{path}`: give the Service a BackendConfig whose \
                         `healthCheck.requestPath` is that path.",
                        object::title(service)
                    ));
                }
            }
        }
    }
}

fn is_of_gke(ingress: &Value) -> bool {
    let annotations = &ingress["metadata"]["annotations"];
    let is_its_class = |class: &Value| class == "gce" || class == "gce-internal";
    let is_its_key =
        |key: &str| key.starts_with("networking.gke.io/") || key.ends_with("static-ip-name");
    is_its_class(&annotations["kubernetes.io/ingress.class"])
        || is_its_class(&ingress["spec"]["ingressClassName"])
        || entries(annotations).any(|(key, _)| is_its_key(key))
}

fn has_a_backend_config(service: &Value) -> bool {
    BACKEND_CONFIG.iter().any(|key| !service["metadata"]["annotations"][key].is_null())
}
