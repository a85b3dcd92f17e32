//! Makes a tower layer out of a function.
//!
//! A `Service` has to name its future, which for async code means a box in every layer. A function
//! that takes the request and the inner service needs none, so the whole stack is one future.

use std::task::{Context, Poll};

use tower::layer::layer_fn;
use tower::{Layer, Service};

use super::{Error, Request};
use crate::upstream;

/// The rest of the stack, as a layer sees it. It is always ready, so it may be called at once.
pub trait Inner<Stage, R = upstream::Response, E = Error>:
    Service<Request<Stage>, Response = R, Error = E>
{
}

impl<S, Stage, R, E> Inner<Stage, R, E> for S where
    S: Service<Request<Stage>, Response = R, Error = E>
{
}

pub fn around<F: Clone, S>(function: F) -> impl Layer<S, Service = Around<F, S>> {
    layer_fn(move |inner| Around { function: function.clone(), inner })
}

#[derive(Clone)]
pub struct Around<F, S> {
    function: F,
    inner: S,
}

impl<F, S, In, Fut, R, E> Service<In> for Around<F, S>
where
    F: Fn(In, S) -> Fut,
    S: Clone,
    Fut: Future<Output = Result<R, E>>,
{
    type Response = R;
    type Error = E;
    type Future = Fut;

    /// No layer pushes back: past a limit, a request is refused and not queued.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: In) -> Fut {
        (self.function)(request, self.inner.clone())
    }
}
