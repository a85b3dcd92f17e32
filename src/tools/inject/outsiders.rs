//! Finds the ways by which callers with public addresses reach the pods. sordino answers those with
//! a 403, unless the config says what to do with them.

use serde_json::Value;

use super::chart::Chart;
use super::gke;
use super::object::{self, is_port, is_service, is_tcp, items};
use super::remarks::Remarks;
use super::services::{pods_behind, target};
use super::workload::{Workload, Workloads};

/// It also runs with `--prepare`, so that the user learns of it before the first rollout.
pub fn refuse(
    objects: &[&mut Value],
    workloads: &Workloads,
    gke: &gke::Services,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    if !chart.config["outsiders"].is_null() || !chart.config["forwarded"]["trusted"].is_null() {
        return;
    }
    for workload in workloads.injected() {
        if workload.ports.iter().any(|port| is_a_host_port(port, workload, chart)) {
            remarks.refuse(remark(&format!("{workload} has a `hostPort`"), "their networks"));
        }
    }
    for service in objects.iter().filter(|object| is_service(object)) {
        if !pods_behind(service, workloads).iter().any(|it| leads_to_the_app(service, it, chart)) {
            continue;
        }
        let title = object::title(service);
        if gke.has(service) {
            let cause = format!("{title} is behind a Google Cloud load balancer");
            remarks.refuse(remark(&cause, gke::NETWORKS));
        } else if service["spec"]["externalTrafficPolicy"] == "Local" {
            let cause = format!("{title} has `externalTrafficPolicy: Local`");
            remarks.refuse(remark(&cause, "their networks"));
        }
    }
}

fn is_a_host_port(port: &Value, workload: &Workload, chart: &Chart) -> bool {
    let is_the_apps =
        is_port(port, chart.app_port) || port["name"].as_str() == workload.port_name.as_deref();
    is_the_apps && port["hostPort"].as_u64().is_some_and(|number| number > 0)
}

fn leads_to_the_app(service: &Value, workload: &Workload, chart: &Chart) -> bool {
    let Some(name) = &workload.port_name else { return false };
    items(service, "/spec/ports")
        .iter()
        .filter(|port| is_tcp(port))
        .map(target)
        .any(|target| target == name || *target == chart.app_port || *target == chart.ports.proxy)
}

fn remark(cause: &str, networks: &str) -> String {
    format!(
        "{cause}, so callers will come from public addresses, and sordino will answer them with \
         403: add {networks} to `config.forwarded.trusted`, beside the cluster's own. Or, if the \
         service lets nobody in by address, set `config.outsiders: serve`."
    )
}
