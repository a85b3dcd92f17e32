//! The objects that the chart renders beside the pods: the config's, and what monitors sordino.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::chart::Chart;
use super::object::{self, INSTANCE, Identity, Name, Names, entries, has_entries, items_mut};
use super::remarks::Remarks;
use super::sidecar::{self, ADMIN_PORT_NAME, CONFIG_MAP_ANNOTATION};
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
/// among them. sordino's objects for one workload share an instance label, and `instances` has those
/// labels for the workloads that are being edited.
pub fn replace(
    stream: &mut Stream<'_>,
    wanted: Vec<Value>,
    instances: &Names,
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
            && instances.contains(&Name::beside(object, instance))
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

/// The ConfigMap that a workload's sidecar reads. Its name is also the instance label of sordino's
/// other objects for that workload.
pub fn config_map_of(workload: &Value) -> Option<Name> {
    let annotations = &workload["spec"]["template"]["metadata"]["annotations"];
    let name = text(&annotations[CONFIG_MAP_ANNOTATION])?;
    Some(Name::beside(workload, name))
}

/// The objects that the values ask for beside a workload. `applied_to` is the namespace of a
/// workload that names none, if that is known.
pub fn of(
    workload: &Workload,
    applied_to: Option<&str>,
    chart: &Chart,
    remarks: &mut Remarks,
) -> Result<Vec<Value>, String> {
    let namespace = workload.meta.namespace.as_deref().or(applied_to);
    let name = sidecar::fullname(&workload.meta.name, chart);
    let (rules, dashboard) = (&chart.prometheus_rule, &chart.dashboard);
    let alerts_need_it = rules.enabled && text(&rules.selector).is_none_or(str::is_empty);
    let dashboard_needs_it = dashboard.enabled && dashboard.uid.is_empty();
    if namespace.is_none() && (alerts_need_it || dashboard_needs_it) {
        remarks.warn(format!(
            "{workload} has no namespace, so its copies in several would share their alerts and \
             their dashboard: pass --namespace."
        ));
    }
    let renderer = Renderer { workload, namespace, chart, name };
    let mut objects = Vec::new();
    if chart.live_reload {
        objects.push(renderer.config_map()?);
    }
    if let Some(headers) = sidecar::tracing_headers(chart) {
        objects.push(renderer.secret(headers));
    }
    if chart.pod_monitor.enabled {
        objects.push(renderer.pod_monitor()?);
    }
    if chart.network_policy.enabled {
        objects.push(renderer.network_policy()?);
    }
    if rules.enabled {
        objects.push(renderer.rules()?);
    }
    if dashboard.enabled {
        objects.push(renderer.dashboard());
    }
    Ok(objects)
}

/// Writes the objects of one workload.
struct Renderer<'o> {
    workload: &'o Workload,
    namespace: Option<&'o str>,
    chart: &'o Chart,
    name: String,
}

impl Renderer<'_> {
    /// It names a namespace only if the workload does, so that the two are never applied apart.
    fn object(&self, version: &str, kind: &str, name: &str, labels: &Value) -> Value {
        let mut metadata = json!({"name": name, "labels": {
            "app.kubernetes.io/name": sidecar::NAME,
            INSTANCE: self.name,
            "app.kubernetes.io/version": env!("CARGO_PKG_VERSION"),
        }});
        for (key, value) in entries(&self.chart.common_labels).chain(entries(labels)) {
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

    /// Selects the pods by `labels`, which is the value `KEY.selector`, or else as the workload does.
    fn selector(&self, key: &str, labels: &Value) -> Result<Value, String> {
        if has_entries(labels) {
            Ok(literal(json!({"matchLabels": labels})))
        } else if self.workload.selector.is_object() {
            Ok(self.workload.selector.clone())
        } else {
            Err(format!("set `{key}.selector` to the labels of the pods"))
        }
    }

    fn secret(&self, headers: String) -> Value {
        let name = sidecar::headers_secret(&self.name);
        let mut object = self.object("v1", "Secret", &name, &Value::Null);
        object["stringData"] = json!({"headers": headers});
        object
    }

    fn network_policy(&self) -> Result<Value, String> {
        let values = &self.chart.network_policy;
        let admin = json!({"protocol": "TCP", "port": self.chart.ports.admin});
        let mut rules = vec![json!({"from": values.from, "ports": [admin]})];
        if values.other_ports == "allow" {
            rules.push(json!({"ports": self.all_but_the_admin_port()}));
        }
        let mut object =
            self.object("networking.k8s.io/v1", "NetworkPolicy", &self.name, &values.labels);
        object["spec"] = json!({
            "podSelector": self.selector("networkPolicy", &values.selector)?,
            "policyTypes": ["Ingress"],
            "ingress": literal(rules.into()),
        });
        Ok(object)
    }

    fn all_but_the_admin_port(&self) -> Vec<Value> {
        let admin = self.chart.ports.admin;
        // A network plugin that has no `endPort` takes a range for its first port alone, so the two
        // ports that matter most are also listed by themselves.
        let mut ports = vec![
            json!({"protocol": "TCP", "port": self.chart.ports.proxy}),
            json!({"protocol": "TCP", "port": self.chart.app_port}),
        ];
        if admin > 1 {
            ports.push(json!({"protocol": "TCP", "port": 1, "endPort": admin - 1}));
        }
        if admin < u16::MAX {
            ports.push(json!({"protocol": "TCP", "port": admin + 1, "endPort": u16::MAX}));
        }
        ports.push(json!({"protocol": "UDP"}));
        ports.push(json!({"protocol": "SCTP"}));
        ports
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
        let selector = self.series_selector()?;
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
            for (key, value) in entries(&labels) {
                rule["labels"][key] = value.clone();
            }
        }
        Ok(object)
    }

    /// The label matchers with which the alerts find this workload's series.
    fn series_selector(&self) -> Result<String, String> {
        let given = self.chart.prometheus_rule.selector.as_str().unwrap_or_default();
        if !given.is_empty() {
            return Ok(given.to_owned());
        }
        if self.chart.pod_monitor.enabled {
            return Ok(format!("job=\"{}\"", self.job()));
        }
        match self.namespace {
            Some(namespace) => Ok(format!("namespace=\"{namespace}\"")),
            None => Err(format!(
                "{} has no namespace; pass --namespace, or set `prometheusRule.selector`",
                self.workload
            )),
        }
    }

    /// A dashboard's file name, uid and title must each be unique in all of Grafana, so each is
    /// made from the job.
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
