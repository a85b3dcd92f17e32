//! A stand-in for the decision service, with the incident's guard. It knows nothing of sordino.

use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::telemetry::timestamp;

pub const ACTIONS: [&str; 4] = ["no_ad", "pod_1", "pod_2", "pod_3"];
const MAX_BODY_BYTES: usize = 1 << 20;

/// How much the service has logged, and for how many calls.
#[derive(Debug, Default)]
pub struct ServiceLog {
    pub warnings: u64,
    pub bytes: u64,
    pub calls: u64,
}

pub struct Service {
    pub address: SocketAddr,
    state: Arc<Mutex<Inner>>,
}

#[derive(Default)]
struct Inner {
    log: ServiceLog,
    /// Posteriors that name this action are refused.
    retired: Option<&'static str>,
}

impl Service {
    /// Serves on a free loopback port for as long as the runtime lives.
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let service = Self { address: listener.local_addr()?, state: Arc::default() };
        let state = service.state.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let state = state.clone();
                let answer = service_fn(move |request| answer(request, state.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), answer));
            }
        });
        Ok(service)
    }

    pub fn take_log(&self) -> ServiceLog {
        std::mem::take(&mut self.state.lock().log)
    }

    /// Stands for a new release of the service, or with `None` for its rollback.
    pub fn retire(&self, action: Option<&'static str>) {
        self.state.lock().retired = action;
    }
}

async fn answer(
    request: Request<Incoming>,
    state: Arc<Mutex<Inner>>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let body = Limited::new(request.into_body(), MAX_BODY_BYTES).collect().await.ok();
    let request = body.and_then(|body| serde_json::from_slice::<Value>(&body.to_bytes()).ok());
    let Inner { log, retired } = &mut *state.lock();
    log.calls += 1;
    let (status, answer) = match request.filter(Value::is_object) {
        Some(request) if retired.is_some_and(|it| request["posteriors"].get(it).is_some()) => {
            let error = format!("unknown action {}", retired.unwrap_or_default());
            (StatusCode::UNPROCESSABLE_ENTITY, json!({"error": error}))
        }
        Some(request) => {
            guard(&request, log);
            (
                StatusCode::OK,
                json!({"request_id": request["request_id"], "action": decide(&request)}),
            )
        }
        None => (StatusCode::BAD_REQUEST, json!({"error": "the body must be a JSON object"})),
    };
    let mut response = Response::new(Full::from(format!("{answer}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

/// Meant for callers that send some posteriors, it also fires for those that send none.
fn guard(request: &Value, log: &mut ServiceLog) {
    let lacks = |action: &&str| request["posteriors"].get(action).is_none();
    let missing: Vec<_> = ACTIONS.into_iter().filter(lacks).collect();
    if !missing.is_empty() {
        let line = json!({
            "timestamp": timestamp(SystemTime::now()),
            "level": "warning",
            "event": "posteriors missing",
            "request_id": request["request_id"],
            "segment_id": request["segment_id"],
            "missing": missing,
        });
        log.warnings += 1;
        log.bytes += format!("{line}\n").len() as u64;
    }
}

fn decide(request: &Value) -> &'static str {
    match request["policy_variant"].as_str() {
        Some("fixed_v1") => "pod_1",
        Some("fixed_v2") => "pod_2",
        Some(variant) if variant.starts_with("thompson_") => thompson(request),
        _ => "no_ad",
    }
}

/// Draws from each action's Beta distribution, seeded by the request's id, and takes the best.
fn thompson(request: &Value) -> &'static str {
    let mut seed = DefaultHasher::new();
    request["request_id"].to_string().hash(&mut seed);
    let mut random = fastrand::Rng::with_seed(seed.finish());
    // For a whole number n, a sum of n exponential draws is Gamma(n).
    let mut gamma = |shape: &Value| -> f64 {
        (0..shape.as_u64().unwrap_or(1).clamp(1, 1000)).map(|_| -(1.0 - random.f64()).ln()).sum()
    };
    let draws = ACTIONS.map(|action| {
        let posterior = &request["posteriors"][action];
        let (wins, losses) = (gamma(&posterior["alpha"]), gamma(&posterior["beta"]));
        (wins / (wins + losses), action)
    });
    draws.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map_or("no_ad", |(_, action)| action)
}
