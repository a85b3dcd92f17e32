//! The objects that the chart renders beside the pods: the config's, and what monitors sordino.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::chart::Chart;
use super::object::{self, INSTANCE, Identity, items_mut};
use super::remarks::Remarks;
use super::sidecar::{self, ADMIN_PORT_NAME, CONFIG_ANNOTATIONS};
use super::stream::Stream;
use super::workload::Workload;
use crate::config::short_hash;
use crate::tools::yaml::{self, literal, text};

const ALERTS: &str = include_str!("../../../charts/sordino/files/alerts.yaml");
const GUARD_ALERT: &str = include_str!("../../../charts/sordino/files/guard-alert.yaml");
const DASHBOARD: &str = include_str!("../../../charts/sordino/files/dashboard.json");
const OPERATOR: &str = "monitoring.coreos.com/v1";

/// What the API server allows in a ConfigMap.
const MAX_CONFIG_BYTES: usize = 1 << 20;

/// Puts `wanted` into the stream, and removes the objects of an earlier injection that are not
/// among them. `instances` has the namespace and the name of each set that is being replaced.
pub fn replace(
    stream: &mut Stream<'_>,
    wanted: Vec<Value>,
    instances: &HashSet<(Option<String>, String)>,
) -> Result<(), String> {
    let mut new = IndexMap::new();
    for object in wanted {
        let twin = new.entry(Identity::of(&object)).or_insert_with(|| object.clone());
        if *twin != object {
            return Err(format!(
                "two workloads would share the {}; set `podMonitor.selector`, or leave \
                 `fullnameOverride` empty",
                object::title(&object)
            ));
        }
    }
    stream.remove(|object| {
        let labels = &object["metadata"]["labels"];
        let instance = text(&labels[INSTANCE]).unwrap_or_default();
        labels["app.kubernetes.io/name"] == sidecar::NAME
            && instances.contains(&(object::namespace(object).map(Into::into), instance.into()))
            && !new.contains_key(&Identity::of(object))
    });
    // An object that was there before keeps its place in the stream, and leaves a null in `new`.
    for old in stream.objects() {
        if let Some(object) = new.get_mut(&Identity::of(old)).filter(|it| !it.is_null()) {
            *old = object.take();
        }
    }
    for object in new.into_values().filter(|object| !object.is_null()) {
        stream.push(object);
    }
    Ok(())
}

/// The ConfigMap that a workload's sidecar reads, which has the name of its whole set.
pub fn config_map_of(workload: &Value) -> Option<String> {
    text(&workload["spec"]["template"]["metadata"]["annotations"][CONFIG_ANNOTATIONS[1]])
        .map(Into::into)
}

/// `applied_to` is the namespace of a workload that names none, if it is known.
pub fn of(
    workload: &Workload,
    applied_to: Option<&str>,
    chart: &Chart,
    remarks: &mut Remarks,
) -> Result<Vec<Value>, String> {
    let namespace = workload.meta.namespace.as_deref().or(applied_to);
    let name = sidecar::fullname(&workload.meta.name, chart);
    let (rules, dashboard) = (&chart.prometheus_rule, &chart.dashboard);
    let has_a_job = rules.enabled && text(&rules.selector).is_none_or(str::is_empty)
        || dashboard.enabled && dashboard.uid.is_empty();
    if has_a_job && namespace.is_none() {
        remarks.warn(format!(
            "{workload} has no namespace, so its copies in several would share their alerts and \
             their dashboard: pass --namespace."
        ));
    }
    let owner = Owner { workload, namespace, chart, name };
    let mut objects = Vec::new();
    if chart.live_reload {
        objects.push(owner.config_map()?);
    }
    if let Some(headers) = sidecar::tracing_headers(chart) {
        objects.push(owner.secret(headers));
    }
    if chart.pod_monitor.enabled {
        objects.push(owner.pod_monitor()?);
    }
    if chart.network_policy.enabled {
        objects.push(owner.network_policy()?);
    }
    if rules.enabled {
        objects.push(owner.rules()?);
    }
    if dashboard.enabled {
        objects.push(owner.dashboard());
    }
    Ok(objects)
}

struct Owner<'o> {
    workload: &'o Workload,
    namespace: Option<&'o str>,
    chart: &'o Chart,
    name: String,
}

