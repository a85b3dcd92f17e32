//! What the chart's `_sidecar.tpl` renders. A test holds the two equal.

use indexmap::IndexSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::chart::Chart;
use super::object::{containers, entries, has_entries, items};
use crate::config::short_hash;
use crate::tools::yaml::{literal, spelling, write};

pub const NAME: &str = "sordino";
pub const ADMIN_PORT_NAME: &str = "sordino-admin";
/// What the app's own port is called once sordino has its name.
pub const APP_PORT_NAME: &str = "sordino-app";
pub const CONFIG_VOLUME: &str = "sordino-config";
pub const RUN_VOLUME: &str = "sordino-run";
/// It holds the config, unless the values say `liveReload`.
pub const CONFIG_ANNOTATION: &str = "sordino/config";
/// With `liveReload`, it holds the name of the ConfigMap that has the config.
pub const CONFIG_MAP_ANNOTATION: &str = "sordino/config-map";
/// It makes the pods roll when the Secret changes.
const HEADERS_ANNOTATION: &str = "sordino/headers-hash";
const LISTEN_FLAG: &str = "--listen=:";
const ADMIN_FLAG: &str = "--admin-listen=:";
const DRAIN_FILE: &str = "/run/sordino/drain";
const RESOURCE_ATTRIBUTES: &str = "OTEL_RESOURCE_ATTRIBUTES";

/// The name of sordino's own objects. The workload's name stands in for a release's.
pub fn fullname(workload: &str, chart: &Chart) -> String {
    match chart.fullname_override.as_str() {
        "" => usual_name(workload),
        name => shortened(name, 63),
    }
}

pub fn usual_name(workload: &str) -> String {
    shortened(&format!("{workload}-{NAME}"), 63)
}

pub fn shortened(name: &str, length: usize) -> String {
    let name = &name[..name.floor_char_boundary(length)];
    name.strip_suffix('-').unwrap_or(name).into()
}

/// What a sidecar's container says of it. A port is known only if the chart's flag names it.
pub struct Installed {
    pub proxy_port: Option<u16>,
    pub admin_port: Option<u16>,
}

impl Installed {
    pub const CONTAINER: &str = NAME;

    /// Gives nothing for a pod's spec that has no sidecar.
    pub fn in_pod(pod: &Value) -> Option<Self> {
        containers(pod).find(|container| container["name"] == NAME).map(Self::of)
    }

    pub fn of(container: &Value) -> Self {
        Self {
            proxy_port: port_in_flag(container, LISTEN_FLAG),
            admin_port: port_in_flag(container, ADMIN_FLAG),
        }
    }
}

fn port_in_flag(container: &Value, flag: &str) -> Option<u16> {
    let mut arguments = items(container, "/args").iter();
    arguments.find_map(|argument| argument.as_str()?.strip_prefix(flag)?.parse().ok())
}

/// With no `proxy_name`, the app's container declares the proxy's port.
pub fn container(fullname: &str, chart: &Chart, proxy_name: &str) -> Value {
    let probe = |path: &str, timing: &Value| {
        let mut probe = json!({"httpGet": {"path": path, "port": chart.ports.admin}});
        for (key, value) in entries(timing) {
            probe[key] = value.clone();
        }
        probe
    };
    let mut mounts = vec![
        json!({"name": CONFIG_VOLUME, "mountPath": "/etc/sordino", "readOnly": true}),
        json!({"name": RUN_VOLUME, "mountPath": "/run/sordino"}),
    ];
    mounts.extend(chart.extra_volume_mounts.iter().cloned());

    let mut ports = Vec::new();
    if !proxy_name.is_empty() {
        ports.push(json!({"name": proxy_name, "containerPort": chart.ports.proxy}));
    }
    ports.push(json!({"name": ADMIN_PORT_NAME, "containerPort": chart.ports.admin}));

    let mut container = json!({
        "name": NAME,
        "image": chart.image_name(),
        "imagePullPolicy": chart.image.pull_policy,
        "args": arguments(chart),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "env": environment(fullname, chart),
        "ports": ports,
        "startupProbe": probe("/healthz", &chart.startup_probe),
        "livenessProbe": probe("/healthz", &chart.liveness_probe),
        "readinessProbe": probe("/readyz", &chart.readiness_probe),
        "volumeMounts": mounts,
    });
    if has_entries(&chart.resources) {
        container["resources"] = chart.resources.clone();
    }
    if has_entries(&chart.security_context) {
        container["securityContext"] = chart.security_context.clone();
    }
    if chart.native_sidecar {
        container["restartPolicy"] = "Always".into();
        container["lifecycle"] =
            json!({"preStop": {"exec": {"command": ["/sordino", "drain", DRAIN_FILE]}}});
    }
    literal(container)
}

