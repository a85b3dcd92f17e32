//! The way of a request, as a tower stack. A request goes down the list once, and its response or
//! its [`Error`] comes back up.
//!
//! The layers hold no state. What a request needs travels with it, in its [`Exchange`].

mod admit;
mod buffer;
mod caller;
mod caller_body;
mod deadline;
mod error;
mod exchange;
mod forward;
mod forwarded;
mod headers;
mod inspect;
mod judged;
mod keep_alive;
mod last_chunk;
mod layer;
mod observe;
mod record;
mod request;
mod rescue;
mod resend;
mod response_body;
mod route;
mod trust;

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use arc_swap::ArcSwap;
use hyper::body::Incoming;
use tokio::sync::Semaphore;
use tower::{Service, ServiceBuilder, service_fn};

pub use caller::{Caller, CallerConnection, Closing};
pub use error::Error;
pub use last_chunk::LastChunk;
pub use response_body::ResponseBody;

use crate::config::Config;
use crate::lifecycle::Lifecycle;
use crate::net::{Memory, Permits};
use crate::record::Recorder;
use crate::safeguard::Safeguard;
use crate::telemetry::Telemetry;
use crate::upstream;
use exchange::Exchange;
use layer::around;
use request::Request;

/// The service for one caller's connection.
pub fn stack(
    caller: Rc<Caller>,
) -> impl Service<http::Request<Incoming>, Response = Response, Error = Infallible> + Unpin {
    ServiceBuilder::new()
        // Opens the exchange, and times its response.
        .layer(around(move |request, inner| observe::observe(&caller, request, inner)))
        // Says whether the caller's connection closes behind the response.
        .layer(around(keep_alive::keep_alive))
        // Turns every error, and a panic, into a response in the caller's protocol.
        .layer(around(rescue::rescue))
        // Finds the route of a decision request, and with it the form of sordino's own errors.
        .layer(around(route::route))
        // Refuses outsiders, and what is past the limits on requests and on memory.
        .layer(around(admit::admit))
        // Removes what ends at this hop, in both directions, and says who the caller is.
        .layer(around(headers::headers))
        // Copies the body, while someone records.
        .layer(around(record::record))
        // Reads a decision request's body into memory, if the limits allow it.
        .layer(around(buffer::buffer))
        // Judges the body, and rejects it, or edits it if the safeguard agrees.
        .layer(around(inspect::inspect))
        // Sends the request as it came, if the service refuses the edit.
        .layer(around(resend::resend))
        // Limits the wait for the service.
        .layer(around(deadline::deadline))
        // Hands the request to this caller's own client of the service.
        .service(service_fn(forward::forward))
}

pub type Response = http::Response<ResponseBody>;

/// What all callers share.
pub struct Shared {
    /// A request keeps the config that it started with.
    pub config: ArcSwap<Config>,
    pub telemetry: Arc<Telemetry>,
    pub safeguard: Arc<Safeguard>,
    pub lifecycle: Lifecycle,
    pub memory: Arc<Memory>,
    /// Whether the service accepts connections, and so whether sordino does.
    pub liveness: Arc<upstream::Liveness>,
    /// Callers' open connections.
    pub connections: Permits,
    /// Requests in flight.
    pub requests: Permits,
    /// The bytes of the large bodies that are held for inspection.
    pub buffered: Permits,
    /// One permit for each worker, to judge a large body on another thread.
    pub large_bodies: Arc<Semaphore>,
    pub recorder: Recorder,
    pub is_in_a_pod: bool,
}
