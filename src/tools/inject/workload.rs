//! What other objects need to know of a workload's pods.

use std::cell::Cell;
use std::fmt;

use serde_json::Value;

use super::index::{Index, Meta};
use super::neighbours::Neighbour;
use super::object::{self, is, is_port, items};
use crate::tools::yaml::text;

pub type Workloads = Index<Workload>;

impl Workloads {
    /// The workloads that gain the sidecar.
    pub fn injected(&self) -> impl Iterator<Item = &Workload> {
        self.all().iter().filter(|workload| workload.is_injected())
    }
}

/// A Deployment, a StatefulSet, a DaemonSet or a Rollout.
pub struct Workload {
    pub kind: String,
    /// The labels are those of its pods.
    pub meta: Meta,
    pub selector: Value,
    /// A StatefulSet's headless Service, which gives its pods their names.
    pub governing_service: Option<String>,
    pub service_account: String,
    /// Its containers and their ports, for a message.
    pub containers: String,
    /// The ports that its containers declared before any edit.
    pub ports: Vec<Value>,
    /// The port in the annotation `prometheus.io/port` of its pods.
    pub scraped_port: Option<u64>,
    pub ports_of_an_earlier_sidecar: Vec<u16>,
    /// The path of the app's readiness probe, if that is on the port which sordino takes over.
    pub readiness_path: Option<String>,
    /// The name that the app's port had. It is set for a workload that gains the sidecar.
    pub port_name: Option<String>,
    /// The pod's other containers. It is empty unless the workload gains the sidecar.
    pub neighbours: Vec<Neighbour>,
    /// A Service leads to sordino in these pods.
    pub is_reached: Cell<bool>,
}

pub fn is_workload(object: &Value) -> bool {
    ["Deployment", "StatefulSet", "DaemonSet"].iter().any(|kind| is(object, "apps", kind))
        || is(object, "argoproj.io", "Rollout")
}

impl Workload {
    pub fn of(object: &Value) -> Self {
        let template = &object["spec"]["template"];
        let containers = items(template, "/spec/containers");
        let describe = |container: &Value| {
            let ports = items(container, "/ports").iter().map(|it| it["containerPort"].to_string());
            let ports = ports.collect::<Vec<_>>().join(", ");
            format!("{} [{ports}]", text(&container["name"]).unwrap_or_default())
        };
        Self {
            kind: object::kind(object).into(),
            meta: Meta::of(object, &template["metadata"]["labels"]),
            selector: object["spec"]["selector"].clone(),
            governing_service: text(&object["spec"]["serviceName"]).map(Into::into),
            service_account: text(&template["spec"]["serviceAccountName"])
                .unwrap_or("default")
                .into(),
            containers: containers.iter().map(describe).collect::<Vec<_>>().join(", "),
            ports: containers.iter().flat_map(|it| items(it, "/ports")).cloned().collect(),
            scraped_port: object::scraped_port(&template["metadata"]),
            ports_of_an_earlier_sidecar: Vec::new(),
            readiness_path: None,
            port_name: None,
            neighbours: Vec::new(),
            is_reached: Cell::new(false),
        }
    }

    pub fn is_injected(&self) -> bool {
        self.port_name.is_some()
    }

    /// Whether one of its containers declared this TCP port before any edit.
    pub fn declares(&self, number: u16) -> bool {
        self.ports.iter().any(|port| is_port(port, number))
    }
}

pub fn first_injected<'w>(
    workloads: impl IntoIterator<Item = &'w Workload>,
) -> Option<&'w Workload> {
    workloads.into_iter().find(|workload| workload.is_injected())
}

impl AsRef<Meta> for Workload {
    fn as_ref(&self) -> &Meta {
        &self.meta
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind, self.meta.name)
    }
}
