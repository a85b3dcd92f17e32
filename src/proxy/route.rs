//! Finds a decision request's route, and the RPC protocol that a caller speaks.

use http::Method;

use super::Request;
use super::layer::Inner;
use super::request::{Received, Routed};
use crate::decision::protocol::Protocol;

pub fn route<S: Inner<Routed>>(request: Request<Received>, mut inner: S) -> S::Future {
    let (head, exchange) = (&request.message.head, &request.exchange);
    let judge = &exchange.config.judge;
    let found = judge.find(&head.method, head.uri.path());
    let route = found.as_ref().map(|found| &judge.routes[found.route]);
    if let Some(name) = route.and_then(|route| route.name.as_ref()) {
        exchange.observation.borrow_mut().routed(exchange.telemetry(), name);
    }

    if head.method == Method::POST && route.is_none() {
        let (path, has_routes) = (head.uri.path(), !judge.routes.is_empty());
        exchange.observation.borrow_mut().unmatched_post(exchange.telemetry(), path, has_routes);
    }

    let protocol = match (Protocol::of(&head.headers), route) {
        (Protocol::Http, Some(route)) if route.method.is_some() => {
            // Connect's clients say that they are, and its paths have no prefix unless one is chosen.
            let has_prefix = head.uri.path().trim_matches('/').matches('/').count() > 1;
            let likely = if has_prefix { Protocol::Twirp } else { Protocol::Connect };
            Protocol::of_rpc(&head.headers, head.uri.path()).unwrap_or(likely)
        }
        // The other methods of such a service have the same clients.
        (Protocol::Http, None) if judge.routes.iter().any(|route| route.method.is_some()) => {
            Protocol::of_rpc(&head.headers, head.uri.path()).unwrap_or(Protocol::Http)
        }
        (protocol, _) => protocol,
    };
    if protocol != Protocol::Http {
        exchange.speaks(protocol, &head.headers);
    }
    inner.call(request.map(|Received| Routed(found)))
}
