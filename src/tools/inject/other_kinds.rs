//! The rule for every kind that `inject` cannot update, such as the policies of Istio, Cilium and
//! Calico. An object that selects a workload and has the number of the app's port would stop
//! matching its traffic, so it is refused. A port's name is no problem, because it moves to sordino.
//!
//! The schemas of these kinds are not known here. So selectors and ports are found by the words in
//! their keys, and where that leaves doubt, the object is refused.

mod keys;
mod ports;
mod selectors;

use serde_json::{Value, json};

use super::chart::Chart;
use super::object::{self, entries, items};
use super::remarks::Remarks;
use super::services::Services;
use super::workload::{Workload, Workloads, first_injected, is_workload};
use crate::tools::yaml::text;
use keys::{MONITORING, all_members, has_any, is_egress};
use ports::PortSearch;
use selectors::pod_selectors;

/// Kubernetes' own objects are updated elsewhere, or have a Service's port and not a pod's.
const KNOWN_GROUPS: [&str; 5] = ["", "apps", "batch", "networking.k8s.io", "apiextensions.k8s.io"];
/// In an egress rule, keys with these words name something outside the cluster.
const OUTSIDE: [&str; 5] = ["cidr", "fqdn", "nets", "domain", "host"];
/// Keys with these words are about the other end of a connection.
const PEERS: [&str; 3] = ["egress", "from", "source"];
/// A kind with one of these words applies to its whole namespace unless it selects something.
const POLICIES: [&str; 3] = ["policy", "authentication", "sidecar"];

pub fn refuse(
    object: &Value,
    workloads: &Workloads,
    services: &Services<'_>,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let kind = object::kind(object);
    if KNOWN_GROUPS.contains(&object::group(object))
        || is_workload(object)
        || has_any(kind, &MONITORING)
    {
        return;
    }
    // Istio applies what is in its root namespace to the whole mesh.
    let namespace = object::namespace(object).filter(|namespace| *namespace != "istio-system");
    let finder = Finder { workloads, services, namespace, chart };
    // Cilium's policies may have a list of specs.
    let mut specs = items(object, "/specs").iter().chain([&object["spec"]]);
    if let Some(workload) = specs.find_map(|spec| finder.affected_by(spec, kind)) {
        remarks.refuse(format!(
            "{} applies to port {} of {workload}, and calls will come to {}: add that port beside \
             it, or use the port's name in place of its number.",
            object::title(object),
            chart.app_port,
            chart.ports.proxy
        ));
    }
}

/// A mesh's or a runtime's own sidecar takes the app's port from an annotation of the pod.
pub fn refuse_annotations(
    template: &Value,
    workload: &Workload,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    for (key, value) in entries(&template["metadata"]["annotations"]) {
        if has_any(key, &["port"])
            && !has_any(key, &MONITORING)
            && PortSearch::anywhere(chart).finds_the_app_alone(value)
        {
            remarks.refuse(format!(
                "the annotation `{key}` of {workload} has port {}, and calls will come to {}: add \
                 that port to it, or put it in its place.",
                chart.app_port, chart.ports.proxy
            ));
        }
    }
}

/// Finds a workload that gains the sidecar, and whose port an object has by number.
struct Finder<'f> {
    workloads: &'f Workloads,
    services: &'f Services<'f>,
    /// The object's own. `None` stands for every namespace.
    namespace: Option<&'f str>,
    chart: &'f Chart,
}

impl<'f> Finder<'f> {
    fn affected_by(&self, spec: &Value, kind: &str) -> Option<&'f Workload> {
        if !spec.is_object() {
            return None;
        }
        self.subject(spec, kind).or_else(|| self.destination(spec)).or_else(|| self.backend(spec))
    }

    /// The pods that the object is about: by a selector, by their workload's name, or, for a policy
    /// that names nothing, all of its namespace.
    fn subject(&self, spec: &Value, kind: &str) -> Option<&'f Workload> {
        if !PortSearch::under(&["port"], self.chart).finds_the_app_alone(spec) {
            return None;
        }
        let is_about_a_peer = |key: &str| has_any(key, &PEERS);
        let members = all_members(spec, &is_about_a_peer);
        let mut selectors = pod_selectors(spec, &is_about_a_peer);
        let has_a_target = members.iter().any(|(key, _)| has_any(key, &["targetref"]));
        if selectors.is_empty() && !has_a_target && has_any(kind, &POLICIES) {
            selectors.push(json!({}));
        }
        if let Some(workload) = self.selected(self.namespace, &selectors) {
            return Some(workload);
        }
        members.iter().find_map(|(_, reference)| {
            let named = self.workloads.named(self.namespace, text(&reference["name"])?);
            first_injected(named.into_iter().filter(|workload| reference["kind"] == workload.kind))
        })
    }

    /// The pods that an egress rule leads to, in any namespace.
    fn destination(&self, spec: &Value) -> Option<&'f Workload> {
        for (_, rules) in entries(spec).filter(|(key, _)| is_egress(key)) {
            for rule in items(rules, "") {
                if !PortSearch::under(&["port"], self.chart).finds_the_app_alone(rule) {
                    continue;
                }
                let mut selectors = pod_selectors(rule, &|key| key == "source");
                let leads_outside =
                    all_members(rule, &|_| false).iter().any(|(key, _)| has_any(key, &OUTSIDE));
                if selectors.is_empty() && !leads_outside {
                    selectors.push(json!({}));
                }
                if let Some(workload) = self.selected(None, &selectors) {
                    return Some(workload);
                }
            }
        }
        None
    }

    /// The pods behind a Service that the object names.
    fn backend(&self, spec: &Value) -> Option<&'f Workload> {
        let has_it_under = |words| {
            PortSearch::under(words, self.chart).without_service_ports().finds_the_app_alone(spec)
        };
        if !has_it_under(&["port"]) {
            return None;
        }
        let is_surely_the_pods = has_it_under(&["targetport", "containerport"]);
        for (key, name) in all_members(spec, &|_| false) {
            let Some(name) = text(name).filter(|_| has_any(key, &["name", "service"])) else {
                continue;
            };
            for service in self.services.named(self.namespace, name) {
                // If the Service has the same number, the object may mean the Service's port.
                let has_the_number =
                    service.ports.iter().any(|it| it["port"] == self.chart.app_port);
                if (is_surely_the_pods || !has_the_number)
                    && let Some(workload) = first_injected(service.behind.iter().copied())
                {
                    return Some(workload);
                }
            }
        }
        None
    }

    fn selected(&self, namespace: Option<&str>, selectors: &[Value]) -> Option<&'f Workload> {
        first_injected(selectors.iter().flat_map(|it| self.workloads.selected(namespace, it)))
    }
}
