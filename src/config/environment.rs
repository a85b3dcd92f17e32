//! Reads the standard `OTEL_*` variables, and the pod's name.
//!
//! A platform often sets these for every container, with another SDK in mind. As the specification
//! asks, case is ignored, and a value that cannot be used is a warning and counts as unset.

use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::units::Timeout;
use super::{Overrides, tracing};

/// What stands in for the specification's "no limit".
const NO_TIMEOUT: &str = "1h";

/// `variable` gives the value of an environment variable.
pub fn overrides(variable: &dyn Fn(&str) -> Option<String>) -> Overrides {
    let mut reader = Reader { variable, overrides: Overrides::default() };
    reader.overrides.pod = match reader.get("K8S_POD_NAME") {
        Some(name) => name,
        None => gethostname::gethostname().to_string_lossy().into_owned(),
    };
    // Even with no exporter, the propagators say where a log line's trace id comes from.
    reader.propagators();
    if let Some(name) = reader.variable_that_turns_tracing_off() {
        reader.overrides.set("tracing.endpoint", name, Value::Null);
    } else {
        reader.exporter();
        reader.resource();
        reader.sampler();
    }
    reader.overrides
}

struct Reader<'v> {
    variable: &'v dyn Fn(&str) -> Option<String>,
    overrides: Overrides,
}

impl Reader<'_> {
    /// An empty variable is unset.
    fn get(&self, name: &str) -> Option<String> {
        Some((self.variable)(name)?.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn ignore(&mut self, name: &str, reason: String) {
        self.overrides.ignored.push((name.into(), reason));
    }

    fn parsed<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        parse(&self.get(name)?).map_err(|reason| self.ignore(name, reason)).ok()
    }

    /// Sets `key` from the variable for traces, or else from the one for all signals.
    fn otlp(
        &mut self,
        key: &'static str,
        suffix: &str,
        parse: impl Fn(&str) -> Result<Value, String>,
    ) {
        for signal in ["TRACES_", ""] {
            let name = format!("OTEL_EXPORTER_OTLP_{signal}{suffix}");
            if let Some(value) = self.parsed(&name, &parse) {
                return self.overrides.set(key, &name, value);
            }
        }
    }

    fn is_true(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| value.eq_ignore_ascii_case("true"))
    }

    fn list(&self, name: &str) -> Option<Vec<String>> {
        let value = self.get(name)?.to_lowercase();
        Some(value.split(',').map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect())
    }

    fn variable_that_turns_tracing_off(&mut self) -> Option<&'static str> {
        const DISABLED: &str = "OTEL_SDK_DISABLED";
        const EXPORTER: &str = "OTEL_TRACES_EXPORTER";
        if self.is_true(DISABLED) == Some(true) {
            return Some(DISABLED);
        }
        let exporters = self.list(EXPORTER)?;
        if exporters.iter().any(|exporter| exporter == "otlp") {
            return None;
        }
        if exporters != ["none"] {
            self.ignore(EXPORTER, "sordino exports only `otlp`, so tracing is off".into());
        }
        Some(EXPORTER)
    }

    fn propagators(&mut self) {
        const NAME: &str = "OTEL_PROPAGATORS";
        let Some(mut names) = self.list(NAME) else { return };
        // Baggage passes through like any other header.
        let known = ["tracecontext", "b3", "b3multi", "baggage", "none"];
        let unknown: Vec<_> = names.extract_if(.., |it| !known.contains(&it.as_str())).collect();
        if !unknown.is_empty() {
            let part = format!("`{}` in {NAME}", unknown.join(","));
            self.ignore(&part, "sordino reads `tracecontext`, `b3` and `b3multi`".into());
        }
        if !names.is_empty() {
            names.retain(|name| known[..3].contains(&name.as_str()));
            self.overrides.set("tracing.propagators", NAME, names);
        }
    }

    fn exporter(&mut self) {
        let insecure = self.is_true("OTEL_EXPORTER_OTLP_TRACES_INSECURE");
        let insecure = insecure.or(self.is_true("OTEL_EXPORTER_OTLP_INSECURE")) == Some(true);
        // The variable for all signals gives a base URL, to which the path of traces is added. The
        // one for traces gives the whole URL. gRPC ignores the path in either case.
        for (signal, is_base) in [("TRACES_", false), ("", true)] {
            let name = format!("OTEL_EXPORTER_OTLP_{signal}ENDPOINT");
            if let Some(url) = self.parsed(&name, |text| endpoint(text, insecure, is_base)) {
                self.overrides.set("tracing.endpoint", &name, url);
                self.overrides.set("tracing.exact_endpoint", &name, true);
                break;
            }
        }
        self.otlp("tracing.protocol", "PROTOCOL", |it| one_of(it, &["grpc", "http/protobuf"]));
        self.otlp("tracing.compression", "COMPRESSION", |it| one_of(it, &["gzip", "none"]));
        self.otlp("tracing.timeout", "TIMEOUT", timeout);
        // The chart keeps the config's own headers in a Secret, and passes them in this.
        const OWN_HEADERS: &str = "SORDINO_TRACING_HEADERS";
        if let Some(own) = self.parsed(OWN_HEADERS, headers) {
            self.overrides.set("tracing.headers", OWN_HEADERS, own);
        }
        self.otlp("tracing.headers", "HEADERS", headers);
        self.otlp("tracing.ca_file", "CERTIFICATE", |path| Ok(path.into()));
        self.otlp("tracing.client_cert_file", "CLIENT_CERTIFICATE", |path| Ok(path.into()));
        self.otlp("tracing.client_key_file", "CLIENT_KEY", |path| Ok(path.into()));
    }

    fn resource(&mut self) {
        const NAME: &str = "OTEL_RESOURCE_ATTRIBUTES";
        let (mut attributes, is_whole) = pairs(&self.get(NAME).unwrap_or_default());
        if !is_whole {
            self.ignore(&format!("a part of {NAME}"), "write each as key=value".into());
        }
        if let Some(service) = attributes.shift_remove("service.name") {
            self.overrides.set("tracing.service_name", NAME, service);
        }
        if !attributes.is_empty() {
            self.overrides.set("tracing.resource_attributes", NAME, attributes);
        }
        if let Some(service) = self.get("OTEL_SERVICE_NAME") {
            self.overrides.set("tracing.service_name", "OTEL_SERVICE_NAME", service);
        }
    }

    fn sampler(&mut self) {
        const NAME: &str = "OTEL_TRACES_SAMPLER";
        const ARGUMENT: &str = "OTEL_TRACES_SAMPLER_ARG";
        if let Some(sampler) = self.get(NAME).map(|sampler| sampler.to_lowercase()) {
            let below_parent = sampler.strip_prefix("parentbased_");
            let root = below_parent.unwrap_or(&sampler);
            if !["always_on", "always_off", "traceidratio"].contains(&root) {
                let valid = "always_on, always_off or traceidratio, with or without the prefix parentbased_";
                return self.ignore(NAME, format!("`{sampler}` is not {valid}"));
            }
            self.overrides.set("tracing.parent_based", NAME, below_parent.is_some());
            self.overrides.set("tracing.sample_ratio", NAME, u8::from(root != "always_off"));
            if root != "traceidratio" {
                return;
            }
        }
        let ratio = |text: &str| {
            let ratio = text.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
            ratio.ok_or(format!("`{text}` is not a number from 0 to 1"))
        };
        if let Some(ratio) = self.parsed(ARGUMENT, ratio) {
            self.overrides.set("tracing.sample_ratio", ARGUMENT, ratio);
        }
    }
}

