//! Finds the config inside the chart's values, so that a values file serves as a config file.

use serde_json::{Value, json};

use super::outline::Outline;
use super::units::as_text;
use super::{Overrides, environment};

/// If the document is Helm values, bare or under `sordino`, this leaves only their `config` and
/// gives what the chart would override. Neither key is valid in a config file.
pub fn unwrap(document: &mut Value, lines: &mut Outline) -> Overrides {
    let is_nested = descend(document, lines, "sordino");
    let (ports, mut overrides) = (document["ports"].clone(), collector(document));
    if !descend(document, lines, "config") {
        if !is_nested {
            return Overrides::default();
        }
        *document = json!({});
    }
    for (key, name, default) in [("listen", "proxy", 8080), ("admin.listen", "admin", 9464)] {
        let port = ports.get(name).cloned().unwrap_or(default.into());
        overrides.set(key, &format!("ports.{name}"), format!(":{}", as_text(&port)));
    }
    overrides
}

/// The chart passes the collector's endpoint and protocol in variables, which beat the config.
fn collector(values: &Value) -> Overrides {
    environment::overrides(&|name| {
        let key = match name {
            "OTEL_EXPORTER_OTLP_ENDPOINT" => "endpoint",
            "OTEL_EXPORTER_OTLP_PROTOCOL" => "protocol",
            _ => return None,
        };
        let mut variables = values["extraEnv"].as_array().into_iter().flatten();
        let value = match variables.find(|variable| variable["name"] == name) {
            Some(variable) => &variable["value"],
            None => &values["otlp"][key],
        };
        value.as_str().map(Into::into)
    })
}

/// Leaves only the map under `key`, if there is one.
pub fn descend(document: &mut Value, lines: &mut Outline, key: &str) -> bool {
    let Some(inner) = document.get_mut(key).filter(|inner| inner.is_object()) else { return false };
    *document = inner.take();
    *lines = lines.take(key);
    true
}
