//! Keeps the Prometheus operator's scrapes on the app.
//!
//! A PodMonitor or a ServiceMonitor usually names the port to scrape, and that name moves to
//! sordino. So such an endpoint is changed to the number of the app's port. It must then still find
//! the same targets: no more, and no fewer.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::chart::Chart;
use super::object::{self, is, is_port, items, items_mut};
use super::remarks::Remarks;
use super::services::{Service, Services, leads_to_the_proxy, target};
use super::sidecar::{CONFIG_ANNOTATION, CONFIG_MAP_ANNOTATION};
use super::workload::{Workload, Workloads};
use crate::tools::yaml::text;

const GROUP: &str = "monitoring.coreos.com";

/// The pods of one workload that a monitor selects.
struct Selected<'s> {
    workload: &'s Workload,
    /// The Service through which a ServiceMonitor finds them.
    service: Option<&'s Service<'s>>,
}

/// What an endpoint's port is to one set of pods.
enum Port<'p> {
    /// The name of a port of this Service.
    OfService(&'p Service<'p>, &'p Value),
    /// The name or the number of a container's port.
    OfContainer(&'p Value),
}

impl Selected<'_> {
    fn port<'p>(&'p self, endpoint: &'p Value) -> Port<'p> {
        if endpoint["port"].is_null() {
            return Port::OfContainer(&endpoint["targetPort"]);
        }
        match self.service {
            Some(service) => Port::OfService(service, &endpoint["port"]),
            None => Port::OfContainer(&endpoint["port"]),
        }
    }

    /// Whether the endpoint, which names a port, has a target in these pods.
    fn is_scraped(&self, endpoint: &Value) -> bool {
        let has = |ports: &[Value], name: &Value| ports.iter().any(|port| port["name"] == *name);
        match self.port(endpoint) {
            Port::OfService(service, name) => has(&service.ports, name),
            Port::OfContainer(name) => {
                self.is_the_moved_name(name) || has(&self.workload.ports, name)
            }
        }
    }

    fn is_the_moved_name(&self, name: &Value) -> bool {
        self.workload.port_name.as_ref().is_some_and(|moved| name == moved)
    }

    /// Whether the endpoint would now scrape these pods through sordino.
    fn goes_through_sordino(&self, endpoint: &Value, chart: &Chart) -> bool {
        match self.port(endpoint) {
            Port::OfService(service, name) => service.ports.iter().any(|port| {
                port["name"] == *name && leads_to_the_proxy(port, self.workload, chart)
            }),
            Port::OfContainer(name) => self.is_the_moved_name(name),
        }
    }

    /// Whether scraping the app's number reaches the same port in these pods as the endpoint did.
    fn can_go_by_number(&self, endpoint: &Value, chart: &Chart) -> bool {
        if self.goes_through_sordino(endpoint, chart) {
            return true;
        }
        let scraped = match self.port(endpoint) {
            Port::OfService(service, name) => {
                match service.ports.iter().find(|port| port["name"] == *name) {
                    Some(port) => target(port),
                    None => name,
                }
            }
            Port::OfContainer(name) => name,
        };
        self.workload.ports.iter().any(|port| {
            is_port(port, chart.app_port)
                && (port["name"] == *scraped || port["containerPort"] == *scraped)
        })
    }
}

/// It leaves any object alone that is not a monitor of pods with the sidecar.
pub fn keep_on_the_app(
    monitor: &mut Value,
    services: &Services<'_>,
    workloads: &Workloads,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let (endpoints, selected) = if is(monitor, GROUP, "PodMonitor") {
        ("/spec/podMetricsEndpoints", selected_directly(monitor, workloads))
    } else if is(monitor, GROUP, "ServiceMonitor") {
        ("/spec/endpoints", selected_through_services(monitor, services, workloads))
    } else {
        return;
    };
    if !selected.iter().any(|pods| pods.workload.is_injected()) {
        return;
    }

    let title = object::title(monitor);
    for endpoint in items_mut(monitor, endpoints) {
        if !workloads.spend(selected.len()) {
            return;
        }
        if ["port", "targetPort", "portNumber"].iter().all(|key| endpoint[key].is_null()) {
            relabel_first(endpoint, without_sordinos_ports(chart));
        } else if selected.iter().any(|pods| pods.goes_through_sordino(endpoint, chart))
            && !try_to_scrape_by_number(endpoint, &selected, chart)
        {
            remarks.warn(format!(
                "{title} also selects pods in which its port is not {}, so it is left as it is, and \
                 reaches the app through sordino.",
                chart.app_port
            ));
        }
    }
}

