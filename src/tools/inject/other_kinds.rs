//! The rule for every kind that `inject` cannot update: an object that selects a workload and has
//! the number of the app's port would stop matching its traffic, so it is refused.
//!
//! A port's name is no problem, because it moves to sordino.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::chart::Chart;
use super::object::{self, items};
use super::remarks::Remarks;
use super::services::{Service, Services};
use super::workload::{Workload, Workloads, first_injected, is_workload};
use crate::tools::yaml::text;

/// Kubernetes' own objects are updated elsewhere, or have a Service's port and not a pod's.
const KNOWN_GROUPS: [&str; 5] = ["", "apps", "batch", "networking.k8s.io", "apiextensions.k8s.io"];
/// A scrape or a health check of the app's number goes on working.
const WATCHERS: [&str; 5] = ["monitor", "scrape", "metric", "health", "prometheus"];
/// In an egress rule, these name something outside the cluster.
const OUTSIDE: [&str; 5] = ["cidr", "fqdn", "nets", "domain", "host"];

pub fn refuse(
    object: &Value,
    workloads: &Workloads,
    services: &Services<'_>,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let kind = object["kind"].as_str().unwrap_or_default();
    if KNOWN_GROUPS.contains(&object::group(object))
        || is_workload(object)
        || has_any(kind, &WATCHERS)
    {
        return;
    }
    // Istio applies what is in its root namespace to the whole mesh.
    let namespace = object::namespace(object).filter(|namespace| *namespace != "istio-system");
    let finder = Finder { workloads, services, namespace, chart };
    let specs = items(object, "/specs").iter().chain([&object["spec"]]);
    let found = specs.filter(|spec| spec.is_object()).find_map(|spec| {
        finder
            .subject(spec, kind)
            .or_else(|| finder.destination(spec))
            .or_else(|| finder.backend(spec))
    });
    if let Some(workload) = found {
        remarks.refuse(remedy(&object::title(object), workload, chart));
    }
}

/// A mesh's or a runtime's own sidecar takes the app's port from an annotation of the pod.
pub fn refuse_annotations(
    template: &Value,
    workload: &Workload,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    for (key, value) in template["metadata"]["annotations"].as_object().into_iter().flatten() {
        if has_any(key, &["port"])
            && !has_any(key, &WATCHERS)
            && lacks_the_proxy(value, Place::in_ports(chart))
        {
            remarks.refuse(format!(
                "the annotation `{key}` of {workload} has port {}, and calls will come to {}: add \
                 that port to it, or put it in its place.",
                chart.app_port, chart.ports.proxy
            ));
        }
    }
}

fn remedy(title: &str, workload: &Workload, chart: &Chart) -> String {
    format!(
        "{title} applies to port {} of {workload}, and calls will come to {}: add that port beside \
         it, or use the port's name in place of its number.",
        chart.app_port, chart.ports.proxy
    )
}

struct Finder<'f> {
    workloads: &'f Workloads,
    services: &'f Services<'f>,
    namespace: Option<&'f str>,
    chart: &'f Chart,
}