fn one_of(text: &str, words: &[&str]) -> Result<Value, String> {
    let word = words.iter().find(|word| word.eq_ignore_ascii_case(text));
    word.map(|&word| word.into()).ok_or(format!("`{text}` is not {}", words.join(" or ")))
}

fn timeout(text: &str) -> Result<Value, String> {
    let value: Value = match text.parse::<u64>() {
        Ok(0) => NO_TIMEOUT.into(),
        Ok(milliseconds) => format!("{milliseconds}ms").into(),
        Err(_) => return Err(format!("`{text}` is not a number of milliseconds")),
    };
    Timeout::try_from(value.clone()).map(|_| value)
}

fn endpoint(text: &str, insecure: bool, is_base: bool) -> Result<String, String> {
    let (scheme, rest) =
        text.split_once("://").unwrap_or((if insecure { "http" } else { "https" }, text));
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    // `$(NODE_IP):4318` on an IPv6 node has no brackets.
    let authority = match authority.rsplit_once(':') {
        Some((host, port)) if host.parse::<Ipv6Addr>().is_ok() => format!("[{host}]:{port}"),
        _ => authority.to_owned(),
    };
    let url = tracing::url(&format!("{}://{authority}{path}", scheme.to_lowercase()))?;
    Ok(if is_base { tracing::with_traces_path(&url)? } else { url }.to_string())
}

/// The values are secrets, so the error does not quote them.
fn headers(text: &str) -> Result<Value, String> {
    let (headers, is_whole) = pairs(text);
    let is_header = |(name, value): (&String, &Value)| {
        value.as_str().and_then(|value| tracing::header(name, value)).is_some()
    };
    if !is_whole || !headers.iter().all(is_header) {
        return Err("write it as name=value,name=value, with valid HTTP headers".into());
    }
    Ok(headers.into())
}

/// Reads `key=value,key=value`, percent-encoded, and says whether every part was of that form.
fn pairs(text: &str) -> (Map<String, Value>, bool) {
    let decoded = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let mut pairs = Map::new();
    let mut is_whole = true;
    for part in text.split(',') {
        if let Some((key, value)) = part.split_once('=') {
            pairs.insert(decoded(key), decoded(value).into());
        } else if !part.trim().is_empty() {
            is_whole = false;
        }
    }
    (pairs, is_whole)
}
