//! Has Services lead to sordino, and finds the ways around it.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::chart::Chart;
use super::index::{Index, Meta};
use super::neighbours::{Neighbour, Upstream, called_ports};
use super::object::{self, is, is_port, is_tcp, items, items_mut};
use super::remarks::Remarks;
use super::workload::{Workload, Workloads, first_injected};
use super::{scrapes, tls};
use crate::tools::yaml::text;

pub type Services<'w> = Index<Service<'w>>;

pub struct Service<'w> {
    pub meta: Meta,
    /// As they are after the edit.
    pub ports: Vec<Value>,
    pub behind: Vec<&'w Workload>,
    /// A port's target was a number, and is now a name.
    pub is_retargeted: bool,
}

impl AsRef<Meta> for Service<'_> {
    fn as_ref(&self) -> &Meta {
        &self.meta
    }
}

/// The pod's port, by name or by number, that a Service's port leads to.
pub fn target(port: &Value) -> &Value {
    if port["targetPort"].is_null() { &port["port"] } else { &port["targetPort"] }
}

/// The workloads whose pods a Service selects. One with no selector has none.
pub fn pods_behind<'w>(service: &Value, workloads: &'w Workloads) -> Vec<&'w Workload> {
    let labels = &service["spec"]["selector"];
    if labels.as_object().is_none_or(|labels| labels.is_empty()) {
        return Vec::new();
    }
    workloads.selected(object::namespace(service), &json!({"matchLabels": labels}))
}

pub fn leads_to_the_proxy(port: &Value, workload: &Workload, chart: &Chart) -> bool {
    let is_the_proxy = |name: &String| target(port) == name || target(port) == chart.ports.proxy;
    is_tcp(port) && workload.port_name.as_ref().is_some_and(is_the_proxy)
}

pub fn lead_to_the_proxy<'w>(
    objects: &mut [&mut Value],
    workloads: &'w Workloads,
    chart: &Chart,
    remarks: &mut Remarks,
) -> Services<'w> {
    let mut services = Vec::new();
    for object in objects.iter_mut().filter(|object| is(object, "", "Service")) {
        let behind = pods_behind(object, workloads);
        let is_retargeted = retarget(object, &behind, chart, remarks);
        for workload in &behind {
            judge_the_way(object, workload, chart, remarks);
        }
        scrapes::pin_the_port(object, &behind, chart, remarks);
        let (meta, ports) = (
            Meta::of(object, &object["metadata"]["labels"]),
            items(object, "/spec/ports").to_vec(),
        );
        services.push(Service { meta, ports, behind, is_retargeted });
    }
    refuse_ways_through_neighbours(objects, &services, chart, remarks);
    for workload in workloads.all().iter().filter(|workload| !workload.is_reached.get()) {
        if let Some(port_name) = &workload.port_name {
            remarks.refuse(format!(
                "no Service in the manifests leads to port {} of {workload}: pass its Service in \
                 too, or set its `targetPort: {port_name}`.",
                chart.app_port
            ));
        }
    }
    Index::new(services)
}

/// Gives whether it changed a port.
fn retarget(
    service: &mut Value,
    behind: &[&Workload],
    chart: &Chart,
    remarks: &mut Remarks,
) -> bool {
    let name = first_injected(behind.iter().copied()).and_then(|it| it.port_name.as_deref());
    let Some(name) = name else { return false };
    let other = behind.iter().find(|it| !calls_the_port(it, name, chart));
    let (title, mut has_changed) = (object::title(service), false);
    let is_the_apps = |port: &&mut Value| is_tcp(port) && target(port) == chart.app_port;
    for port in items_mut(service, "/spec/ports").iter_mut().filter(is_the_apps) {
        match other {
            None => (port["targetPort"], has_changed) = (name.into(), true),
            Some(other) => remarks.refuse(format!(
                "{title} targets port {} by number, also in {other}, where it is not named \
                 `{name}`: give it one name in all of them.",
                chart.app_port
            )),
        }
    }
    has_changed
}

/// Whether `name` leads to the app in this workload's pods, through sordino or not.
fn calls_the_port(workload: &Workload, name: &str, chart: &Chart) -> bool {
    let is_the_port = |port: &Value| port["name"] == name && is_port(port, chart.app_port);
    match &workload.port_name {
        Some(own) => own == name,
        None => workload.ports.iter().any(is_the_port),
    }
}

fn judge_the_way(service: &Value, workload: &Workload, chart: &Chart, remarks: &mut Remarks) {
    let ports = items(service, "/spec/ports").iter();
    for port in ports.filter(|port| leads_to_the_proxy(port, workload, chart)) {
        tls::refuse_at_a_service(service, port, chart, remarks);
        if service["spec"]["clusterIP"] != "None" {
            workload.is_reached.set(true);
            continue;
        }
        let remark = format!(
            "{} is headless, so its callers dial the pods themselves: have them dial port {} in \
             place of {}.",
            object::title(service),
            chart.ports.proxy,
            chart.app_port
        );
        // A StatefulSet must have one, whether or not callers use it.
        if workload.governing_service.as_deref() == Some(object::name(service)) {
            remarks.warn(remark)
        } else {
            remarks.refuse(remark)
        }
    }
}

/// A Service may lead to a proxy in the same pod, which calls the app by its number.
fn refuse_ways_through_neighbours(
    objects: &[&mut Value],
    services: &[Service<'_>],
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let mut ways: Vec<(&Service<'_>, &Workload, &Neighbour)> = Vec::new();
    for service in services {
        for &workload in &service.behind {
            let is_called = |neighbour: &&Neighbour| {
                let mut ports = service.ports.iter().filter(|port| is_tcp(port));
                ports.any(|it| {
                    !leads_to_the_proxy(it, workload, chart) && neighbour.takes_calls_at(target(it))
                })
            };
            ways.extend(
                workload.neighbours.iter().filter(is_called).map(|it| (service, workload, it)),
            );
        }
    }
    let wanted: HashSet<_> =
        ways.iter().flat_map(|(.., it)| &it.config_maps).map(String::as_str).collect();
    let files =
        objects.iter().filter(|it| is(it, "", "ConfigMap") && wanted.contains(object::name(it)));
    let files: HashMap<_, _> = files
        .map(|it| {
            ((object::namespace(it), text(&it["metadata"]["name"])), called_ports(&it["data"]))
        })
        .collect();

    let judged = ways.iter().map(|way @ (_, workload, neighbour)| {
        let files = neighbour.config_maps.iter().filter_map(|name| {
            let mut namespaces = [workload.meta.namespace.as_deref(), None].into_iter();
            namespaces.find_map(|namespace| files.get(&(namespace, Some(name.as_str()))))
        });
        let files: Vec<_> = files.collect();
        (way, neighbour.upstream(&files, chart.app_port, chart.ports.proxy))
    });
    let mut judged: Vec<_> =
        judged.filter(|(_, upstream)| *upstream != Upstream::Elsewhere).collect();
    // One whose upstream is unknown matters only where nothing else leads to the app.
    judged.sort_by_key(|(_, upstream)| *upstream == Upstream::Unknown);
    for ((service, workload, neighbour), upstream) in judged {
        let was_reached = workload.is_reached.replace(true);
        if upstream == Upstream::App || upstream == Upstream::Unknown && !was_reached {
            remarks.refuse(format!(
                "Service `{}` leads to the container `{}` of {workload}, and not to the app: point \
                 that container at `ports.proxy`, which is 127.0.0.1:{}.",
                service.meta.name, neighbour.name, chart.ports.proxy
            ));
        }
    }
}