fn arguments(chart: &Chart) -> Vec<String> {
    let mut arguments = vec![
        "run".into(),
        "--config=/etc/sordino/config.yaml".into(),
        format!("{LISTEN_FLAG}{}", chart.ports.proxy),
        format!("{ADMIN_FLAG}{}", chart.ports.admin),
        "--control-socket=/run/sordino/control.sock".into(),
    ];
    if chart.native_sidecar {
        arguments.push(format!("--drain-file={DRAIN_FILE}"));
    } else if chart.config["shutdown"]["delay"].is_null() {
        arguments.push(format!("--shutdown-delay={}s", chart.drain_seconds));
    }
    arguments
}

/// The order matters, because a variable can refer only to those before it. A variable of
/// `extraEnv` replaces sordino's own of the same name.
fn environment(fullname: &str, chart: &Chart) -> Vec<Value> {
    let mut extra = chart.extra_env.clone();
    let mut take = |name: &str| extra.extract_if(.., |variable| variable["name"] == name).last();
    let mut variables = Vec::new();
    for (name, field) in [
        ("K8S_NAMESPACE_NAME", "metadata.namespace"),
        ("K8S_NODE_IP", "status.hostIP"),
        ("K8S_NODE_NAME", "spec.nodeName"),
        ("K8S_POD_NAME", "metadata.name"),
    ] {
        let own = json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}});
        variables.push(take(name).unwrap_or(own));
    }
    let extra_attributes = take(RESOURCE_ATTRIBUTES).unwrap_or_default();
    variables.append(&mut extra);

    let otlp = &chart.otlp;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    add_unless_empty(&mut variables, "OTEL_EXPORTER_OTLP_ENDPOINT", &text(&otlp["endpoint"]));
    add_unless_empty(&mut variables, "OTEL_EXPORTER_OTLP_PROTOCOL", &text(&otlp["protocol"]));
    if !text(&otlp["headersSecret"]["name"]).is_empty() {
        let secret = json!({"secretKeyRef": otlp["headersSecret"]});
        add(&mut variables, json!({"name": "OTEL_EXPORTER_OTLP_HEADERS", "valueFrom": secret}));
    }
    if tracing_headers(chart).is_some() {
        let secret = json!({"secretKeyRef": {"name": headers_secret(fullname), "key": "headers"}});
        variables.push(json!({"name": "SORDINO_TRACING_HEADERS", "valueFrom": secret}));
    }

    // The status page watches what these alerts watch.
    let rule = &chart.prometheus_rule;
    if rule.enabled {
        add_unless_empty(&mut variables, "SORDINO_EXPECT_SCRAPES", "5m");
        add_unless_empty(&mut variables, "SORDINO_GUARD_METRIC", &rule.guard_metric);
        add_unless_empty(&mut variables, "SORDINO_METRICS_URL", &rule.guard_url);
    }
    variables.extend(resource_attributes(&extra_attributes));
    variables
}

fn add_unless_empty(variables: &mut Vec<Value>, name: &str, value: &str) {
    if !value.is_empty() {
        add(variables, json!({"name": name, "value": value}));
    }
}

/// It leaves a variable alone that is there already.
fn add(variables: &mut Vec<Value>, variable: Value) {
    if !variables.iter().any(|present| present["name"] == variable["name"]) {
        variables.push(variable);
    }
}

