//! The chart's values, laid over its defaults and checked against its schema, as Helm does.

mod schema;

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::object::{entries, has_entries};
use crate::config::problem::{Invalid, Problems};
use crate::config::{Address, Source, Target, values, yaml};

const DEFAULTS: &str = include_str!("../../../charts/sordino/values.yaml");

/// `charts/sordino/values.yaml` explains each field.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Chart {
    pub config: Value,
    /// The port in `config.upstream.url`.
    #[serde(skip)]
    pub app_port: u16,
    /// Values that are valid, but probably a mistake.
    #[serde(skip)]
    pub warnings: Vec<String>,
    #[serde(default)]
    pub inject: InjectOptions,
    pub live_reload: bool,
    pub native_sidecar: bool,
    pub drain_seconds: u32,
    pub image: Image,
    pub ports: Ports,
    #[serde(default)]
    pub global: Value,
    #[serde(default)]
    pub resources: Value,
    #[serde(default)]
    pub security_context: Value,
    #[serde(default)]
    pub startup_probe: Value,
    #[serde(default)]
    pub liveness_probe: Value,
    #[serde(default)]
    pub readiness_probe: Value,
    #[serde(default)]
    pub extra_env: Vec<Value>,
    #[serde(default)]
    pub extra_volume_mounts: Vec<Value>,
    #[serde(default)]
    pub extra_volumes: Vec<Value>,
    #[serde(default)]
    pub image_pull_secrets: Vec<Value>,
    #[serde(default)]
    pub common_labels: Value,
    #[serde(default)]
    pub network_policy: Companion,
    #[serde(default)]
    pub otlp: Value,
    #[serde(default)]
    pub pod_monitor: Companion,
    #[serde(default)]
    pub prometheus_rule: Companion,
    #[serde(default)]
    pub dashboard: Companion,
    #[serde(default)]
    pub fullname_override: String,
}

/// The flags of `sordino inject`, as values.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InjectOptions {
    pub container: String,
    pub workloads: Vec<String>,
    pub port_name: String,
    pub prepare: bool,
    pub allow_bypass: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    #[serde(default)]
    pub registry: String,
    pub repository: String,
    #[serde(default)]
    pub tag: String,
    #[serde(default)]
    pub digest: String,
    pub pull_policy: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ports {
    pub proxy: u16,
    #[serde(default)]
    pub proxy_name: String,
    pub admin: u16,
}

/// An object beside the pods. The schema says which of these keys each kind takes.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Companion {
    pub enabled: bool,
    pub labels: Value,
    pub selector: Value,
    pub interval: String,
    pub guard_metric: String,
    pub guard_url: String,
    pub alert_labels: Value,
    pub uid: String,
    pub from: Vec<Value>,
    pub other_ports: String,
}

impl Chart {
    /// Gives nothing if the values say `enabled: false`.
    pub fn load(path: &Path) -> Result<Option<Self>, Invalid> {
        Self::parse(path, &Source::file(path).read()?)
    }

    pub fn parse(path: &Path, text: &[u8]) -> Result<Option<Self>, Invalid> {
        Self::parse_over(DEFAULTS, path, text)
    }

    /// For values that Helm has merged already. A default that they lack was removed on purpose.
    pub fn of_helm(values: &str) -> Result<Option<Self>, Invalid> {
        Self::parse_over("", Path::new("the Helm values"), values.as_bytes())
    }

    /// The sidecar's image, as the chart's templates name it.
    pub fn image_name(&self) -> String {
        let Image { registry, repository, tag, digest, .. } = &self.image;
        let names_a_registry = repository
            .split_once('/')
            .is_some_and(|(first, _)| first.contains(['.', ':']) || first == "localhost");
        let global = self.global["imageRegistry"].as_str().filter(|it| !it.is_empty());
        let registry = global.unwrap_or(registry).trim_end_matches('/');
        let name = if registry.is_empty() || names_a_registry {
            repository.clone()
        } else {
            format!("{registry}/{repository}")
        };
        if !digest.is_empty() {
            return format!("{name}@{digest}");
        }
        format!("{name}:{}", if tag.is_empty() { env!("CARGO_PKG_VERSION") } else { tag })
    }

    fn image_warning(&self) -> Option<String> {
        let image = self.image_name();
        let is_the_default = image.starts_with("sordino:") || image.starts_with("sordino@");
        if !is_the_default || self.image.pull_policy == "Never" {
            return None;
        }
        Some(format!(
            "no registry has the image {image}. Unless it is on the nodes already, push your build, \
             and name it in `image.repository`."
        ))
    }

