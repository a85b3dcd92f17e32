//! Keeps the Prometheus operator's scrapes on the app, so that they do not depend on sordino.

use serde_json::{Value, json};

use super::Remarks;
use super::object::{self, is, is_port, items, items_mut};
use super::workload::{Workload, selects};
use crate::config::Chart;

const GROUP: &str = "monitoring.coreos.com";

/// One set of pods that a monitor scrapes.
struct Scraped<'w> {
    workload: &'w Workload,
    /// The ports of the Service through which a ServiceMonitor finds them.
    service_ports: &'w [Value],
}

impl Scraped<'_> {
    fn has_moved(&self, endpoint: &Value, chart: &Chart) -> bool {
        let Some(name) = &self.workload.port_name else { return false };
        let through_service = self.service_ports.iter().find(|it| it["name"] == endpoint["port"]);
        match (through_service, &endpoint["port"]) {
            (_, Value::Null) => endpoint["targetPort"] == **name,
            (Some(port), _) => {
                port["targetPort"] == **name || port["targetPort"] == chart.ports.proxy
            }
            (None, port) => self.service_ports.is_empty() && port == name,
        }
    }
}

/// `services` have been changed already.
pub(super) fn keep_on_the_app(
    monitor: &mut Value,
    services: &[Value],
    workloads: &[Workload],
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let selector = &monitor["spec"]["selector"];
    let watched = workloads.iter().filter(|workload| watches(monitor, workload));
    let (endpoints, scraped): (_, Vec<_>) = if is(monitor, GROUP, "PodMonitor") {
        let selected = watched.filter(|workload| workload.matches(selector));
        let scraped = selected.map(|workload| Scraped { workload, service_ports: &[] });
        ("/spec/podMetricsEndpoints", scraped.collect())
    } else if is(monitor, GROUP, "ServiceMonitor") {
        let selected = services.iter().filter(|it| selects(selector, &it["metadata"]["labels"]));
        let scraped = watched.flat_map(|workload| {
            let services = selected.clone().filter(|service| workload.is_behind(service));
            services.map(move |it| Scraped { workload, service_ports: items(it, "/spec/ports") })
        });
        ("/spec/endpoints", scraped.collect())
    } else {
        return;
    };

    let name = object::name(monitor).to_owned();
    let has_the_port = |it: &Scraped<'_>| {
        it.workload.port_name.is_some()
            || it.workload.ports.iter().any(|port| is_port(port, chart.app_port))
    };
    for endpoint in items_mut(monitor, endpoints) {
        if !scraped.iter().any(|it| it.has_moved(endpoint, chart)) {
            continue;
        }
        if scraped.iter().all(has_the_port) {
            scrape_by_number(endpoint, chart.app_port);
        } else {
            remarks.warnings.push(format!(
                "the monitor `{name}` also scrapes pods that have no port {}, so it is left as it \
                 is, and reaches the app through sordino.",
                chart.app_port
            ));
        }
    }
}

fn watches(monitor: &Value, workload: &Workload) -> bool {
    let namespaces = items(monitor, "/spec/namespaceSelector/matchNames");
    match &workload.namespace {
        _ if monitor["spec"]["namespaceSelector"]["any"] == true => true,
        Some(own) if !namespaces.is_empty() => namespaces.iter().any(|it| it == own),
        _ => workload.is_beside(monitor),
    }
}

/// Old and new pods both declare the number. The series keep their `endpoint` label.
fn scrape_by_number(endpoint: &mut Value, number: u16) {
    let Value::Object(members) = endpoint else { return };
    let by_target = members.insert("targetPort".into(), number.into());
    let name = members.shift_remove("port").filter(|name| !name.is_null()).or(by_target);
    if let Ok(relabelings) = object::list(endpoint, "relabelings") {
        relabelings.insert(0, json!({"targetLabel": "endpoint", "replacement": name}));
    }
}
