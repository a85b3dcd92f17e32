//! Validates the `tracing` section.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use indexmap::IndexMap;

use super::TlsFiles;
use super::file::{self, Compression, OtlpProtocol, Propagator};
use super::problem::Problems;

#[derive(Debug)]
pub struct Tracing {
    pub sample_ratio: f64,
    pub parent_based: bool,
    pub propagators: Vec<Propagator>,
    /// The status page's link to a trace, with `{trace_id}` in it.
    pub trace_url: Option<String>,
    /// Absent while tracing is off.
    pub exporter: Option<Exporter>,
}

/// Where spans go, and how.
#[derive(Debug, Clone)]
pub struct Exporter {
    pub endpoint: Uri,
    pub protocol: OtlpProtocol,
    pub compression: Compression,
    pub headers: HeaderMap,
    pub service_name: String,
    pub resource_attributes: IndexMap<String, String>,
    pub timeout: Duration,
    /// Present for an `https` endpoint.
    pub tls: Option<TlsFiles>,
}

impl Exporter {
    /// The collector as it may be shown: the rest of its URL may hold a token.
    pub fn origin(&self) -> String {
        let Self { endpoint, .. } = self;
        let authority = endpoint.authority().map_or("", |authority| authority.as_str());
        format!("{}://{authority}", endpoint.scheme_str().unwrap_or_default())
    }
}

impl Tracing {
    pub fn of(tracing: &file::Tracing, problems: &mut Problems) -> Self {
        Self {
            sample_ratio: tracing.sample_ratio,
            parent_based: tracing.parent_based,
            propagators: tracing.propagators.clone(),
            trace_url: tracing.trace_url.clone(),
            exporter: exporter(tracing, problems),
        }
    }
}

fn exporter(tracing: &file::Tracing, problems: &mut Problems) -> Option<Exporter> {
    let mut headers = HeaderMap::new();
    for (name, value) in &tracing.headers {
        // The value is a secret, so the message does not repeat it.
        match header(name, value) {
            Some((name, value)) => drop(headers.insert(name, value)),
            None => problems.add(&["tracing", "headers", name], "is not a valid HTTP header"),
        }
    }
    if let Some(url) = &tracing.trace_url
        && !(url.contains("{trace_id}")
            && (url.starts_with("http://") || url.starts_with("https://")))
    {
        let advice = "must be a URL such as https://jaeger.example/trace/{trace_id}";
        problems.add(&["tracing", "trace_url"], advice);
    }
    let endpoint = tracing.endpoint.as_deref().filter(|endpoint| !endpoint.is_empty())?;
    let adds_a_path = tracing.protocol == OtlpProtocol::HttpProtobuf && !tracing.exact_endpoint;
    let url = match url(endpoint) {
        Ok(url) if adds_a_path && url.path() == "/" => with_traces_path(&url),
        other => other,
    };
    let endpoint = problems.take(&["tracing", "endpoint"], url)?;
    warn_of_the_other_protocols_port(&endpoint, tracing.protocol, problems);
    let tls = match endpoint.scheme_str() {
        Some("https") => Some(TlsFiles::of(tracing, problems)),
        _ => None,
    };
    Some(Exporter {
        tls,
        endpoint,
        protocol: tracing.protocol,
        compression: tracing.compression,
        headers,
        service_name: tracing.service_name.clone(),
        resource_attributes: tracing.resource_attributes.clone(),
        timeout: tracing.timeout.0,
    })
}

fn warn_of_the_other_protocols_port(
    endpoint: &Uri,
    protocol: OtlpProtocol,
    problems: &mut Problems,
) {
    let advice = match (protocol, endpoint.port_u16()) {
        (OtlpProtocol::HttpProtobuf, Some(4317)) => {
            "4317 is OTLP's port for gRPC; use port 4318, or set the protocol to `grpc`"
        }
        (OtlpProtocol::Grpc, Some(4318)) => {
            "4318 is OTLP's port for HTTP; use port 4317, or set the protocol to `http/protobuf`"
        }
        _ => return,
    };
    problems.warn_for(None, &["tracing", "endpoint"], advice.into());
}

pub fn header(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    let name = HeaderName::try_from(name).ok()?;
    let value = HeaderValue::try_from(value).ok()?;
    // gRPC's metadata allows only visible ASCII.
    value.to_str().ok()?;
    Some((name, value))
}

pub fn url(text: &str) -> Result<Uri, String> {
    let url = text.parse::<Uri>().unwrap_or_default();
    let (Some("http" | "https"), Some(authority)) = (url.scheme_str(), url.authority()) else {
        return Err("must be a URL such as http://collector:4318 or https://collector:4317".into());
    };
    if authority.as_str().contains('@') {
        return Err("must not hold credentials; put them in tracing.headers".into());
    }
    Ok(url)
}

/// Puts the path of OTLP's traces behind that of `base`, and before any query.
pub fn with_traces_path(base: &Uri) -> Result<Uri, String> {
    let query = base.query().map(|query| format!("?{query}")).unwrap_or_default();
    let path = format!("{}/v1/traces{query}", base.path().trim_end_matches('/'));
    let url = http::uri::Builder::from(base.clone()).path_and_query(path).build();
    url.map_err(|error| error.to_string())
}