/// The variables that name the pod in its spans. `extra` is the user's own
/// `OTEL_RESOURCE_ATTRIBUTES`, or null, and its attributes are added.
fn resource_attributes(extra: &Value) -> Vec<Value> {
    let mut variables = Vec::new();
    let mut merged = "k8s.pod.name=$(K8S_POD_NAME),k8s.namespace.name=$(K8S_NAMESPACE_NAME),\
                      k8s.node.name=$(K8S_NODE_NAME)"
        .to_owned();
    if let Some(source) = extra.get("valueFrom") {
        variables.push(json!({"name": "EXTRA_RESOURCE_ATTRIBUTES", "valueFrom": source}));
        merged += ",$(EXTRA_RESOURCE_ATTRIBUTES)";
    } else if let Some(more) = extra["value"].as_str().filter(|more| !more.is_empty()) {
        merged += &format!(",{more}");
    }
    variables.push(json!({"name": RESOURCE_ATTRIBUTES, "value": merged}));
    variables
}

pub fn volumes(fullname: &str, chart: &Chart) -> impl Iterator<Item = Value> {
    let field = format!("metadata.annotations['{}']", CONFIG_ANNOTATION);
    let file = json!({"path": "config.yaml", "fieldRef": {"fieldPath": field}});
    let config = if chart.live_reload {
        json!({"name": CONFIG_VOLUME, "configMap": {"name": fullname}})
    } else {
        json!({"name": CONFIG_VOLUME, "downwardAPI": {"items": [file]}})
    };
    let own = [config, json!({"name": RUN_VOLUME, "emptyDir": {"sizeLimit": "1Mi"}})];
    own.into_iter().chain(chart.extra_volumes.iter().cloned()).map(literal)
}

/// Each value is a Secret's name, or a map that has one.
pub fn pull_secrets(chart: &Chart) -> IndexSet<Value> {
    let all = items(&chart.global, "/imagePullSecrets").iter().chain(&chart.image_pull_secrets);
    all.map(|it| literal(json!({"name": it.get("name").unwrap_or(it)}))).collect()
}

pub fn annotations(fullname: &str, chart: &Chart) -> Vec<(&'static str, Value)> {
    let mut annotations = Vec::new();
    if chart.live_reload {
        annotations.push((CONFIG_MAP_ANNOTATION, literal(fullname.into())));
    } else {
        annotations.push((CONFIG_ANNOTATION, config_file(chart).into()));
    }
    if let Some(headers) = tracing_headers(chart) {
        annotations.push((HEADERS_ANNOTATION, short_hash(headers.as_bytes()).into()));
    }
    annotations
}

pub fn is_own_annotation(key: &str) -> bool {
    [CONFIG_ANNOTATION, CONFIG_MAP_ANNOTATION, HEADERS_ANNOTATION].contains(&key)
}

/// Whoever may read pods can read this file, so `tracing.headers` goes into a Secret instead.
pub fn config_file(chart: &Chart) -> String {
    let mut config = chart.config.clone();
    if tracing_headers(chart).is_some() {
        config["tracing"]["headers"] = json!({});
    }
    write(&literal(config))
}

pub fn headers_secret(fullname: &str) -> String {
    format!("{fullname}-headers")
}

/// `tracing.headers` in the form of `OTEL_EXPORTER_OTLP_HEADERS`, if it has any.
pub fn tracing_headers(chart: &Chart) -> Option<String> {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let headers = chart.config["tracing"]["headers"].as_object().filter(|it| !it.is_empty())?;
    let mut headers = Vec::from_iter(headers);
    headers.sort_by_key(|(name, _)| *name);
    let pair = |(name, value): (&String, &Value)| {
        let value = spelling(value);
        format!("{}={}", utf8_percent_encode(name, ESCAPED), utf8_percent_encode(&value, ESCAPED))
    };
    Some(Vec::from_iter(headers.into_iter().map(pair)).join(","))
}

/// The seconds that the app's `preStop` has to take. The app must outlive the drain. A classic
/// sidecar stops accepting only then, so the app must also outlive its last requests.
pub fn app_delay(chart: &Chart) -> u64 {
    u64::from(chart.drain_seconds) + if chart.native_sidecar { 0 } else { 2 }
}

pub fn app_pre_stop(chart: &Chart, lacks_sleep_hook: bool) -> Value {
    if lacks_sleep_hook {
        json!({"exec": {"command": ["sleep", app_delay(chart).to_string()]}})
    } else {
        json!({"sleep": {"seconds": app_delay(chart)}})
    }
}