fn selected_directly<'s>(monitor: &Value, workloads: &'s Workloads) -> Vec<Selected<'s>> {
    let mut selected = Vec::new();
    for namespace in watched_namespaces(monitor) {
        for workload in workloads.selected(namespace, &monitor["spec"]["selector"]) {
            selected.push(Selected { workload, service: None });
        }
    }
    selected
}

fn selected_through_services<'s>(
    monitor: &Value,
    services: &'s Services<'s>,
    workloads: &Workloads,
) -> Vec<Selected<'s>> {
    let mut selected = Vec::new();
    for namespace in watched_namespaces(monitor) {
        for service in services.selected(namespace, &monitor["spec"]["selector"]) {
            if !workloads.spend(service.behind.len()) {
                return selected;
            }
            for workload in &service.behind {
                selected.push(Selected { workload, service: Some(service) });
            }
        }
    }
    selected
}

/// `None` stands for every namespace.
fn watched_namespaces(monitor: &Value) -> Vec<Option<&str>> {
    if monitor["spec"]["namespaceSelector"]["any"] == true {
        return vec![None];
    }
    match items(monitor, "/spec/namespaceSelector/matchNames") {
        [] => vec![object::namespace(monitor)],
        names => names.iter().map(text).collect(),
    }
}

/// It changes nothing, and gives false, if the number would find other targets than the name did.
fn try_to_scrape_by_number(endpoint: &mut Value, selected: &[Selected<'_>], chart: &Chart) -> bool {
    let mut scraped_services = IndexSet::new();
    // These pods are not scraped today, but they have a port with the app's number.
    let mut would_be_added = Vec::new();
    for pods in selected {
        if pods.is_scraped(endpoint) {
            if !pods.can_go_by_number(endpoint, chart) {
                return false;
            }
            if let Some(service) = pods.service {
                scraped_services.insert(&service.meta.name);
            }
        } else if pods.workload.is_injected() || pods.workload.declares(chart.app_port) {
            would_be_added.push(pods);
        }
    }
    // Only the name of their Service can keep them out.
    let can_be_kept_out = |pods: &&Selected<'_>| {
        pods.service.is_some_and(|service| !scraped_services.contains(&service.meta.name))
    };
    if !would_be_added.iter().all(can_be_kept_out) {
        return false;
    }
    scrape_by_number(endpoint, chart.app_port);
    if !would_be_added.is_empty() {
        let names: Vec<_> = scraped_services.iter().map(|name| regex::escape(name)).collect();
        let rule = json!({
            "action": "keep",
            "sourceLabels": ["__meta_kubernetes_service_name"],
            "regex": names.join("|"),
        });
        relabel_first(endpoint, rule);
    }
    true
}

/// Old and new pods both declare the number. The series keep their `endpoint` label.
fn scrape_by_number(endpoint: &mut Value, number: u16) {
    let Value::Object(members) = endpoint else { return };
    let target_port = members.insert("targetPort".into(), number.into());
    let name = match members.shift_remove("port") {
        None | Some(Value::Null) => target_port,
        port => port,
    };
    relabel_first(endpoint, json!({"targetLabel": "endpoint", "replacement": name}));
}

/// An endpoint that names no port scrapes each one. This rule drops sordino's two ports, in the pods
/// that have one of its annotations.
fn without_sordinos_ports(chart: &Chart) -> Value {
    let is_present = |key: &str| {
        format!("__meta_kubernetes_pod_annotationpresent_{}", key.replace(['/', '-'], "_"))
    };
    let [inline, mounted] = [CONFIG_ANNOTATION, CONFIG_MAP_ANNOTATION].map(is_present);
    json!({
        "action": "drop",
        "sourceLabels": [inline, mounted, "__meta_kubernetes_pod_container_port_number"],
        "regex": format!("(true;|;true);({}|{})", chart.ports.proxy, chart.ports.admin),
    })
}

fn relabel_first(endpoint: &mut Value, rule: Value) {
    if let Ok(rules) = object::list(endpoint, "relabelings")
        && !rules.contains(&rule)
    {
        rules.insert(0, rule);
    }
}
