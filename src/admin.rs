//! The admin port: health checks, metrics and the status page. It is read-only, and runs on
//! another thread than the requests.

mod control;
pub mod guard;
pub mod guard_counter;
mod recording;
mod status;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{AbortHandle, spawn_blocking};
use tokio_util::either::Either;
use tower::ServiceBuilder;
use tower_http::compression::{CompressionLayer, CompressionLevel};
use tower_http::set_header::SetResponseHeaderLayer;

pub use control::ControlSocket;

use crate::config::{Config, Mode};
use crate::health::{GuardReadings, Health, Reload, Sidecar};
use crate::net::{ACCEPT_BACKOFF, Socket};
use crate::proxy::Shared;
use crate::telemetry::{Fault, Format, Snapshot, SuspendedEdits};
use crate::upstream::is_localhost;

/// Past this the oldest connection is closed, so that idle ones cannot lock a probe out.
pub const MAX_CONNECTIONS: usize = 64;
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// Pages of metrics or status that are being made or sent. Further ones wait.
const MAX_PAGES: usize = 4;

const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const ONLY_OWN_FILES: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
                              connect-src 'self'; img-src data:; frame-ancestors 'none'";

pub struct Admin {
    pub shared: Arc<Shared>,
    pub last_reload: Mutex<Option<Reload>>,
    /// When the config that is in force was read.
    pub config_since: Mutex<SystemTime>,
    started: SystemTime,
    guard: Mutex<GuardReadings>,
    /// The time of the start, until `/metrics` is first read.
    last_scrape: Mutex<SystemTime>,
    scrape_interval: Mutex<Option<Duration>>,
    health: Mutex<Health>,
    pages: Arc<Semaphore>,
}

