//! Refuses a request at once if its caller is an outsider, or if sordino has no room for it.

use super::exchange::head_bytes;
use super::layer::Inner;
use super::request::Routed;
use super::trust::Trust;
use super::{Error, Request};
use crate::net::{Pressure, SMALL_BYTES};
use crate::telemetry::Fault;
use crate::upstream::Response;

pub async fn admit(
    request: Request<Routed>,
    mut inner: impl Inner<Routed>,
) -> Result<Response, Error> {
    let exchange = &request.exchange;
    let caller = exchange.caller.address();
    match exchange.caller.trust(&exchange.config) {
        Trust::Trusted | Trust::Untrusted => {}
        Trust::Outsider => {
            return Err(Error::outsider(format!(
                "{caller} is a public address, and the service would see it as a private one. Name \
                 its network in forwarded.trusted, or set outsiders: serve."
            )));
        }
        Trust::WouldBeLocalhost => {
            return Err(Error::outsider(format!(
                "{caller} would reach the service as ::1. Have the service listen on 127.0.0.1 and \
                 name that in upstream.url, or set outsiders: serve."
            )));
        }
    }
    if exchange.permit.is_none() {
        let in_flight = exchange.shared().requests.in_use();
        let cause = format!("{in_flight} requests are in flight; see limits.max_requests");
        return Err(Error::overloaded(Fault::RequestLimit, cause));
    }
    let memory = &exchange.shared().memory;
    let has_room = memory.has_room_below(Pressure::High)
        || (memory.pressure() < Pressure::Full && head_bytes(&request.message.head) <= SMALL_BYTES);
    if !has_room {
        return Err(Error::out_of_memory());
    }
    inner.call(request).await
}
