//! The demo, on loopback: a stand-in service, its traffic, and the real proxy between them.

mod requests;
mod service;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method};
use parking_lot::Mutex;
use serde_json::Value;

pub use service::{Service, ServiceLog};

use crate::app::App;
use crate::config::{Config, Overrides};
use crate::net::Heap;
use crate::telemetry::Output;
use crate::upstream::{Answer, Sender};

pub const PATH: &str = "/v1/decide";
pub const RETIRED: &str = "pod_3";
const CONCURRENCY: usize = 8;

/// The prior is the stand-in's own fallback, so every variant can be filled.
const CONFIG: &str = "
listen: 127.0.0.1:0
admin: {listen: '127.0.0.1:0'}
decision:
  paths: [/v1/decide]
  actions: [no_ad, pod_1, pod_2, pod_3]
  prior: {alpha: 1, beta: 1}
  variants:
    fixed_*: {policy: fixed, treatment: fill}
    thompson_*: {policy: learned, treatment: fill}
  unknown_variant: {treatment: fill}
";

pub fn config(upstream: SocketAddr) -> Config {
    let mut overrides = Overrides::default();
    overrides.set("upstream.url", "demo", format!("http://{upstream}"));
    Config::parse(CONFIG.as_bytes(), &overrides).expect("the demo's config is valid")
}

/// Each figure is read back from the service, the proxy's metrics or its log.
pub struct Measurement {
    pub requests: u64,
    pub straight: ServiceLog,
    pub proxied: ServiceLog,
    pub decisions_that_differ: u64,
    pub anomalies_sent: u64,
    pub anomalies_counted: u64,
    pub anomaly_lines: u64,
    pub anomalies_summarised: u64,
    pub proxy_log_bytes: u64,
}

pub async fn measure(service: &Service, heap: Heap) -> io::Result<Measurement> {
    let (bodies, anomalies_sent) = requests::generate();
    let straight_answers = send(&bodies, service.address).await?;
    let straight = service.take_log();

    let (app, log) = start_proxy(service, heap).await?;
    let proxied_answers = send(&bodies, app.listen).await?;
    let admin = Sender::new(config(app.admin_listen).upstream);
    let metrics = admin.call(Method::GET, "/metrics", HeaderMap::new(), Bytes::new()).await?;
    drop(admin);
    app.shut_down().await;

    let metrics = String::from_utf8_lossy(&metrics.body);
    let counted = metrics.lines().filter(|line| line.starts_with("sordino_anomalies_total"));
    let lines = log.lines()?;
    let events = |name: &'static str| lines.iter().filter(move |line| line["event"] == name);
    let differing = straight_answers
        .iter()
        .zip(&proxied_answers)
        .filter(|(a, b)| (a.status, &a.body) != (b.status, &b.body));
    Ok(Measurement {
        requests: bodies.len() as u64,
        straight,
        proxied: service.take_log(),
        decisions_that_differ: differing.count() as u64,
        anomalies_sent,
        anomalies_counted: counted
            .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
            .sum(),
        anomaly_lines: events("anomaly").count() as u64,
        anomalies_summarised: events("anomaly_summary")
            .filter_map(|line| line["suppressed"].as_u64())
            .sum(),
        proxy_log_bytes: log.0.lock().len() as u64,
    })
}

/// What callers and the service meet once the service refuses an action that sordino fills in.
pub struct Retirement {
    pub requests: u64,
    pub failed: u64,
    pub calls: u64,
    /// The proxy's `edits_suspended` line, if it wrote one.
    pub suspension: Option<Value>,
}

pub async fn retire_an_action(service: &Service, heap: Heap) -> io::Result<Retirement> {
    let (app, log) = start_proxy(service, heap).await?;
    service.retire(Some(RETIRED));
    let answers = send(&requests::fixed(), app.listen).await?;
    service.retire(None);
    app.shut_down().await;
    Ok(Retirement {
        requests: answers.len() as u64,
        failed: answers.iter().filter(|answer| !answer.status.is_success()).count() as u64,
        calls: service.take_log().calls,
        suspension: log.lines()?.into_iter().find(|line| line["event"] == "edits_suspended"),
    })
}

async fn start_proxy(service: &Service, heap: Heap) -> io::Result<(App, Captured)> {
    let log = Captured::default();
    let output = Output { writer: Box::new(log.clone()), is_terminal: false };
    Ok((App::start(config(service.address), output, heap).await?, log))
}

async fn send(bodies: &[Bytes], to: SocketAddr) -> io::Result<Vec<Answer>> {
    let sender = Sender::new(config(to).upstream);
    let calls =
        bodies.iter().map(|body| sender.call(Method::POST, PATH, HeaderMap::new(), body.clone()));
    stream::iter(calls).buffered(CONCURRENCY).try_collect().await
}

/// The proxy's log, kept to be counted.
#[derive(Clone, Default)]
struct Captured(Arc<Mutex<Vec<u8>>>);

impl Captured {
    fn lines(&self) -> serde_json::Result<Vec<Value>> {
        serde_json::Deserializer::from_slice(&self.0.lock()).into_iter().collect()
    }
}

impl Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
