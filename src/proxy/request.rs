//! A request inside the stack. Its type says how far it has come, so that the layers compile only
//! in an order that works.

use std::rc::Rc;

use bytes::Bytes;

use super::Exchange;
use crate::net::Permit;
use crate::protocol::Framing;
use crate::route::{Changes, Match};
use crate::upstream;

/// It is small, because every layer moves it.
pub(super) struct Request<Stage> {
    pub(super) message: Box<upstream::Request>,
    pub(super) exchange: Rc<Exchange>,
    pub(super) stage: Stage,
}

impl<Stage> Request<Stage> {
    /// `advance` takes what this stage knows, and gives the next.
    pub(super) fn map<Next>(self, advance: impl FnOnce(Stage) -> Next) -> Request<Next> {
        Request { message: self.message, exchange: self.exchange, stage: advance(self.stage) }
    }
}

/// As the caller sent it.
pub(super) struct Received;

/// The exchange knows its protocol. A decision request has its match.
pub(super) struct Routed(pub(super) Option<Match>);

/// Its head is fit for the next hop.
pub(super) struct Cleaned(pub(super) Option<Match>);

/// A decision request that can be inspected has its whole body here, and none in its message.
pub(super) struct Buffered(pub(super) Option<Whole>);

pub(super) struct Whole {
    pub(super) found: Match,
    pub(super) framing: Framing,
    pub(super) body: Bytes,
}

/// Its message has been judged. It has the original if it was edited and may be resent.
pub(super) struct Treated(pub(super) Option<Original>);

/// What the edit of a request has replaced.
pub(super) struct Original {
    pub(super) body: Bytes,
    /// Present if a header or the query was edited.
    pub(super) head: Option<Box<http::request::Parts>>,
    /// How many of the message's `more_headers` were there before sordino's own.
    pub(super) more_headers: usize,
    /// Its share of `limits.max_buffered_bytes`, if it is large.
    pub(super) permit: Option<Permit>,
    pub(super) changes: Changes,
}

/// Its message is what the service is to get.
pub(super) struct Ready;