impl<'f> Finder<'f> {
    /// The pods that the object is about: by a selector, by their workload's name, or, for a policy
    /// that names nothing, all of its namespace.
    fn subject(&self, spec: &Value, kind: &str) -> Option<&'f Workload> {
        if !lacks_the_proxy(spec, Place::outside(&["port"], self.chart)) {
            return None;
        }
        let is_a_peer = |key: &str| has_any(key, &["egress", "from", "source"]);
        let (mut selectors, members) = (selectors(spec, &is_a_peer), members(spec, &is_a_peer));
        let has_a_target = members.iter().any(|(key, _)| has_any(key, &["targetref"]));
        if selectors.is_empty()
            && !has_a_target
            && has_any(kind, &["policy", "authentication", "sidecar"])
        {
            selectors.push(json!({}));
        }
        let named = members.iter().flat_map(|(_, reference)| {
            let found =
                text(&reference["name"]).map(|name| self.workloads.named(self.namespace, name));
            found.into_iter().flatten().filter(|workload| reference["kind"] == workload.kind)
        });
        let selected = selectors.iter().flat_map(|it| self.workloads.selected(self.namespace, it));
        first_injected(selected.chain(named))
    }

    /// The pods that an egress rule leads to, in any namespace.
    fn destination(&self, spec: &Value) -> Option<&'f Workload> {
        let lists = spec.as_object()?.iter().filter(|(key, _)| is_egress(key));
        let rules = lists.flat_map(|(_, rules)| items(rules, ""));
        rules.filter(|rule| lacks_the_proxy(rule, Place::outside(&["port"], self.chart))).find_map(
            |rule| {
                let mut selectors = selectors(rule, &|key| key == "source");
                if selectors.is_empty()
                    && !members(rule, &|_| false).iter().any(|(key, _)| has_any(key, &OUTSIDE))
                {
                    selectors.push(json!({}));
                }
                first_injected(selectors.iter().flat_map(|it| self.workloads.selected(None, it)))
            },
        )
    }

    /// The pods behind a Service that it names. A port that may be the Service's own is none of theirs.
    fn backend(&self, spec: &Value) -> Option<&'f Workload> {
        let has = |words| {
            lacks_the_proxy(
                spec,
                Place { skips_references: true, ..Place::outside(words, self.chart) },
            )
        };
        let (has_a_target, has_any_port) = (has(&["targetport", "containerport"]), has(&["port"]));
        let members = members(spec, &|_| false);
        let names =
            members.iter().filter(|(key, _)| has_any_port && has_any(key, &["name", "service"]));
        let names = names.filter_map(|(_, name)| text(name));
        let services = names.flat_map(|name| self.services.named(self.namespace, name));
        let is_meant = |service: &&Service<'_>| {
            has_a_target || !service.ports.iter().any(|it| it["port"] == self.chart.app_port)
        };
        first_injected(services.filter(is_meant).flat_map(|service| service.behind.iter().copied()))
    }
}

fn has_any(key: &str, words: &[&str]) -> bool {
    let key = key.to_lowercase();
    words.iter().any(|word| key.contains(word))
}

fn is_egress(key: &str) -> bool {
    key.starts_with("egress")
}

/// Every value at any depth, with its key. An item has its list's key.
fn members<'v>(value: &'v Value, is_skipped: &dyn Fn(&str) -> bool) -> Vec<(&'v str, &'v Value)> {
    let (mut found, mut pending) = (Vec::new(), vec![("", value)]);
    while let Some((key, value)) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items.iter().map(|item| (key, item))),
            _ => found.push((key, value)),
        }
        let members = value.as_object().into_iter().flatten().map(|(key, it)| (key.as_str(), it));
        pending.extend(members.filter(|(key, _)| !is_skipped(key)));
    }
    found
}

/// Those of pods, each as a Kubernetes label selector.
fn selectors(value: &Value, is_skipped: &dyn Fn(&str) -> bool) -> Vec<Value> {
    let is_skipped = |key: &str| is_skipped(key) || has_any(key, &["namespace", "node", "account"]);
    let members = members(value, &is_skipped).into_iter();
    let found =
        members.filter(|(key, it)| !it.is_null() && has_any(key, &["selector", "toendpoints"]));
    found.map(|(_, selector)| as_label_selector(selector)).collect()
}

