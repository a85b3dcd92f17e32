//! Refuses a request at once when sordino has no room for it.

use super::layer::Inner;
use super::{Error, Request};
use crate::net::{Need, SMALL_BYTES};
use crate::telemetry::Fault;
use crate::upstream::Response;

/// About what one header takes in memory, beside its text.
const HEADER_OVERHEAD: usize = 128;

pub(super) async fn admit(request: Request, mut inner: impl Inner) -> Result<Response, Error> {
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

fn head_bytes(head: &http::request::Parts) -> usize {
    let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
    let headers = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    target + headers.sum::<usize>() + head.headers.len() * HEADER_OVERHEAD
}