/// A page that counts against [`MAX_PAGES`] until it has been sent.
struct Page {
    text: String,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl Admin {
    pub fn new(shared: Arc<Shared>) -> Arc<Self> {
        let (started, pages) = (SystemTime::now(), Arc::new(Semaphore::new(MAX_PAGES)));
        Arc::new(Self {
            shared,
            last_reload: Mutex::default(),
            config_since: started.into(),
            started,
            guard: Mutex::default(),
            last_scrape: started.into(),
            scrape_interval: Mutex::default(),
            health: Health::new(started).into(),
            pages,
        })
    }

    /// Makes it a problem if `/metrics` is not read for this long.
    pub fn expect_scrapes(&self, within: Duration) {
        *self.scrape_interval.lock() = Some(within);
    }

    /// Call it once a second. It moves the window of recent traffic on, and logs what that reveals.
    pub fn tick(&self) {
        let (telemetry, config) = (&self.shared.telemetry, self.shared.config.load());
        self.shared.safeguard.make_room(Instant::now());
        telemetry.tick(&config);
        let mut health = self.health.lock();
        let sidecar = self.sidecar(&config, telemetry.safeguard_view(&config).suspended);
        health.sample(&Snapshot::of(telemetry), &telemetry.take_unmatched_paths(), &sidecar);
        telemetry.lines_dropped(health.log(|line| telemetry.offer(line)));
    }

    fn sidecar(&self, config: &Config, suspended: Vec<SuspendedEdits>) -> Sidecar {
        Sidecar {
            now: SystemTime::now(),
            is_stalled: !self.is_alive(),
            is_draining: !self.shared.lifecycle.is_serving(),
            is_enforcing: config.proxy.mode != Mode::Observe,
            has_routes: !config.judge.routes.is_empty(),
            reload: self.last_reload.lock().clone(),
            config_since: *self.config_since.lock(),
            config_warnings: config.warnings(),
            suspended,
            guard: self.guard.lock().clone(),
            last_scrape: *self.last_scrape.lock(),
            scrape_interval: *self.scrape_interval.lock(),
        }
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut open: Vec<AbortHandle> = Vec::new();
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    open.retain(|connection| !connection.is_finished());
                    if open.len() == MAX_CONNECTIONS {
                        open.remove(0).abort();
                    }
                    let connection = self.clone().connection(stream, peer.ip().to_canonical());
                    open.push(tokio::spawn(connection).abort_handle());
                }
                Err(error) => {
                    self.shared.telemetry.fault(Fault::Accept, &error);
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, peer: IpAddr) {
        let always =
            |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
        let service = ServiceBuilder::new()
            // This runs on the thread of the probes, so it has to be quick.
            .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
            .layer(always(CACHE_CONTROL, "no-store"))
            .layer(always(X_CONTENT_TYPE_OPTIONS, "nosniff"))
            .layer(always(CONTENT_SECURITY_POLICY, ONLY_OWN_FILES))
            .service_fn(move |request| self.clone().answer(request, peer).map(Ok::<_, Infallible>));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .half_close(true)
            .max_buf_size(64 * 1024)
            .serve_connection(
                TokioIo::new(Socket::new(Either::Left(stream), WRITE_TIMEOUT)),
                TowerToHyperService::new(service),
            );
        let _ = connection.await;
    }

    /// Makes a page on another thread: with many series that takes long, and a probe must not wait.
    async fn page(self: Arc<Self>, make: impl FnOnce(&Self) -> String + Send + 'static) -> Bytes {
        let permit = self.pages.clone().acquire_owned().await.expect("it is never closed");
        let page = spawn_blocking(move || Page { text: make(&self), _permit: permit }).await;
        Bytes::from_owner(
            page.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())),
        )
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: IpAddr,
    ) -> Response<Full<Bytes>> {
        let ok = |content_type, body: Bytes| respond(StatusCode::OK, content_type, body);
        let unavailable =
            |why: &'static str| respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, why.into());
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut response = respond(StatusCode::METHOD_NOT_ALLOWED, TEXT, "read-only\n".into());
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        match request.uri().path() {
            "/healthz" | "/readyz" if !self.is_alive() => unavailable("a worker is stalled\n"),
            "/readyz" if !self.shared.lifecycle.is_serving() => unavailable("draining\n"),
            "/readyz" if !self.shared.liveness.is_up() => {
                unavailable("the service refuses connections; see upstream.url\n")
            }
            "/healthz" | "/readyz" => ok(TEXT, "ok\n".into()),
            "/metrics" => {
                let format = Format::accepted_by(request.headers());
                *self.last_scrape.lock() = SystemTime::now();
                let make = move |this: &Self| {
                    this.shared.telemetry.metrics(
                        &this.shared.config.load(),
                        &this.gauges(),
                        format,
                    )
                };
                ok(format.content_type(), self.page(make).await)
            }
            "/" | "/status.json" if !self.shows_status_to(peer) => {
                let advice = format!(
                    "the status page answers only the pod itself; use `kubectl port-forward`, or \
                     add {peer} to admin.status_from\n"
                );
                respond(StatusCode::FORBIDDEN, TEXT, advice.into())
            }
            "/status.json" => {
                ok("application/json", self.page(|this| status::document(this).to_string()).await)
            }
            "/" => ok("text/html; charset=utf-8", include_str!("admin/page/status.html").into()),
            "/status.css" => {
                ok("text/css; charset=utf-8", include_str!("admin/page/status.css").into())
            }
            "/status.js" => ok(SCRIPT, include_str!("admin/page/status.js").into()),
            "/chart.js" => ok(SCRIPT, include_str!("admin/page/chart.js").into()),
            "/dom.js" => ok(SCRIPT, include_str!("admin/page/dom.js").into()),
            "/incidents.js" => ok(SCRIPT, include_str!("admin/page/incidents.js").into()),
            "/tables.js" => ok(SCRIPT, include_str!("admin/page/tables.js").into()),
            _ => {
                let routes = "not found; try /, /status.json, /metrics, /healthz or /readyz\n";
                respond(StatusCode::NOT_FOUND, TEXT, routes.into())
            }
        }
    }

    /// The page shows request ids, callers and the config, so not everybody may read it.
    fn shows_status_to(&self, peer: IpAddr) -> bool {
        let networks = &self.shared.config.load().admin.status_from;
        is_localhost(peer) || networks.iter().any(|network| network.contains(&peer))
    }

    fn is_alive(&self) -> bool {
        self.shared.lifecycle.longest_silence() < self.shared.config.load().admin.stall_timeout
    }

    fn gauges(&self) -> [(&'static str, &'static str, u64); 8] {
        let Shared { config, connections, requests, memory, liveness, .. } = &*self.shared;
        let reload = self.last_reload.lock();
        let enforcing = config.load().proxy.mode != Mode::Observe;
        let successful = reload.as_ref().is_none_or(|reload| reload.problems.is_empty());
        let waiting = reload.as_ref().is_some_and(|reload| !reload.restart_required.is_empty());
        [
            ("connections", "Open connections of callers.", connections.in_use() as u64),
            (
                "requests_in_flight",
                "Requests that have begun and not ended.",
                requests.in_use() as u64,
            ),
            (
                "memory_bytes",
                "What counts against limits.max_memory_bytes.",
                memory.in_use() as u64,
            ),
            ("upstream_up", "1 while the service accepts connections.", liveness.is_up().into()),
            ("enforcing", "1 in enforce and verify mode, 0 in observe mode.", enforcing.into()),
            ("routes", "Routes in the config.", config.load().judge.routes.len() as u64),
            ("config_last_reload_successful", "0 while the file is not valid.", successful.into()),
            ("config_restart_required", "1 while a change waits for a restart.", waiting.into()),
        ]
    }
}

fn respond(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
