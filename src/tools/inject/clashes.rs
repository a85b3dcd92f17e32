//! Finds signs that something in the pod already listens on one of sordino's two ports. A container
//! need not declare its ports, but a probe, a Service or a scrape that uses one gives it away.

use serde_json::Value;

use super::chart::Chart;
use super::object::{self, HANDLERS, containers, is_port, is_service, is_tcp, items};
use super::remarks::Remarks;
use super::services::{pods_behind, target};
use super::workload::{Workload, Workloads};

/// sordino's two ports, each with its key under `ports` in the values.
fn own_ports(chart: &Chart) -> [(&'static str, u16); 2] {
    [("proxy", chart.ports.proxy), ("admin", chart.ports.admin)]
}

/// Call it before the sidecar is added to `pod`.
pub fn refuse_in_containers(pod: &Value, chart: &Chart) -> Result<(), String> {
    for container in containers(pod) {
        let name = &container["name"];
        for (key, number) in own_ports(chart) {
            if items(container, "/ports").iter().any(|port| is_port(port, number)) {
                return Err(format!(
                    "the container {name} has port {number}; change `ports.{key}`"
                ));
            }
            if let Some(handler) = HANDLERS.iter().find(|it| calls(container.pointer(it), number)) {
                return Err(format!(
                    "the container {name} has port {number} in its {}; change `ports.{key}`",
                    &handler[1..]
                ));
            }
        }
    }
    Ok(())
}

fn calls(handler: Option<&Value>, port: u16) -> bool {
    let Some(handler) = handler else { return false };
    ["httpGet", "tcpSocket", "grpc"].iter().any(|action| handler[action]["port"] == port)
}

/// Unlike a probe, a Service or a scrape may mean sordino itself. So `--allow-bypass` lets them pass.
pub fn refuse_around_the_pods(
    objects: &[&mut Value],
    workloads: &Workloads,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    for workload in workloads.all() {
        let cause = format!("the annotation `prometheus.io/port` of {workload} has");
        refuse(workload.scraped_port, &cause, workload, chart, remarks);
    }
    for service in objects.iter().filter(|object| is_service(object)) {
        let title = object::title(service);
        for workload in pods_behind(service, workloads) {
            let cause = format!("the annotation `prometheus.io/port` of {title} has");
            refuse(object::scraped_port(&service["metadata"]), &cause, workload, chart, remarks);
            let cause = format!("{title} targets");
            for port in items(service, "/spec/ports").iter().filter(|port| is_tcp(port)) {
                refuse(target(port).as_u64(), &cause, workload, chart, remarks);
            }
        }
    }
}

/// Refuses `port` if it is one of sordino's, unless an earlier sidecar of the workload had it.
fn refuse(
    port: Option<u64>,
    cause: &str,
    workload: &Workload,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    for (key, number) in own_ports(chart) {
        if workload.is_injected()
            && port == Some(number.into())
            && !workload.ports_of_an_earlier_sidecar.contains(&number)
        {
            remarks.refuse(format!(
                "{cause} port {number}, so something in {workload} may listen there already: \
                 change `ports.{key}`."
            ));
        }
    }
}