    fn parse_over(defaults: &str, path: &Path, text: &[u8]) -> Result<Option<Self>, Invalid> {
        let source = Source::file(path);
        let read = Self::read(defaults, text)
            .map_err(|invalid| yaml::with_invisible_causes(invalid, text));
        let Some(mut chart) = read.map_err(|invalid| source.blame(invalid))? else {
            return Ok(None);
        };
        match source.parse(text) {
            Ok(config) => chart.warnings = config.warnings(),
            // The files that the config names are in the pod, and need not be here.
            Err(invalid) if !chart.extra_volume_mounts.is_empty() => invalid.unless_of_files()?,
            Err(invalid) => return Err(invalid),
        }
        chart.warnings.extend(chart.image_warning());
        Ok(Some(chart))
    }

    fn read(defaults: &str, text: &[u8]) -> Result<Option<Self>, Invalid> {
        let (mut given, mut lines) = yaml::parse(text)?;
        let global = given["global"].clone();
        values::descend(&mut given, &mut lines, "sordino");
        if given["enabled"] == false {
            return Ok(None);
        }
        if !has_entries(&given["config"]) {
            let advice = "has no `config`; `sordino suggest --helm TRAFFIC` writes values with one";
            return Err(Invalid::whole(advice.into()));
        }
        let config = given["config"].take();
        let mut merged = yaml::parse(defaults.as_bytes())?.0;
        lay_over(&mut merged, given);
        lay_over(&mut merged["global"], global.as_object().cloned().unwrap_or_default().into());

        let mut problems = Problems::new(lines);
        // The config is left out here, because its own checks say more than a schema can.
        merged["config"] = Value::Object(serde_json::Map::new());
        schema::check(&merged, &mut problems);
        merged["config"] = config;
        match serde_json::from_value::<Self>(merged) {
            Ok(mut chart) => {
                chart.validate(&mut problems);
                if problems.is_empty() { Ok(Some(chart)) } else { Err(problems.into_invalid()) }
            }
            Err(error) => Err(problems.or_whole(error.to_string())),
        }
    }

    fn validate(&mut self, problems: &mut Problems) {
        let url = self.config["upstream"]["url"].as_str().unwrap_or_default();
        match url.parse::<Target>().map(|target| target.address) {
            Ok(Address::Tcp { host, port })
                if ["127.0.0.1", "localhost", "::1"].contains(&&*host) =>
            {
                self.app_port = port;
            }
            _ => problems.add(
                &["config", "upstream", "url"],
                "must be the app's own port on loopback, such as http://127.0.0.1:8000",
            ),
        }
        let Ports { proxy, admin, .. } = self.ports;
        let taken =
            |port| format!("{port} is taken, and the app keeps its port; choose a free one");
        if proxy == self.app_port || proxy == admin {
            problems.add(&["ports", "proxy"], taken(proxy));
        }
        if admin == self.app_port {
            problems.add(&["ports", "admin"], taken(admin));
        }
        let names_a_file = |route: &Value| route["protobuf"]["file"].is_string();
        let needs_a_file = names_a_file(&self.config["decision"])
            || entries(&self.config["routes"]).any(|(_, route)| names_a_file(route));
        if needs_a_file && self.extra_volume_mounts.is_empty() {
            let advice = "the pod would lack `protobuf.file`; use `protobuf.source`, or mount it \
                          with `extraVolumes` and `extraVolumeMounts`";
            problems.add(&["config"], advice);
        }
        if self.network_policy.enabled && self.network_policy.other_ports.is_empty() {
            let advice = "must be `allow` if no other NetworkPolicy selects these pods, and \
                          `leave` if one does";
            problems.add(&["networkPolicy", "otherPorts"], advice);
        }
    }
}

/// Maps are merged, a null removes its key, and anything else replaces what was there.
fn lay_over(base: &mut Value, given: Value) {
    let Value::Object(given) = given else {
        *base = given;
        return;
    };
    if !base.is_object() {
        *base = Value::Object(serde_json::Map::new());
    }
    for (key, value) in given {
        if !value.is_null() {
            lay_over(&mut base[key], value);
        } else if let Value::Object(members) = base {
            members.shift_remove(&key);
        }
    }
}