/// A part that is not understood is left out, so that the result selects more and never less.
fn as_label_selector(selector: &Value) -> Value {
    static EQUALITY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([\w./-]+) *== *['"]([^'"]*)"#).expect("it is valid"));
    if let Some(expression) = text(selector) {
        // Calico's form.
        let terms = EQUALITY.captures_iter(expression).filter(|_| !expression.contains(['|', '!']));
        let labels = terms.filter(|it| !it[1].starts_with("projectcalico.org/"));
        return json!({"matchLabels": Value::from_iter(labels.map(|it| (it[1].to_owned(), it[2].to_owned())))});
    }
    // Cilium writes a label's source before it, and has labels of its own for the namespace.
    let own = |key: &str| {
        let key = key.rsplit(':').next().unwrap_or(key);
        (!key.starts_with("io.kubernetes.") && !key.starts_with("io.cilium."))
            .then(|| key.to_owned())
    };
    let labels = [&selector["matchLabels"], &selector["labels"], selector]
        .into_iter()
        .find_map(Value::as_object);
    let labels = labels.into_iter().flatten().filter(|(_, value)| value.is_string());
    let labels: Value =
        labels.filter_map(|(key, value)| Some((own(key)?, value.clone()))).collect();
    let expressions = items(selector, "/matchExpressions").iter().filter_map(|it| {
        Some(json!({"key": own(text(&it["key"])?)?, "operator": it["operator"], "values": it["values"]}))
    });
    json!({"matchLabels": labels, "matchExpressions": Value::from_iter(expressions)})
}

/// Where in an object a value stands.
#[derive(Clone, Copy)]
struct Place<'p> {
    /// What a key has in its name if ports are below it.
    words: &'p [&'p str],
    is_in_ports: bool,
    /// The nearest list around it has sordino's port too.
    has_the_proxy: bool,
    /// A `port` beside a name is that Service's, and is passed over.
    skips_references: bool,
    chart: &'p Chart,
}

impl<'p> Place<'p> {
    fn outside(words: &'p [&'p str], chart: &'p Chart) -> Self {
        Self { words, is_in_ports: false, has_the_proxy: false, skips_references: false, chart }
    }

    fn in_ports(chart: &'p Chart) -> Self {
        Self { is_in_ports: true, ..Self::outside(&[], chart) }
    }
}

/// Whether it has the app's port somewhere, but for its egress rules, without sordino's beside it.
fn lacks_the_proxy(value: &Value, mut place: Place<'_>) -> bool {
    let (app, proxy) = (place.chart.app_port, place.chart.ports.proxy);
    let has =
        |value: &Value, port: u16| ranges(value).iter().any(|range| range.contains(&port.into()));
    if place.is_in_ports && has(value, app) {
        return !has(value, proxy) && !place.has_the_proxy;
    }
    match value {
        Value::Array(items) => {
            let is_beside = |item| members(item, &|_| false).iter().any(|(_, it)| has(it, proxy));
            // A list of rules is no list of ports: each rule has its own callers.
            place.has_the_proxy = place.is_in_ports && items.iter().any(is_beside);
            items.iter().any(|item| lacks_the_proxy(item, place))
        }
        Value::Object(members) => {
            // As in Istio's `{key: destination.port, values: ["8000"]}`.
            let is_about_ports = text(&value["key"]).is_some_and(|key| has_any(key, place.words));
            let is_a_reference = place.skips_references
                && ["name", "host", "serviceName"].iter().any(|key| members.contains_key(*key));
            let is_skipped = |key: &str| {
                is_egress(key)
                    || has_any(key, &WATCHERS)
                    || is_a_reference && ["port", "servicePort"].contains(&key)
            };
            members.iter().filter(|(key, _)| !is_skipped(key)).any(|(key, it)| {
                let is_in_ports = place.is_in_ports || is_about_ports || has_any(key, place.words);
                lacks_the_proxy(it, Place { is_in_ports, ..place })
            })
        }
        _ => false,
    }
}

/// The ports that a value itself stands for: `8000`, `"80,8000-8010/TCP"`, a map with a range's two
/// ends, or one whose keys are ports.
fn ranges(value: &Value) -> Vec<RangeInclusive<u64>> {
    let number = |value: &Value| value.as_u64().or_else(|| text(value)?.parse().ok());
    let of_text = |text: &str| -> Vec<_> {
        let range = |part: &str| {
            let part = part.trim_matches(|c: char| c == ' ' || c.is_control()).split('/').next()?;
            let (first, last) = part.split_once(['-', ':']).unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        text.split(',').filter_map(range).collect()
    };
    match value {
        Value::Object(members) => {
            let ends = [("port", "endPort"), ("start", "end")].into_iter();
            let ranges = ends
                .filter_map(|(first, last)| Some(number(&value[first])?..=number(&value[last])?));
            ranges.chain(members.keys().flat_map(|key| of_text(key))).collect()
        }
        Value::String(text) => of_text(text),
        _ => Vec::from_iter(number(value).map(|port| port..=port)),
    }
}
