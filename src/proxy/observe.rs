//! The outermost layer: it opens a request's exchange, and times the response.

use std::convert::Infallible;
use std::rc::Rc;

use hyper::body::Incoming;

use super::caller_body::CallerBody;
use super::layer::Inner;
use super::request::Received;
use super::{Caller, Exchange, Request, Response};
use crate::upstream;

pub fn observe<S: Inner<Received, Response, Infallible>>(
    caller: &Rc<Caller>,
    request: http::Request<Incoming>,
    mut inner: S,
) -> impl Future<Output = Result<Response, Infallible>> + use<S> {
    let (head, body) = request.into_parts();
    let exchange = Exchange::begin(caller, &head);
    let body = CallerBody::wrap(body, &head, &exchange);
    let message = upstream::Request::new(head, body, exchange.config.upstream.clone());
    async move {
        let Ok(response) = inner.call(Request { message, exchange, stage: Received }).await;
        let exchange = &response.body().exchange;
        exchange.observation.borrow_mut().answered(exchange.telemetry(), response.body().outcome());
        exchange.caller.connection().begin_response();
        Ok(response)
    }
}
