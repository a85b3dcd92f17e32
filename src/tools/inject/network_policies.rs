//! A NetworkPolicy that admits callers to the app's port has to admit them to sordino's too.

use serde_json::{Value, json};

use super::object::{is, is_tcp, items_mut};
use super::workload::Workload;
use crate::config::Chart;

/// Whoever could reach the app by the port's number or its name can then reach both ports.
pub(super) fn admit_both_ports(policy: &mut Value, workloads: &[Workload], chart: &Chart) {
    if !is(policy, "networking.k8s.io", "NetworkPolicy") {
        return;
    }
    let selected =
        |it: &&Workload| it.is_beside(policy) && it.matches(&policy["spec"]["podSelector"]);
    let names: Vec<_> = workloads.iter().filter(selected).flat_map(|it| &it.port_name).collect();
    if names.is_empty() {
        return;
    }
    for rule in items_mut(policy, "/spec/ingress") {
        let Some(Value::Array(ports)) = rule.get_mut("ports") else { continue };
        let is_named =
            |port: &Value| is_tcp(port) && names.iter().any(|name| port["port"] == **name);
        if !ports.iter().any(|port| is_named(port) || covers(port, chart.app_port)) {
            continue;
        }
        for number in [chart.app_port, chart.ports.proxy] {
            if !ports.iter().any(|port| covers(port, number)) {
                ports.push(json!({"protocol": "TCP", "port": number}));
            }
        }
    }
}

fn covers(port: &Value, number: u16) -> bool {
    let range = |first| first..=port["endPort"].as_u64().unwrap_or(first);
    is_tcp(port) && port["port"].as_u64().is_some_and(|first| range(first).contains(&number.into()))
}
