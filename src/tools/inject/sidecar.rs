//! What the chart's `_sidecar.tpl` renders. A test holds the two equal.

use indexmap::IndexSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::chart::Chart;
use super::object::items;
use crate::config::short_hash;
use crate::tools::yaml::{literal, spelling, write};

pub const NAME: &str = "sordino";
pub const ADMIN_PORT_NAME: &str = "sordino-admin";
pub const VOLUMES: [&str; 2] = ["sordino-config", "sordino-run"];
/// A pod has one of them: the config itself, or the name of its ConfigMap.
pub const CONFIG_ANNOTATIONS: [&str; 2] = ["sordino/config", "sordino/config-map"];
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

/// The port that an earlier sidecar takes calls on.
pub fn proxy_port(container: &Value) -> Option<u16> {
    port_in_flag(container, LISTEN_FLAG)
}

pub fn admin_port(container: &Value) -> Option<u16> {
    port_in_flag(container, ADMIN_FLAG)
}

fn port_in_flag(container: &Value, flag: &str) -> Option<u16> {
    let mut arguments = items(container, "/args").iter();
    arguments.find_map(|argument| argument.as_str()?.strip_prefix(flag)?.parse().ok())
}

/// With no `proxy_name`, the app's container declares the proxy's port.
pub fn container(fullname: &str, chart: &Chart, proxy_name: &str) -> Value {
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
    let probe = |path: &str, timing: &Value| {
        let mut probe = json!({"httpGet": {"path": path, "port": chart.ports.admin}});
        for (key, value) in timing.as_object().into_iter().flatten() {
            probe[key] = value.clone();
        }
        probe
    };
    let mut mounts = vec![
        json!({"name": VOLUMES[0], "mountPath": "/etc/sordino", "readOnly": true}),
        json!({"name": VOLUMES[1], "mountPath": "/run/sordino"}),
    ];
    mounts.extend(chart.extra_volume_mounts.iter().cloned());

    let ports = [(proxy_name, chart.ports.proxy), (ADMIN_PORT_NAME, chart.ports.admin)].into_iter();
    let ports = ports.filter(|(name, _)| !name.is_empty());
    let ports = ports.map(|(name, port)| json!({"name": name, "containerPort": port}));

    let mut container = json!({
        "name": NAME,
        "image": chart.image_name(),
        "imagePullPolicy": chart.image.pull_policy,
        "args": arguments,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "env": environment(fullname, chart),
        "ports": Value::from_iter(ports),
        "startupProbe": probe("/healthz", &chart.startup_probe),
        "livenessProbe": probe("/healthz", &chart.liveness_probe),
        "readinessProbe": probe("/readyz", &chart.readiness_probe),
        "volumeMounts": mounts,
    });
    for (key, value) in
        [("resources", &chart.resources), ("securityContext", &chart.security_context)]
    {
        if value.as_object().is_some_and(|members| !members.is_empty()) {
            container[key] = value.clone();
        }
    }
    if chart.native_sidecar {
        container["restartPolicy"] = "Always".into();
        container["lifecycle"] =
            json!({"preStop": {"exec": {"command": ["/sordino", "drain", DRAIN_FILE]}}});
    }
    literal(container)
}

/// A variable can refer only to those before it, and one of `extraEnv` replaces sordino's own.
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
    let attributes = take(RESOURCE_ATTRIBUTES).unwrap_or_default();
    variables.append(&mut extra);

    let otlp = &chart.otlp;
    let secret = json!({"secretKeyRef": otlp["headersSecret"]});
    for (suffix, setting, key, value) in [
        ("ENDPOINT", &otlp["endpoint"], "value", &otlp["endpoint"]),
        ("PROTOCOL", &otlp["protocol"], "value", &otlp["protocol"]),
        ("HEADERS", &otlp["headersSecret"]["name"], "valueFrom", &secret),
    ] {
        let name = format!("OTEL_EXPORTER_OTLP_{suffix}");
        let is_set = setting.as_str().is_some_and(|setting| !setting.is_empty());
        if is_set && !variables.iter().any(|variable| variable["name"] == name) {
            variables.push(json!({"name": name, key: value}));
        }
    }

    if tracing_headers(chart).is_some() {
        let secret = json!({"secretKeyRef": {"name": headers_secret(fullname), "key": "headers"}});
        variables.push(json!({"name": "SORDINO_TRACING_HEADERS", "valueFrom": secret}));
    }

    // The status page watches what these alerts watch.
    let rule = &chart.prometheus_rule;
    for (name, value) in [
        ("SORDINO_EXPECT_SCRAPES", "5m"),
        ("SORDINO_GUARD_METRIC", &rule.guard_metric),
        ("SORDINO_METRICS_URL", &rule.guard_url),
    ] {
        if rule.enabled && !value.is_empty() && !variables.iter().any(|it| it["name"] == name) {
            variables.push(json!({"name": name, "value": value}));
        }
    }

    let mut merged = "k8s.pod.name=$(K8S_POD_NAME),k8s.namespace.name=$(K8S_NAMESPACE_NAME),\
                      k8s.node.name=$(K8S_NODE_NAME)"
        .to_owned();
    if let Some(source) = attributes.get("valueFrom") {
        variables.push(json!({"name": "EXTRA_RESOURCE_ATTRIBUTES", "valueFrom": source}));
        merged += ",$(EXTRA_RESOURCE_ATTRIBUTES)";
    } else if let Some(more) = attributes["value"].as_str().filter(|more| !more.is_empty()) {
        merged += &format!(",{more}");
    }
    variables.push(json!({"name": RESOURCE_ATTRIBUTES, "value": merged}));
    variables
}

pub fn volumes(fullname: &str, chart: &Chart) -> impl Iterator<Item = Value> {
    let field = format!("metadata.annotations['{}']", CONFIG_ANNOTATIONS[0]);
    let file = json!({"path": "config.yaml", "fieldRef": {"fieldPath": field}});
    let config = if chart.live_reload {
        json!({"name": VOLUMES[0], "configMap": {"name": fullname}})
    } else {
        json!({"name": VOLUMES[0], "downwardAPI": {"items": [file]}})
    };
    let own = [config, json!({"name": VOLUMES[1], "emptyDir": {"sizeLimit": "1Mi"}})];
    own.into_iter().chain(chart.extra_volumes.iter().cloned()).map(literal)
}

/// Each value is a Secret's name, or a map that has one.
pub fn pull_secrets(chart: &Chart) -> IndexSet<Value> {
    let all = items(&chart.global, "/imagePullSecrets").iter().chain(&chart.image_pull_secrets);
    all.map(|it| literal(json!({"name": it.get("name").unwrap_or(it)}))).collect()
}

pub fn annotations(fullname: &str, chart: &Chart) -> Vec<(&'static str, Value)> {
    let config = if chart.live_reload {
        (CONFIG_ANNOTATIONS[1], literal(fullname.into()))
    } else {
        (CONFIG_ANNOTATIONS[0], config_file(chart).into())
    };
    let hash = |headers: String| (HEADERS_ANNOTATION, short_hash(headers.as_bytes()).into());
    [config].into_iter().chain(tracing_headers(chart).map(hash)).collect()
}

pub fn is_own_annotation(key: &str) -> bool {
    CONFIG_ANNOTATIONS.contains(&key) || key == HEADERS_ANNOTATION
}

/// Whoever may read pods can read it, so `tracing.headers` goes into a Secret instead.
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

/// The app has to outlive the drain; beside a classic sidecar, also the last requests after it.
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
