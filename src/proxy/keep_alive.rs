//! Tells an HTTP/1 caller when its connection will close behind the response.

use std::convert::Infallible;

use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, Version};

use super::exchange::Upload;
use super::layer::Inner;
use super::request::Received;
use super::{Closing, Exchange, Request, Response};

pub async fn keep_alive(
    request: Request<Received>,
    mut inner: impl Inner<Received, Response, Infallible>,
) -> Result<Response, Infallible> {
    let Ok(mut response) = inner.call(request).await;
    let exchange = &response.body().exchange;
    let version = exchange.version;
    if version != Version::HTTP_2
        && !response.status().is_informational()
        && let Some(how) = closing(exchange)
    {
        exchange.caller.connection().close_after_response(how);
        let offers_upgrade = response.headers().contains_key(UPGRADE);
        let options = if offers_upgrade { "upgrade, close" } else { "close" };
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static(options));
        // Otherwise hyper adds `keep-alive` for an HTTP/1.0 caller that asked for it.
        *response.version_mut() = version;
    }
    Ok(response)
}

fn closing(exchange: &Exchange) -> Option<Closing> {
    // With part of the request unread, nothing can follow it on the connection.
    if exchange.upload.get() != Some(&Upload::Whole) {
        Some(Closing::WithRequestUnread)
    } else if exchange.caller.connection().wants_to_close() {
        Some(Closing::Normally)
    } else {
        None
    }
}
