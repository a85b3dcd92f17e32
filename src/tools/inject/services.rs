//! Has Services lead to sordino, and finds the ways around it.

use serde_json::Value;

use super::Remarks;
use super::object::{self, is_port, is_tcp, items_mut};
use super::workload::Workload;
use crate::config::Chart;

pub(super) fn lead_to_the_proxy<'o>(
    objects: impl Iterator<Item = &'o mut Value>,
    workloads: &[Workload],
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let mut is_reached = vec![false; workloads.len()];
    for service in objects {
        let behind: Vec<_> = workloads.iter().filter(|it| it.is_behind(service)).collect();
        let Some(port_name) = behind.iter().find_map(|it| it.port_name.as_deref()) else {
            continue;
        };
        let name = object::name(service).to_owned();
        let is_headless = service["spec"]["clusterIP"] == "None";
        let mut targets = Vec::new();
        for port in items_mut(service, "/spec/ports").iter_mut().filter(|port| is_tcp(port)) {
            let target = [&port["targetPort"], &port["port"]].into_iter().find(|it| !it.is_null());
            let mut target = target.cloned().unwrap_or_default();
            if target == chart.app_port {
                match behind.iter().find(|it| !calls_the_port(it, port_name, chart)) {
                    None => {
                        target = port_name.into();
                        port["targetPort"] = target.clone();
                    }
                    Some(other) => remarks.bypasses.push(format!(
                        "Service `{name}` targets port {target} by number, also in {other}, where \
                         it is not named `{port_name}`: give it one name in all of them."
                    )),
                }
            }
            targets.push(target);
        }
        for (workload, is_reached) in workloads.iter().zip(&mut is_reached) {
            let Some(port_name) = &workload.port_name else { continue };
            let leads = targets.iter().any(|it| it == port_name || it == chart.ports.proxy);
            if !leads || !workload.is_behind(service) {
                continue;
            }
            *is_reached |= !is_headless;
            if is_headless {
                // A StatefulSet must have one, whether or not callers use it.
                let is_governing = workload.governing_service.as_ref() == Some(&name);
                let list = if is_governing { &mut remarks.warnings } else { &mut remarks.bypasses };
                list.push(format!(
                    "Service `{name}` is headless, so its callers dial the pods themselves: have \
                     them dial port {} in place of {}.",
                    chart.ports.proxy, chart.app_port
                ));
            }
        }
    }
    for (workload, _) in workloads.iter().zip(is_reached).filter(|(_, is_reached)| !is_reached) {
        if let Some(port_name) = &workload.port_name {
            remarks.bypasses.push(format!(
                "no Service in the manifests leads to port {} of {workload}: pass its Service in \
                 too, or set its `targetPort: {port_name}`.",
                chart.app_port
            ));
        }
    }
}

/// Whether `name` leads to the app in this workload's pods, through sordino or not.
fn calls_the_port(workload: &Workload, name: &str, chart: &Chart) -> bool {
    let is_the_port = |port: &Value| port["name"] == name && is_port(port, chart.app_port);
    match &workload.port_name {
        Some(own) => own == name,
        None => workload.ports.iter().any(is_the_port),
    }
}
