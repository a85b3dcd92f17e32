//! Flags and environment variables, laid over the file before it is checked.

use serde_json::{Value, json};

use super::problem::Problems;

/// Later overrides win.
#[derive(Debug, Clone, Default)]
pub struct Overrides(Vec<Override>);

#[derive(Debug, Clone)]
struct Override {
    key: &'static str,
    origin: String,
    value: Result<Value, String>,
}

impl Overrides {
    /// Sets the dotted `key`. Problems with the value are blamed on `origin`.
    pub fn set(&mut self, key: &'static str, origin: &str, value: impl Into<Value>) {
        self.0.push(Override { key, origin: origin.to_owned(), value: Ok(value.into()) });
    }

    fn refuse(&mut self, key: &'static str, origin: &str, message: String) {
        self.0.push(Override { key, origin: origin.to_owned(), value: Err(message) });
    }

    /// Reads the standard `OTEL_*` variables. The exporter itself reads those for headers and
    /// compression, and the SDK reads `OTEL_RESOURCE_ATTRIBUTES`.
    pub fn from_environment(variable: &dyn Fn(&str) -> Option<String>) -> Self {
        let get = |name: &str| {
            let value = variable(name)?.trim().to_owned();
            (!value.is_empty()).then(|| (name.to_owned(), value))
        };
        let otlp = |suffix: &str| {
            get(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
                .or_else(|| get(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
        };
        let mut this = Self::default();

        let disabled = get("OTEL_SDK_DISABLED").filter(|(_, on)| on.eq_ignore_ascii_case("true"));
        let other_exporter = get("OTEL_TRACES_EXPORTER")
            .filter(|(_, names)| !names.split(',').any(|n| n.trim().eq_ignore_ascii_case("otlp")));
        if let Some((name, _)) = disabled.or(other_exporter) {
            this.set("tracing.endpoint", &name, Value::Null);
            return this;
        }

        if let Some((name, mut url)) = otlp("ENDPOINT") {
            if !url.contains("://") {
                let insecure =
                    otlp("INSECURE").is_some_and(|(_, v)| v.eq_ignore_ascii_case("true"));
                url.insert_str(0, if insecure { "http://" } else { "https://" });
            }
            // Only the general variable is a base. gRPC ignores the path.
            if name == "OTEL_EXPORTER_OTLP_ENDPOINT" {
                url = format!("{}/v1/traces", url.trim_end_matches('/'));
            }
            this.set("tracing.endpoint", &name, url);
        }
        let service_in_resource = get("OTEL_RESOURCE_ATTRIBUTES").and_then(|(name, attributes)| {
            let value =
                attributes.split(',').find_map(|a| a.trim().strip_prefix("service.name="))?;
            Some((name, value.to_owned()))
        });
        for (key, setting) in [
            ("tracing.protocol", otlp("PROTOCOL")),
            ("tracing.timeout", otlp("TIMEOUT").map(|(name, millis)| (name, millis + "ms"))),
            ("tracing.ca_file", otlp("CERTIFICATE")),
            ("tracing.client_cert_file", otlp("CLIENT_CERTIFICATE")),
            ("tracing.client_key_file", otlp("CLIENT_KEY")),
            ("tracing.service_name", get("OTEL_SERVICE_NAME").or(service_in_resource)),
        ] {
            if let Some((name, value)) = setting {
                this.set(key, &name, value);
            }
        }
        this.set_sampler(get("OTEL_TRACES_SAMPLER"), get("OTEL_TRACES_SAMPLER_ARG"));
        this
    }

    fn set_sampler(&mut self, sampler: Option<(String, String)>, ratio: Option<(String, String)>) {
        const RATIO: &str = "tracing.sample_ratio";
        if let Some((name, sampler)) = sampler {
            let sampler = sampler.to_lowercase();
            let root = sampler.strip_prefix("parentbased_");
            self.set("tracing.parent_based", &name, root.is_some());
            match root.unwrap_or(&sampler) {
                "always_on" => return self.set(RATIO, &name, 1),
                "always_off" => return self.set(RATIO, &name, 0),
                "traceidratio" => self.set(RATIO, &name, 1),
                _ => {
                    let valid = "always_on, always_off or traceidratio, after parentbased_ or not";
                    return self.refuse(RATIO, &name, format!("`{sampler}` is not {valid}"));
                }
            }
        }
        if let Some((name, ratio)) = ratio {
            let number = ratio.parse::<f64>().ok().filter(|number| number.is_finite());
            self.set(RATIO, &name, number.map_or(json!(ratio), Value::from));
        }
    }

    pub(super) fn apply(&self, document: &mut Value, problems: &mut Problems) {
        for Override { key, origin, value } in &self.0 {
            let path: Vec<&str> = key.split('.').collect();
            problems.overridden(&path, origin);
            // A section that is not a map is left for the check of the shape to report.
            let slot = path.iter().try_fold(&mut *document, |section, key| {
                (section.is_object() || section.is_null()).then(|| &mut section[*key])
            });
            match (slot, value) {
                (Some(slot), Ok(value)) => *slot = value.clone(),
                (_, Err(message)) => problems.add(&path, message),
                (None, Ok(_)) => {}
            }
        }
    }
}
