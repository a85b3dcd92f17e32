//! The pod's other containers. One may take the Service's calls and pass them on to the app.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::object::items;
use crate::tools::yaml::text;

/// A container with one of these in its name or its image is taken for a proxy of the app, even if
/// the manifests do not show its config.
const PROXIES: [&str; 7] = ["nginx", "envoy", "proxy", "caddy", "traefik", "httpd", "varnish"];

pub struct Neighbour {
    pub name: String,
    ports: Vec<Value>,
    is_a_known_proxy: bool,
    /// The ports on loopback that its arguments and variables name.
    calls: HashSet<u16>,
    /// The ConfigMaps that it mounts or takes variables from.
    pub config_maps: Vec<String>,
}

/// Where a neighbour passes calls on to.
pub enum Upstream {
    Sordino,
    App,
    Elsewhere,
    Unknown,
}

impl Neighbour {
    /// Gives nothing for an exporter of metrics. That may call the app, but not for any caller.
    pub fn of(container: &Value, pod: &Value) -> Option<Self> {
        let name = text(&container["name"]).unwrap_or_default();
        let name_and_image = format!("{name} {}", text(&container["image"]).unwrap_or_default());
        if name_and_image.contains("exporter") {
            return None;
        }
        let mut calls = HashSet::new();
        for key in ["command", "args", "env"] {
            calls.extend(called_ports(&container[key]));
        }
        Some(Self {
            name: name.into(),
            ports: items(container, "/ports").to_vec(),
            is_a_known_proxy: PROXIES.iter().any(|proxy| name_and_image.contains(proxy)),
            calls,
            config_maps: config_maps_of(container, pod),
        })
    }

    /// Whether a Service's `targetPort` leads to this container. A proxy that declares no port may
    /// listen on any number.
    pub fn takes_calls_at(&self, target: &Value) -> bool {
        let is_for_metrics =
            |port: &Value| text(&port["name"]).is_some_and(|it| it.contains("metric"));
        match self.ports.iter().find(|it| it["name"] == *target || it["containerPort"] == *target) {
            Some(port) => !is_for_metrics(port),
            None => self.ports.is_empty() && self.is_a_known_proxy && target.is_number(),
        }
    }

    /// `files` has the ports that each of its ConfigMaps names.
    pub fn upstream(&self, files: &[&HashSet<u16>], app: u16, proxy: u16) -> Upstream {
        let all = || files.iter().copied().chain([&self.calls]);
        let calls = |port| all().any(|ports| ports.contains(&port));
        let is_own = |port: &u16| self.ports.iter().any(|it| it["containerPort"] == *port);
        if calls(proxy) {
            Upstream::Sordino
        } else if calls(app) {
            Upstream::App
        } else if all().flatten().any(|port| !is_own(port)) {
            Upstream::Elsewhere
        } else if self.is_a_known_proxy {
            Upstream::App
        } else {
            Upstream::Unknown
        }
    }
}

fn config_maps_of(container: &Value, pod: &Value) -> Vec<String> {
    let mounted: HashSet<_> =
        items(container, "/volumeMounts").iter().map(|mount| &mount["name"]).collect();
    let mut names = Vec::new();
    for volume in items(pod, "/volumes") {
        if mounted.contains(&volume["name"]) {
            names.push(&volume["configMap"]["name"]);
        }
    }
    for source in items(container, "/envFrom") {
        names.push(&source["configMapRef"]["name"]);
    }
    names.into_iter().filter_map(text).map(Into::into).collect()
}

/// The ports in addresses on loopback, and in Envoy's form of an address.
pub fn called_ports(value: &Value) -> HashSet<u16> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?:127\.0\.0\.1|localhost|\[::1\]|port_value\\?"?): ?(\d+)"#)
            .expect("it is valid")
    });
    ADDRESS.captures_iter(&value.to_string()).filter_map(|found| found[1].parse().ok()).collect()
}