impl Owner<'_> {
    /// It names a namespace only if the workload does, so that the two are never applied apart.
    fn object(&self, version: &str, kind: &str, name: &str, labels: &Value) -> Value {
        let mut metadata = json!({"name": name, "labels": {
            "app.kubernetes.io/name": sidecar::NAME,
            INSTANCE: self.name,
            "app.kubernetes.io/version": env!("CARGO_PKG_VERSION"),
        }});
        let more = [&self.chart.common_labels, labels].into_iter().filter_map(Value::as_object);
        for (key, value) in more.flatten() {
            metadata["labels"][key] = value.clone();
        }
        if let Some(namespace) = &self.workload.meta.namespace {
            metadata["namespace"] = namespace.as_str().into();
        }
        literal(json!({"apiVersion": version, "kind": kind, "metadata": metadata}))
    }

    /// The `job` label of sordino's series.
    fn job(&self) -> String {
        match self.namespace {
            Some(namespace) => format!("{namespace}/{}", self.name),
            None => self.name.clone(),
        }
    }

    /// `labels` is the `selector` of the value that `key` names.
    fn selector(&self, key: &str, labels: &Value) -> Result<Value, String> {
        match labels.as_object().filter(|labels| !labels.is_empty()) {
            Some(labels) => Ok(literal(json!({"matchLabels": labels}))),
            None if self.workload.selector.is_object() => Ok(self.workload.selector.clone()),
            None => Err(format!("set `{key}.selector` to the labels of the pods")),
        }
    }

    fn secret(&self, headers: String) -> Value {
        let name = sidecar::headers_secret(&self.name);
        let mut object = self.object("v1", "Secret", &name, &Value::Null);
        object["stringData"] = json!({"headers": headers});
        object
    }

    fn network_policy(&self) -> Result<Value, String> {
        let (values, admin) = (&self.chart.network_policy, self.chart.ports.admin);
        let mut rules =
            vec![json!({"from": values.from, "ports": [{"protocol": "TCP", "port": admin}]})];
        if values.other_ports == "allow" {
            let ranges = [(1, admin - 1), (admin.saturating_add(1), u16::MAX)].into_iter();
            let ranges = ranges.filter(|(first, last)| first <= last && *first != admin);
            let tcp = ranges
                .map(|(first, last)| json!({"protocol": "TCP", "port": first, "endPort": last}));
            let others = ["UDP", "SCTP"].map(|protocol| json!({"protocol": protocol}));
            // A network plugin that has no `endPort` takes a range for its first port alone.
            let named = [self.chart.ports.proxy, self.chart.app_port];
            let named = named.into_iter().map(|port| json!({"protocol": "TCP", "port": port}));
            rules.push(json!({"ports": Value::from_iter(named.chain(tcp).chain(others))}));
        }
        let mut object =
            self.object("networking.k8s.io/v1", "NetworkPolicy", &self.name, &values.labels);
        let selector = self.selector("networkPolicy", &values.selector)?;
        object["spec"] = json!({"podSelector": selector, "policyTypes": ["Ingress"], "ingress": literal(rules.into())});
        Ok(object)
    }

    fn config_map(&self) -> Result<Value, String> {
        let config = sidecar::config_file(self.chart);
        if config.len() > MAX_CONFIG_BYTES {
            return Err("the config is over the 1 MiB of a ConfigMap; mount its schema with \
                        `extraVolumes`, and name it in `protobuf.file`"
                .into());
        }
        let mut object = self.object("v1", "ConfigMap", &self.name, &Value::Null);
        object["data"] = json!({"config.yaml": config});
        Ok(object)
    }

    fn pod_monitor(&self) -> Result<Value, String> {
        let values = &self.chart.pod_monitor;
        let mut object = self.object(OPERATOR, "PodMonitor", &self.name, &values.labels);
        let selector = self.selector("podMonitor", &values.selector)?;
        let endpoint = json!({
            "port": ADMIN_PORT_NAME,
            "path": "/metrics",
            "interval": values.interval,
            "relabelings": [{"targetLabel": "job", "replacement": self.job()}],
        });
        object["spec"] = json!({"selector": selector, "podMetricsEndpoints": [literal(endpoint)]});
        Ok(object)
    }

    fn rules(&self) -> Result<Value, String> {
        let values = &self.chart.prometheus_rule;
        let selector = match (values.selector.as_str(), self.namespace) {
            (Some(selector), _) if !selector.is_empty() => selector.to_owned(),
            _ if self.chart.pod_monitor.enabled => format!("job=\"{}\"", self.job()),
            (_, Some(namespace)) => format!("namespace=\"{namespace}\""),
            (_, None) => {
                let workload = self.workload;
                return Err(format!(
                    "{workload} has no namespace; pass --namespace, or set `prometheusRule.selector`"
                ));
            }
        };
        let mut object = self.object(OPERATOR, "PrometheusRule", &self.name, &values.labels);
        let mut rules = ALERTS.replace("SELECTOR", &selector);
        if !values.guard_metric.is_empty() {
            rules += &GUARD_ALERT
                .replace("SELECTOR", &selector)
                .replace("GUARD_METRIC", &values.guard_metric);
        }
        object["spec"] = yaml::read(&rules).map_err(
            |_| "`selector` and `guardMetric` of `prometheusRule` must each be one line",
        )?;
        let labels = literal(values.alert_labels.clone());
        for rule in items_mut(&mut object, "/spec/groups/0/rules") {
            for (key, value) in labels.as_object().into_iter().flatten() {
                rule["labels"][key] = value.clone();
            }
        }
        Ok(object)
    }

    /// Grafana has one name space for the files, uids and titles of all dashboards.
    fn dashboard(&self) -> Value {
        let values = &self.chart.dashboard;
        let name = format!("{}-dashboard", sidecar::shortened(&self.name, 53));
        let mut object = self.object("v1", "ConfigMap", &name, &values.labels);
        let hash = short_hash(self.job().as_bytes());
        let mut dashboard: Value = serde_json::from_str(DASHBOARD).expect("a test reads it");
        dashboard["uid"] = match values.uid.as_str() {
            "" => format!("sordino-{hash}").into(),
            uid => uid.into(),
        };
        dashboard["title"] = format!("sordino: {}", self.job()).into();
        for variable in items_mut(&mut dashboard, "/templating/list") {
            if variable["name"] == "job" {
                variable["current"] = json!({"text": self.job(), "value": self.job()});
            }
        }
        // Flux would take Grafana's variables for its own, and leave them empty.
        object["metadata"]["annotations"] =
            json!({"kustomize.toolkit.fluxcd.io/substitute": "disabled"});
        object["data"] = json!({format!("sordino-{hash}.json"): format!("{dashboard:#}\n")});
        object
    }
}
