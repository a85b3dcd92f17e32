//! A NetworkPolicy that lets callers reach the app's port has to let them reach sordino's too.

use std::collections::HashSet;

use indexmap::IndexSet;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::chart::Chart;
use super::object::{self, is, is_tcp, items, items_mut};
use super::remarks::Remarks;
use super::workload::{Workload, Workloads};
use crate::tools::yaml::text;

/// Pods have their addresses in one of these.
const PRIVATE: [&str; 4] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];
/// A new egress rule names no more sets of pods than this. Past it, the user has to write the rule.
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
    if names.is_empty() {
        return;
    }
    let mut has_opened = false;
    for rule in items_mut(policy, "/spec/ingress") {
        if reaches_the_app(rule, |name| names.contains(name), chart) {
            has_opened |= add_both_ports(rule, chart);
        }
    }
    let other = selected.iter().find(|it| !it.is_injected() && it.declares(chart.ports.proxy));
    if has_opened && let Some(other) = other {
        remarks.warn(format!(
            "{} now admits callers to port {} of {other} too: choose another `ports.proxy` if that \
             must stay closed.",
            object::title(policy),
            chart.ports.proxy
        ));
    }
}

/// Adds sordino's port to each egress rule that leads to the app.
///
/// A rule that also leads to other pods is left as it is, so that the port opens in none of those.
/// The pods with the sidecar then get a new rule of their own.
fn let_callers_out(
    policy: &mut Value,
    workloads: &Workloads,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let title = object::title(policy);
    let namespace = object::namespace(policy).map(str::to_owned);
    let mut added = IndexSet::new();
    for rule in items_mut(policy, "/spec/egress") {
        if !reaches_the_app(rule, |_| true, chart) || lacking_ports(rule, chart).is_empty() {
            continue;
        }
        let Destinations { apps, has_others } =
            Destinations::of(rule, namespace.as_deref(), workloads, chart);
        let has_the_number = reaches_the_app(rule, |_| false, chart);
        let is_by_address = has_the_number && items(rule, "/to").iter().any(may_hold_pods);
        if is_by_address || (has_others && apps.len() > MAX_ADDED_PEERS) {
            remarks.refuse(format!(
                "{title} lets pods out to port {} of addresses that may be the app's: add port {} \
                 to that egress rule.",
                chart.app_port, chart.ports.proxy
            ));
        } else if !has_others {
            add_both_ports(rule, chart);
        } else if !apps.is_empty() {
            let mut rule = json!({"to": Vec::from_iter(apps), "ports": []});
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

/// The pods that an egress rule leads to.
struct Destinations {
    /// A peer for each workload among them that gains the sidecar.
    apps: IndexSet<Value>,
    /// The rule leads to other pods too, or may do so.
    has_others: bool,
}

impl Destinations {
    /// `namespace` is the policy's own.
    fn of(rule: &Value, namespace: Option<&str>, workloads: &Workloads, chart: &Chart) -> Self {
        let everyone = [json!({"namespaceSelector": {}})];
        let peers = match items(rule, "/to") {
            [] => &everyone,
            peers => peers,
        };
        let is_an_app = |workload: &&Workload| match &workload.port_name {
            Some(port_name) => reaches_the_app(rule, |name| name == port_name, chart),
            None => false,
        };
        let mut destinations = Self { apps: IndexSet::new(), has_others: false };
        for peer in peers {
            let selected = selected_by(peer, namespace, workloads);
            let apps: Vec<_> = selected.iter().copied().filter(is_an_app).collect();
            let selects_all = peer["podSelector"].is_null() || peer["podSelector"] == json!({});
            if selects_all || apps.is_empty() || apps.len() < selected.len() {
                destinations.has_others = true;
            }
            for app in apps.iter().take(MAX_ADDED_PEERS + 1) {
                let mut narrowed = peer.clone();
                narrowed["podSelector"] =
                    if app.selector.is_object() { app.selector.clone() } else { json!({}) };
                destinations.apps.insert(narrowed);
            }
        }
        destinations
    }
}

/// A namespace's other labels are not in the manifests, so only its name narrows the search.
fn selected_by<'w>(peer: &Value, own: Option<&str>, workloads: &'w Workloads) -> Vec<&'w Workload> {
    if !peer.is_object() || !peer["ipBlock"].is_null() {
        return Vec::new();
    }
    let namespace = match &peer["namespaceSelector"] {
        Value::Null => own,
        selector => text(&selector["matchLabels"]["kubernetes.io/metadata.name"]),
    };
    workloads.selected(namespace, &peer["podSelector"])
}

/// Whether a peer is a block of addresses that pods may have.
fn may_hold_pods(peer: &Value) -> bool {
    let network = |value: &Value| text(value)?.parse::<IpNet>().ok();
    let Some(block) = network(&peer["ipBlock"]["cidr"]) else { return false };
    // A pod's address changes, so a single address is a host outside the cluster.
    if block.prefix_len() == block.max_prefix_len() {
        return false;
    }
    let exceptions: Vec<_> = items(peer, "/ipBlock/except").iter().filter_map(network).collect();
    PRIVATE.iter().any(|private| {
        let private: IpNet = private.parse().expect("the networks are valid");
        let overlaps = private.contains(&block) || block.contains(&private);
        overlaps && !exceptions.iter().any(|exception| exception.contains(&private))
    })
}

/// Whether a rule lists the app's port, by its number or by a name. A rule that lists no ports
/// allows all of them, so it needs no change and does not count.
fn reaches_the_app(rule: &Value, is_its_name: impl Fn(&str) -> bool, chart: &Chart) -> bool {
    let is_named = |port: &Value| is_tcp(port) && text(&port["port"]).is_some_and(&is_its_name);
    items(rule, "/ports").iter().any(|port| is_named(port) || covers(port, chart.app_port))
}

/// Which of the app's port and sordino's a rule does not allow by number.
fn lacking_ports(rule: &Value, chart: &Chart) -> Vec<u16> {
    let mut lacking = vec![chart.app_port, chart.ports.proxy];
    lacking.retain(|&number| !items(rule, "/ports").iter().any(|port| covers(port, number)));
    lacking
}

/// Says whether either of them was lacking.
fn add_both_ports(rule: &mut Value, chart: &Chart) -> bool {
    let lacking = lacking_ports(rule, chart);
    if let Some(Value::Array(ports)) = rule.get_mut("ports") {
        for number in &lacking {
            ports.push(json!({"protocol": "TCP", "port": number}));
        }
    }
    !lacking.is_empty()
}

fn covers(port: &Value, number: u16) -> bool {
    if !is_tcp(port) {
        return false;
    }
    let Some(first) = port["port"].as_u64() else { return port["port"].is_null() };
    let last = port["endPort"].as_u64().unwrap_or(first);
    (first..=last).contains(&number.into())
}
