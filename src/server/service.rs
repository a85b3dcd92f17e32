//! The proxy's stack as hyper calls it: through a shared reference, and with a future that can move.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};

use crate::proxy::{self, Caller, Response};

/// On an error, hyper closes an HTTP/1 connection without a response, and resets an HTTP/2 stream
/// for the error's reason. `REFUSED_STREAM` tells a client that it may send the request elsewhere.
pub fn service(
    caller: &Rc<Caller>,
) -> impl Service<
    http::Request<Incoming>,
    Response = Response,
    Error = h2::Error,
    Future = LocalBoxFuture<'static, Result<Response, h2::Error>>,
> + Unpin
+ use<> {
    let stack = RefCell::new(proxy::stack(caller.clone()));
    service_fn(move |request| {
        let response = tower::Service::call(&mut *stack.borrow_mut(), request);
        let unless_it_hangs_up = |Ok(response): Result<Response, Infallible>| {
            if response.body().hangs_up() {
                Err(h2::Reason::REFUSED_STREAM.into())
            } else {
                Ok(response)
            }
        };
        response.map(unless_it_hangs_up).boxed_local()
    })
}
