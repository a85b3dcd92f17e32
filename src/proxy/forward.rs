//! The end of the stack: hands a request to its caller's client of the service.

use http::StatusCode;
use http::header::UPGRADE;
use tower::Service;

use super::request::Ready;
use super::{Error, Request};
use crate::decision::protocol::Protocol;
use crate::upstream::{ErrorKind, Response};

pub async fn forward(
    Request { mut message, exchange, .. }: Request<Ready>,
) -> Result<Response, Error> {
    message.needs_http2 = exchange.protocol() == Protocol::Grpc;
    exchange.observation.borrow_mut().forwarding(
        exchange.telemetry(),
        &exchange.config,
        &mut message.head.headers,
    );
    let may_switch = message.head.headers.contains_key(UPGRADE);
    let outcome = match (&exchange.caller.client).call(message).await {
        Ok(response) if response.status() == StatusCode::SWITCHING_PROTOCOLS && !may_switch => {
            Err(ErrorKind::Protocol
                .because("a 101 response to a request that asked for no upgrade"))
        }
        outcome => outcome,
    };
    outcome.map_err(|error| Error::of_upstream(error, &exchange))
}
