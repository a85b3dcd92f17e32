//! Keeps the Prometheus operator's scrapes on the app, and as many as they were.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::chart::Chart;
use super::object::{self, is, is_port, items, items_mut};
use super::remarks::Remarks;
use super::services::{Service, Services, leads_to_the_proxy, target};
use super::sidecar::CONFIG_ANNOTATIONS;
use super::workload::{Workload, Workloads};
use crate::tools::yaml::text;

const GROUP: &str = "monitoring.coreos.com";

/// One set of pods that a monitor selects.
struct Selected<'s> {
    workload: &'s Workload,
    /// The one through which a ServiceMonitor finds them.
    service: Option<&'s Service<'s>>,
}

impl Selected<'_> {
    /// Whether the endpoint, which names a port, has a target in these pods.
    fn is_scraped(&self, endpoint: &Value) -> bool {
        let has = |ports: &[Value], key| ports.iter().any(|port| port["name"] == endpoint[key]);
        match (self.service, &endpoint["port"]) {
            (_, Value::Null) => {
                self.has_the_name(&endpoint["targetPort"])
                    || has(&self.workload.ports, "targetPort")
            }
            (Some(service), _) => has(&service.ports, "port"),
            (None, name) => self.has_the_name(name) || has(&self.workload.ports, "port"),
        }
    }

    fn has_the_name(&self, name: &Value) -> bool {
        self.workload.port_name.as_ref().is_some_and(|own| name == own)
    }

    fn has_moved(&self, endpoint: &Value, chart: &Chart) -> bool {
        match (self.service, &endpoint["port"]) {
            (_, Value::Null) => self.has_the_name(&endpoint["targetPort"]),
            (Some(service), name) => (service.ports.iter()).any(|port| {
                port["name"] == *name && leads_to_the_proxy(port, self.workload, chart)
            }),
            (None, name) => self.has_the_name(name),
        }
    }

    /// Whether scraping the app's number reaches the same port in these pods as the endpoint did.
    fn can_go_by_number(&self, endpoint: &Value, chart: &Chart) -> bool {
        let target = match (self.service, &endpoint["port"]) {
            (_, Value::Null) => &endpoint["targetPort"],
            (Some(service), name) => {
                service.ports.iter().find(|port| port["name"] == *name).map_or(name, target)
            }
            (None, name) => name,
        };
        let is_the_number = |port: &Value| {
            is_port(port, chart.app_port)
                && (port["name"] == *target || port["containerPort"] == *target)
        };
        self.has_moved(endpoint, chart) || self.workload.ports.iter().any(is_the_number)
    }

    fn has_the_number(&self, chart: &Chart) -> bool {
        self.workload.is_injected()
            || self.workload.ports.iter().any(|it| is_port(it, chart.app_port))
    }
}

pub fn keep_on_the_app(
    monitor: &mut Value,
    services: &Services<'_>,
    workloads: &Workloads,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let selector = &monitor["spec"]["selector"];
    let (endpoints, selected): (_, Vec<_>) = if is(monitor, GROUP, "PodMonitor") {
        let found = watched(monitor).into_iter().flat_map(|it| workloads.selected(it, selector));
        (
            "/spec/podMetricsEndpoints",
            found.map(|workload| Selected { workload, service: None }).collect(),
        )
    } else if is(monitor, GROUP, "ServiceMonitor") {
        let found = watched(monitor).into_iter().flat_map(|it| services.selected(it, selector));
        let found = found.filter(|service| workloads.may_examine(service.behind.len()));
        let selected = found.flat_map(|service| {
            service.behind.iter().map(move |workload| Selected { workload, service: Some(service) })
        });
        ("/spec/endpoints", selected.collect())
    } else {
        return;
    };
    if !selected.iter().any(|it| it.workload.is_injected()) {
        return;
    }

    let title = object::title(monitor);
    let is_within_the_limit = |_: &&mut Value| workloads.may_examine(selected.len());
    for endpoint in items_mut(monitor, endpoints).iter_mut().take_while(is_within_the_limit) {
        if ["port", "targetPort", "portNumber"].iter().all(|key| endpoint[key].is_null()) {
            relabel_first(endpoint, without_sordinos_ports(chart));
            continue;
        }
        if !selected.iter().any(|it| it.has_moved(endpoint, chart)) {
            continue;
        }
        let (scraped, passed_over): (Vec<_>, Vec<_>) =
            selected.iter().partition(|it| it.is_scraped(endpoint));
        let names = |all: &[&Selected<'_>]| -> IndexSet<_> {
            all.iter().filter_map(|it| Some(it.service?.meta.name.clone())).collect()
        };
        let kept = names(&scraped);
        // The number would also find these. Only a Service's name can keep them out.
        let would_be_added: Vec<_> =
            passed_over.into_iter().filter(|it| it.has_the_number(chart)).collect();
        let can_be_kept_out =
            |it: &&Selected<'_>| it.service.is_some_and(|it| !kept.contains(&it.meta.name));
        if !scraped.iter().all(|it| it.can_go_by_number(endpoint, chart))
            || !would_be_added.iter().all(can_be_kept_out)
        {
            remarks.warn(format!(
                "{title} also selects pods in which its port is not {}, so it is left as it is, and \
                 reaches the app through sordino.",
                chart.app_port
            ));
            continue;
        }
        scrape_by_number(endpoint, chart.app_port);
        if !would_be_added.is_empty() {
            let regex = Vec::from_iter(kept.iter().map(|name| regex::escape(name))).join("|");
            let source = ["__meta_kubernetes_service_name"];
            relabel_first(
                endpoint,
                json!({"action": "keep", "sourceLabels": source, "regex": regex}),
            );
        }
    }
}

/// `None` stands for every namespace.
fn watched(monitor: &Value) -> Vec<Option<&str>> {
    match items(monitor, "/spec/namespaceSelector/matchNames") {
        _ if monitor["spec"]["namespaceSelector"]["any"] == true => vec![None],
        [] => vec![object::namespace(monitor)],
        names => names.iter().map(text).collect(),
    }
}

/// Old and new pods both declare the number. The series keep their `endpoint` label.
fn scrape_by_number(endpoint: &mut Value, number: u16) {
    let Value::Object(members) = endpoint else { return };
    let by_target = members.insert("targetPort".into(), number.into());
    let name = members.shift_remove("port").filter(|name| !name.is_null()).or(by_target);
    relabel_first(endpoint, json!({"targetLabel": "endpoint", "replacement": name}));
}

/// For an endpoint that names no port, and so scrapes each one. An annotation marks sordino's pods.
fn without_sordinos_ports(chart: &Chart) -> Value {
    let is_present = |key: &str| {
        format!("__meta_kubernetes_pod_annotationpresent_{}", key.replace(['/', '-'], "_"))
    };
    let [inline, mounted] = CONFIG_ANNOTATIONS.map(is_present);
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
