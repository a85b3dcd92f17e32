//! The objects that the chart renders beside the pods: a ConfigMap, and what monitors sordino.

use serde_json::{Value, json};

use super::object::identity;
use super::sidecar::{self, ADMIN_PORT_NAME};
use super::workload::Workload;
use super::yaml::{self, literal};
use crate::config::{Chart, short_hash};

const ALERTS: &str = include_str!("../../../charts/sordino/files/alerts.yaml");
const GUARD_ALERT: &str = include_str!("../../../charts/sordino/files/guard-alert.yaml");
const DASHBOARD: &str = include_str!("../../../charts/sordino/files/dashboard.json");
const OPERATOR: &str = "monitoring.coreos.com/v1";

/// One set for each workload that gains the sidecar.
pub(super) fn of(workloads: &[Workload], chart: &Chart) -> Result<Vec<Value>, String> {
    let mut objects: Vec<Value> = Vec::new();
    for workload in workloads.iter().filter(|workload| workload.port_name.is_some()) {
        let owner = Owner { workload, chart, name: sidecar::fullname(workload, chart) };
        let wanted = [
            chart.live_reload.then(|| owner.config_map()),
            chart.pod_monitor.enabled.then(|| owner.pod_monitor()),
            chart.prometheus_rule.enabled.then(|| owner.rules()).transpose()?,
            chart.dashboard.enabled.then(|| owner.dashboard()),
        ];
        for object in wanted.into_iter().flatten() {
            match objects.iter().find(|other| identity(other) == identity(&object)) {
                None => objects.push(object),
                Some(other) if *other == object => {}
                Some(_) => {
                    return Err(format!(
                        "two workloads would share the {} `{}`; set `podMonitor.selector`, or \
                         leave `fullnameOverride` empty",
                        object["kind"], owner.name
                    ));
                }
            }
        }
    }
    Ok(objects)
}

struct Owner<'o> {
    workload: &'o Workload,
    chart: &'o Chart,
    name: String,
}

impl Owner<'_> {
    fn object(&self, version: &str, kind: &str, name: &str, labels: &Value) -> Value {
        let mut metadata = json!({"name": name, "labels": {
            "app.kubernetes.io/name": sidecar::NAME,
            "app.kubernetes.io/instance": self.name,
            "app.kubernetes.io/version": env!("CARGO_PKG_VERSION"),
        }});
        for (key, value) in labels.as_object().into_iter().flatten() {
            metadata["labels"][key] = value.clone();
        }
        if let Some(namespace) = &self.workload.namespace {
            metadata["namespace"] = namespace.as_str().into();
        }
        literal(json!({"apiVersion": version, "kind": kind, "metadata": metadata}))
    }

    /// The `job` label of sordino's series.
    fn job(&self) -> String {
        match &self.workload.namespace {
            Some(namespace) => format!("{namespace}/{}", self.name),
            None => self.name.clone(),
        }
    }

    fn config_map(&self) -> Value {
        let mut object = self.object("v1", "ConfigMap", &self.name, &Value::Null);
        object["data"] = json!({"config.yaml": sidecar::config_file(self.chart)});
        object
    }

    fn pod_monitor(&self) -> Value {
        let values = &self.chart.pod_monitor;
        let mut object = self.object(OPERATOR, "PodMonitor", &self.name, &values.labels);
        let selector = match values.selector.as_object().filter(|labels| !labels.is_empty()) {
            Some(labels) => literal(json!({"matchLabels": labels})),
            None => self.workload.selector.clone(),
        };
        let endpoint = json!({
            "port": ADMIN_PORT_NAME,
            "path": "/metrics",
            "interval": values.interval,
            "relabelings": [{"targetLabel": "job", "replacement": self.job()}],
        });
        object["spec"] = json!({"selector": selector, "podMetricsEndpoints": [literal(endpoint)]});
        object
    }

    fn rules(&self) -> Result<Value, String> {
        let values = &self.chart.prometheus_rule;
        let selector = match (values.selector.as_str(), &self.workload.namespace) {
            (Some(selector), _) if !selector.is_empty() => selector.to_owned(),
            _ if self.chart.pod_monitor.enabled => format!("job=\"{}\"", self.job()),
            (_, Some(namespace)) => format!("namespace=\"{namespace}\""),
            (_, None) => {
                let workload = self.workload;
                return Err(format!("{workload} has no namespace; set `prometheusRule.selector`"));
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
        object["data"] = json!({format!("sordino-{hash}.json"): format!("{dashboard:#}\n")});
        object
    }
}
