//! Refuses a request at once when sordino has no room for it.

use super::exchange::head_bytes;
use super::layer::Inner;
use super::request::Routed;
use super::{Error, Request};
use crate::net::{Need, SMALL_BYTES};
use crate::telemetry::Fault;
use crate::upstream::Response;

pub(super) async fn admit(
    request: Request<Routed>,
    mut inner: impl Inner<Routed>,
) -> Result<Response, Error> {
    let exchange = &request.exchange;
    if exchange.permit.is_none() {
        let in_flight = exchange.shared().requests.in_use();
        let cause = format!("{in_flight} requests are in flight; see limits.max_requests");
        return Err(Error::overloaded(Fault::RequestLimit, cause));
    }
    let memory = &exchange.shared().memory;
    let has_room = memory.allows(Need::Large)
        || memory.allows(Need::Request) && head_bytes(&request.message.head) <= SMALL_BYTES;
    if !has_room {
        return Err(Error::out_of_memory());
    }
    inner.call(request).await
}
