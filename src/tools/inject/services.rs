//! Points Services at sordino, and finds the ways by which callers would still go around it.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::chart::Chart;
use super::index::{Index, Meta};
use super::neighbours::{Neighbour, Upstream, called_ports};
use super::object::{self, Name, has_entries, is, is_port, is_service, is_tcp, items, items_mut};
use super::remarks::Remarks;
use super::workload::{Workload, Workloads, first_injected};
use super::{scrapes, tls};

pub type Services<'w> = Index<Service<'w>>;

pub struct Service<'w> {
    pub meta: Meta,
    /// Its ports after the edit.
    pub ports: Vec<Value>,
    /// The workloads whose pods it selects.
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
    if !has_entries(labels) {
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
    for object in objects.iter_mut().filter(|object| is_service(object)) {
        let behind = pods_behind(object, workloads);
        let is_retargeted = retarget(object, &behind, chart, remarks);
        for workload in &behind {
            check_ports_to_the_proxy(object, workload, chart, remarks);
        }
        scrapes::pin_the_port(object, &behind, chart, remarks);
        let meta = Meta::of(object, &object["metadata"]["labels"]);
        let ports = items(object, "/spec/ports").to_vec();
        services.push(Service { meta, ports, behind, is_retargeted });
    }
    refuse_detours(objects, &services, chart, remarks);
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

/// A port that targets the app's number is changed to target its name. Says whether one was.
fn retarget(
    service: &mut Value,
    behind: &[&Workload],
    chart: &Chart,
    remarks: &mut Remarks,
) -> bool {
    let name = first_injected(behind.iter().copied()).and_then(|it| it.port_name.as_deref());
    let Some(name) = name else { return false };
    let lacks_the_name = behind.iter().find(|it| !has_the_name(it, name, chart));
    let title = object::title(service);
    let mut has_changed = false;
    for port in items_mut(service, "/spec/ports") {
        if !is_tcp(port) || target(port) != chart.app_port {
            continue;
        }
        if let Some(other) = lacks_the_name {
            remarks.refuse(format!(
                "{title} targets port {} by number, also in {other}, where it is not named \
                 `{name}`: give it one name in all of them.",
                chart.app_port
            ));
        } else {
            port["targetPort"] = name.into();
            has_changed = true;
        }
    }
    has_changed
}

/// Whether `name` leads to the app in this workload's pods, through sordino or not.
fn has_the_name(workload: &Workload, name: &str, chart: &Chart) -> bool {
    let is_the_port = |port: &Value| port["name"] == name && is_port(port, chart.app_port);
    match &workload.port_name {
        Some(own) => own == name,
        None => workload.ports.iter().any(is_the_port),
    }
}

/// Marks the workload as reached if callers can get to sordino through this Service.
fn check_ports_to_the_proxy(
    service: &Value,
    workload: &Workload,
    chart: &Chart,
    remarks: &mut Remarks,
) {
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

/// A Service's port that leads to another container than the app, in a pod with the sidecar.
struct Detour<'d> {
    service: &'d Service<'d>,
    workload: &'d Workload,
    neighbour: &'d Neighbour,
}

/// A Service may lead to a proxy in the same pod, which calls the app by its number.
fn refuse_detours(
    objects: &[&mut Value],
    services: &[Service<'_>],
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let detours = detours(services, chart);
    let config_maps = ports_in_config_maps(objects, &detours);
    let mut unknown = Vec::new();
    for detour in &detours {
        let Detour { workload, neighbour, .. } = detour;
        let namespace = workload.meta.namespace.as_deref();
        let mut files = Vec::new();
        for name in &neighbour.config_maps {
            files.extend(object::find(&config_maps, namespace, name));
        }
        match neighbour.upstream(&files, chart.app_port, chart.ports.proxy) {
            Upstream::Sordino => workload.is_reached.set(true),
            Upstream::App => detour.refuse(chart, remarks),
            Upstream::Unknown => unknown.push(detour),
            Upstream::Elsewhere => {}
        }
    }
    // A container whose upstream is not known matters only if nothing else leads to the app.
    for detour in unknown {
        if !detour.workload.is_reached.get() {
            detour.refuse(chart, remarks);
        }
    }
}

impl Detour<'_> {
    /// The workload counts as reached, because this refusal says more than that no Service leads to it.
    fn refuse(&self, chart: &Chart, remarks: &mut Remarks) {
        let Self { service, workload, neighbour } = self;
        workload.is_reached.set(true);
        remarks.refuse(format!(
            "Service `{}` leads to the container `{}` of {workload}, and not to the app: point that \
             container at `ports.proxy`, which is 127.0.0.1:{}.",
            service.meta.name, neighbour.name, chart.ports.proxy
        ));
    }
}

fn detours<'d>(services: &'d [Service<'d>], chart: &Chart) -> Vec<Detour<'d>> {
    let mut detours = Vec::new();
    for service in services {
        for &workload in &service.behind {
            for neighbour in &workload.neighbours {
                let leads_to_it = |port: &Value| {
                    is_tcp(port)
                        && !leads_to_the_proxy(port, workload, chart)
                        && neighbour.takes_calls_at(target(port))
                };
                if service.ports.iter().any(leads_to_it) {
                    detours.push(Detour { service, workload, neighbour });
                }
            }
        }
    }
    detours
}

/// The ports on loopback that each ConfigMap names, for the ConfigMaps that those containers use.
fn ports_in_config_maps(
    objects: &[&mut Value],
    detours: &[Detour<'_>],
) -> HashMap<Name, HashSet<u16>> {
    let mut used = HashSet::new();
    for detour in detours {
        used.extend(detour.neighbour.config_maps.iter().map(String::as_str));
    }
    let mut ports = HashMap::new();
    for object in objects {
        if is(object, "", "ConfigMap") && used.contains(object::name(object)) {
            ports.insert(Name::of(object), called_ports(&object["data"]));
        }
    }
    ports
}
