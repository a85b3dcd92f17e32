//! Validates the `tracing` section.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::file::{self, OtlpProtocol};
use super::problem::Problems;

#[derive(Debug)]
pub struct Tracing {
    pub sample_ratio: f64,
    pub parent_based: bool,
    /// The status page's link to a trace, with `{trace_id}` in it.
    pub trace_url: Option<String>,
    /// Absent while tracing is off.
    pub exporter: Option<Exporter>,
}

/// Where spans go, and how.
#[derive(Debug)]
pub struct Exporter {
    pub endpoint: Uri,
    pub protocol: OtlpProtocol,
    pub headers: HeaderMap,
    pub service_name: String,
    pub timeout: Duration,
    pub ca_file: Option<String>,
    pub client_cert_file: Option<String>,
    pub client_key_file: Option<String>,
}

impl Tracing {
    pub(super) fn of(tracing: &file::Tracing, problems: &mut Problems) -> Self {
        Self {
            sample_ratio: tracing.sample_ratio,
            parent_based: tracing.parent_based,
            trace_url: tracing.trace_url.clone(),
            exporter: exporter(tracing, problems),
        }
    }
}

fn exporter(tracing: &file::Tracing, problems: &mut Problems) -> Option<Exporter> {
    let mut headers = HeaderMap::new();
    for (name, value) in &tracing.headers {
        // The value is a secret, so the message does not repeat it.
        match (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            (Ok(name), Ok(value)) if value.to_str().is_ok() => drop(headers.insert(name, value)),
            _ => problems.add(&["tracing", "headers", name], "is not a valid HTTP header"),
        }
    }
    if tracing.client_cert_file.is_some() != tracing.client_key_file.is_some() {
        let advice = "client_cert_file and client_key_file must be set together";
        problems.add(&["tracing", "client_cert_file"], advice);
    }
    if let Some(url) = &tracing.trace_url
        && !(url.contains("{trace_id}")
            && (url.starts_with("http://") || url.starts_with("https://")))
    {
        let advice = "must be a URL such as https://jaeger.example/trace/{trace_id}";
        problems.add(&["tracing", "trace_url"], advice);
    }
    let endpoint = tracing.endpoint.as_deref().filter(|endpoint| !endpoint.is_empty())?;
    let endpoint = problems.take(&["tracing", "endpoint"], url(endpoint, tracing.protocol))?;
    Some(Exporter {
        endpoint,
        protocol: tracing.protocol,
        headers,
        service_name: tracing.service_name.clone(),
        timeout: tracing.timeout.0,
        ca_file: tracing.ca_file.clone(),
        client_cert_file: tracing.client_cert_file.clone(),
        client_key_file: tracing.client_key_file.clone(),
    })
}

fn url(text: &str, protocol: OtlpProtocol) -> Result<Uri, String> {
    let url = text.parse::<Uri>().unwrap_or_default();
    let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority())
    else {
        return Err("must be a URL such as http://collector:4318 or https://collector:4317".into());
    };
    if authority.as_str().contains('@') {
        return Err("must not hold credentials; put them in tracing.headers".into());
    }
    if protocol == OtlpProtocol::Grpc || url.path() != "/" {
        return Ok(url);
    }
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let with_path = format!("{scheme}://{authority}/v1/traces{query}");
    with_path.parse().map_err(|error: http::uri::InvalidUri| error.to_string())
}
