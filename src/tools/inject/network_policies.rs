//! A NetworkPolicy that lets callers reach the app's port has to let them reach sordino's too.

use std::collections::HashSet;

use indexmap::IndexSet;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::chart::Chart;
use super::object::{self, is, is_port, is_tcp, items, items_mut};
use super::remarks::Remarks;
use super::workload::{Workload, Workloads};
use crate::tools::yaml::text;

/// Pods have their addresses in one of these.
const PRIVATE: [&str; 4] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];
const MAX_ADDED_PEERS: usize = 100;

/// Whoever could reach the app by the port's number or its name can then reach both ports.
pub fn admit_both_ports(
    policy: &mut Value,
    workloads: &Workloads,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    if is(policy, "networking.k8s.io", "NetworkPolicy") {
        admit_callers(policy, workloads, chart, remarks);
        let_callers_out(policy, workloads, chart, remarks);
    }
}

fn admit_callers(policy: &mut Value, workloads: &Workloads, chart: &Chart, remarks: &mut Remarks) {
    if items(policy, "/spec/ingress").is_empty() {
        return;
    }
    let selected = workloads.selected(object::namespace(policy), &policy["spec"]["podSelector"]);
    let names: HashSet<_> = selected.iter().filter_map(|it| it.port_name.as_deref()).collect();
    let mut has_opened = false;
    for rule in items_mut(policy, "/spec/ingress").iter_mut().filter(|_| !names.is_empty()) {
        if reaches_the_app(rule, |name| names.contains(name), chart) {
            has_opened |= add_both_ports(rule, chart);
        }
    }
    let is_opened = |it: &&&Workload| {
        !it.is_injected() && it.ports.iter().any(|it| is_port(it, chart.ports.proxy))
    };
    if let Some(other) = selected.iter().find(is_opened).filter(|_| has_opened) {
        remarks.warn(format!(
            "{} now admits callers to port {} of {other} too: choose another `ports.proxy` if that \
             must stay closed.",
            object::title(policy),
            chart.ports.proxy
        ));
    }
}

/// A rule that also leads to other pods is left, so that sordino's port opens in none of those.
/// The pods with sordino get a rule of their own then.
fn let_callers_out(
    policy: &mut Value,
    workloads: &Workloads,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let (title, namespace) = (object::title(policy), object::namespace(policy).map(str::to_owned));
    let mut added = IndexSet::new();
    for rule in items_mut(policy, "/spec/egress") {
        if !reaches_the_app(rule, |_| true, chart) || lacking(rule, chart).next().is_none() {
            continue;
        }
        let everyone = [json!({"namespaceSelector": {}})];
        let peers = Some(items(rule, "/to")).filter(|peers| !peers.is_empty()).unwrap_or(&everyone);
        let (mut narrowed, mut is_narrow) = (IndexSet::new(), true);
        for peer in peers {
            let pods = reached(peer, namespace.as_deref(), workloads);
            let is_the_app = |it: &&Workload| {
                it.port_name
                    .as_ref()
                    .is_some_and(|own| reaches_the_app(rule, |name| name == own, chart))
            };
            let apps: Vec<_> = pods.iter().copied().filter(is_the_app).collect();
            let has_labels = !peer["podSelector"].is_null() && peer["podSelector"] != json!({});
            is_narrow &= has_labels && !apps.is_empty() && apps.len() == pods.len();
            narrowed.extend(apps.iter().take(MAX_ADDED_PEERS + 1).map(|app| {
                let mut peer = peer.clone();
                peer["podSelector"] =
                    if app.selector.is_object() { app.selector.clone() } else { json!({}) };
                peer
            }));
        }
        let is_by_address =
            peers.iter().any(may_hold_pods) && reaches_the_app(rule, |_| false, chart);
        if is_by_address || !is_narrow && narrowed.len() > MAX_ADDED_PEERS {
            remarks.refuse(format!(
                "{title} lets pods out to port {} of addresses that may be the app's: add port {} \
                 to that egress rule.",
                chart.app_port, chart.ports.proxy
            ));
        } else if is_narrow {
            add_both_ports(rule, chart);
        } else if !narrowed.is_empty() {
            let mut rule = json!({"to": Vec::from_iter(narrowed), "ports": []});
            add_both_ports(&mut rule, chart);
            added.insert(rule);
        }
    }
    if let Some(Value::Array(rules)) = policy.pointer_mut("/spec/egress") {
        let present: HashSet<_> = rules.iter().collect();
        added.retain(|rule| !present.contains(rule));
        rules.extend(added);
    }
}

/// A namespace's other labels are not in the manifests, so only its name narrows the search.
fn reached<'w>(peer: &Value, own: Option<&str>, workloads: &'w Workloads) -> Vec<&'w Workload> {
    let namespace = match &peer["namespaceSelector"] {
        _ if !peer.is_object() || !peer["ipBlock"].is_null() => return Vec::new(),
        Value::Null => own,
        selector => text(&selector["matchLabels"]["kubernetes.io/metadata.name"]),
    };
    workloads.selected(namespace, &peer["podSelector"])
}

fn may_hold_pods(peer: &Value) -> bool {
    let network = |value: &Value| text(value)?.parse::<IpNet>().ok();
    let Some(block) = network(&peer["ipBlock"]["cidr"]) else { return false };
    let exceptions: Vec<_> = items(peer, "/ipBlock/except").iter().filter_map(network).collect();
    let mut private = PRIVATE.iter().filter_map(|it| it.parse::<IpNet>().ok());
    // A single address is a host outside the cluster: a pod's changes.
    block.prefix_len() < block.max_prefix_len()
        && private.any(|it| {
            (it.contains(&block) || block.contains(&it))
                && !exceptions.iter().any(|e| e.contains(&it))
        })
}

/// A rule with no ports has them all.
fn reaches_the_app(rule: &Value, is_its_name: impl Fn(&str) -> bool, chart: &Chart) -> bool {
    let is_named = |port: &Value| is_tcp(port) && text(&port["port"]).is_some_and(&is_its_name);
    items(rule, "/ports").iter().any(|port| is_named(port) || covers(port, chart.app_port))
}

fn lacking(rule: &Value, chart: &Chart) -> impl Iterator<Item = u16> {
    let is_lacking = |number: &u16| !items(rule, "/ports").iter().any(|port| covers(port, *number));
    [chart.app_port, chart.ports.proxy].into_iter().filter(is_lacking)
}

/// Gives whether one was lacking.
fn add_both_ports(rule: &mut Value, chart: &Chart) -> bool {
    let added: Vec<_> =
        lacking(rule, chart).map(|port| json!({"protocol": "TCP", "port": port})).collect();
    let has_added = !added.is_empty();
    if let Some(Value::Array(ports)) = rule.get_mut("ports") {
        ports.extend(added);
    }
    has_added
}

fn covers(port: &Value, number: u16) -> bool {
    let range = |first| first..=port["endPort"].as_u64().unwrap_or(first);
    let is_in_range =
        port["port"].as_u64().is_some_and(|first| range(first).contains(&number.into()));
    is_tcp(port) && (is_in_range || port["port"].is_null())
}
