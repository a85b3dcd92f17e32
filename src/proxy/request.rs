//! A request inside the stack. Its type says how far it has come, so that the layers compile only
//! in an order that works.

use std::rc::Rc;

use bytes::Bytes;

use super::Exchange;
use crate::decision::protocol::Framing;
use crate::decision::route::{Changes, Match};
use crate::net::Permit;
use crate::upstream;

/// It is small, because every layer moves it.
pub struct Request<Stage> {
    pub message: Box<upstream::Request>,
    pub exchange: Rc<Exchange>,
    pub stage: Stage,
}

impl<Stage> Request<Stage> {
    /// `advance` takes what this stage knows, and gives the next.
    pub fn map<Next>(self, advance: impl FnOnce(Stage) -> Next) -> Request<Next> {
        Request { message: self.message, exchange: self.exchange, stage: advance(self.stage) }
    }
}

/// As the caller sent it.
pub struct Received;

/// The exchange knows its protocol. A decision request has its match.
pub struct Routed(pub Option<Match>);

/// Its head is fit for the next hop.
pub struct Cleaned(pub Option<Match>);

/// A decision request that can be inspected has its whole body here, and none in its message.
pub struct Buffered(pub Option<Whole>);

pub struct Whole {
    pub found: Match,
    pub framing: Framing,
    pub body: Bytes,
}

/// Its message has been judged. It has the original if it was edited and may be resent.
pub struct Treated(pub Option<Original>);

/// What the edit of a request has replaced.
pub struct Original {
    pub body: Bytes,
    /// Present if a header or the query was edited.
    pub head: Option<Box<http::request::Parts>>,
    /// How many of the message's `more_headers` were there before sordino's own.
    pub more_headers: usize,
    /// Its share of `limits.max_buffered_bytes`, if it is large.
    pub permit: Option<Permit>,
    pub changes: Changes,
}

/// Its message is what the service is to get.
pub struct Ready;
